"""Every model request that the SDK makes is reserved before and settled after, those of nested runs too.

Guardrails and tools often call `Runner.run` themselves. The worker's runner finds their meter in a context variable.
"""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any

import agents as sdk
from agents.run import AgentRunner, set_default_agent_runner

from retinue_core.project.sdk_agents import SdkAgent, SdkHandoff, nested_obstacles
from retinue_worker.durable.job import Job
from retinue_worker.engines.openai_agents import items
from retinue_worker.engines.openai_agents.backends import ModelRequest, OwnModel
from retinue_worker.libraries.nested_runs import Meter, NestedRuns, refuse
from retinue_worker.llm.call import call_model

Respond = Callable[[ModelRequest], Awaitable[sdk.ModelResponse]]

_NOT_AWAITED = "Only `await Runner.run(...)` can be held to the job's budget. Use it, from an async function."

nested_runs = NestedRuns()


async def _ask(meter: Meter, model: OwnModel, request: ModelRequest) -> sdk.ModelResponse:
    async def send(job: Job) -> items.Response:
        model.job = job
        with nested_runs(Meter.of(job)):  # The model may be the user's own class.
            return (await call_model(job, model, request, request.input_bound(), may_queue=False)).reply

    response = await meter.send(send)
    return response.for_sdk(response.items(set()))


class _StandIn(sdk.Model):
    def __init__(self, respond: Respond) -> None:
        self._respond = respond

    async def get_response(
        self,
        system_instructions: str | None,
        input: str | list[items.Item],
        model_settings: sdk.ModelSettings,
        tools: list[sdk.Tool],
        output_schema: sdk.AgentOutputSchemaBase | None,
        handoffs: list[SdkHandoff],
        tracing: sdk.ModelTracing,
        **_: Any,
    ) -> sdk.ModelResponse:
        conversation = items.as_list(input)
        return await self._respond(
            ModelRequest(system_instructions, conversation, model_settings, tools, output_schema, handoffs)
        )

    def stream_response(self, *_: Any, **__: Any) -> AsyncIterator[Any]:
        refuse(_NOT_AWAITED)


def with_model(agent: SdkAgent, respond: Respond, **changes: Any) -> SdkAgent:
    """A copy whose requests go to `respond`. With no retries allowed, the SDK switches off its clients' too."""
    settings = replace(agent.model_settings, retry=sdk.ModelRetrySettings(max_retries=0), timeout=None)
    return agent.clone(model=_StandIn(respond), model_settings=settings, **changes)


class _MeteredRunner(AgentRunner):
    async def run(self, starting_agent: SdkAgent, input: Any, **options: Any) -> sdk.RunResult:
        if (meter := nested_runs.meter()) is None:
            return await super().run(starting_agent, input, **options)
        for obstacle in nested_obstacles(starting_agent):
            refuse(obstacle)
        if any(options.get(key) for key in ("previous_response_id", "auto_previous_response_id", "conversation_id")):
            refuse("A conversation kept by the provider has no size to reserve. Pass its items as the input.")
        config = options.get("run_config") or run_config()
        config = sdk.RunConfig(**config) if isinstance(config, dict) else config
        agent = with_model(starting_agent, functools.partial(_ask, meter, OwnModel(starting_agent, config)))
        options["run_config"] = replace(config, model=None, model_settings=None, tracing_disabled=True)
        return await super().run(agent, input, **options)

    def run_sync(self, *args: Any, **options: Any) -> sdk.RunResult:
        return refuse(_NOT_AWAITED) if nested_runs.is_watched else super().run_sync(*args, **options)

    def run_streamed(self, *args: Any, **options: Any) -> sdk.RunResultStreaming:
        return refuse(_NOT_AWAITED) if nested_runs.is_watched else super().run_streamed(*args, **options)


@functools.cache
def run_config() -> sdk.RunConfig:
    """One for the process, so that its provider keeps one client. The first call takes the SDK over."""
    sdk.set_tracing_disabled(True)
    set_default_agent_runner(_MeteredRunner())
    return sdk.RunConfig(tracing_disabled=True, tool_not_found_behavior="return_error_to_model")
