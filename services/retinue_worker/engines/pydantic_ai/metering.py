"""Every request that the library makes of a model is reserved before and settled after, those of nested runs too."""

import asyncio
import contextlib
import copy
import functools
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec
import pydantic_ai as library
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.durable_exec import JSON_CODEC
from pydantic_ai.messages import ModelResponse
from pydantic_ai.models import CompletedStreamedResponse, Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from retinue_core.errors.suggestions import quoted
from retinue_core.project import pydantic_agents
from retinue_core.project.pydantic_agents import PydanticAgent, PydanticToolCode
from retinue_proto.base import RetinueError
from retinue_worker.durable.job import Job
from retinue_worker.engines.pydantic_ai.messages import Messages, Reader, Request
from retinue_worker.engines.pydantic_ai.own_model import BoundedRequest, OwnModel, OwnModelError
from retinue_worker.libraries.nested_runs import Meter, NestedRuns, refuse
from retinue_worker.libraries.steps import Steps
from retinue_worker.llm.bounds import bound_of_prompt
from retinue_worker.llm.call import call_model, most_hopeful
from retinue_worker.llm.requests import ModelError

# It is given the model, the request, and whether the model is one of a FallbackModel's.
Send = Callable[[Model, Request, bool], Awaitable[ModelResponse]]

_DELEGATE = "Register it with app.pydantic_agent, and list it in `delegation.allow`."

nested_runs = NestedRuns()


class MeteredModel(WrapperModel):
    """It lies under the user's own wrappers, so each request that they make is counted."""

    def __init__(self, wrapped: Model, send: Send, failures: list[ModelError] | None = None) -> None:
        """`failures` is shared by the models of one FallbackModel."""
        super().__init__(wrapped)
        self._send, self._failures = send, failures

    async def request(
        self, messages: Messages, model_settings: ModelSettings | None, model_request_parameters: ModelRequestParameters
    ) -> ModelResponse:
        request = Request(messages, model_settings or {}, model_request_parameters)
        if isinstance(self.wrapped, FallbackModel):
            return await self._ask_in_turn(self.wrapped, request)
        try:
            return await self._send(self.wrapped, request, self._failures is not None)
        except OwnModelError as error:
            if self._failures is None or not is_the_models_fault(error):
                raise
            self._failures.append(error)
            raise error.original or error from None

    async def _ask_in_turn(self, models: FallbackModel, request: Request) -> ModelResponse:
        """The library chooses when to fall back. If no model answers, Retinue chooses whether to try again."""
        chain, failures = copy.copy(models), list[ModelError]()
        chain.models = [MeteredModel(model, self._send, failures) for model in models.models]
        try:
            return await chain.request(request.messages, request.settings, request.parameters)
        except Exception as error:
            if isinstance(error, RetinueError) or not failures:
                raise
        raise most_hopeful(failures)

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: Messages,
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: library.RunContext[Any] | None = None,
    ) -> AsyncIterator[StreamedResponse]:
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(response, model_request_parameters=model_request_parameters, replay_events=True)


def is_the_models_fault(error: ModelError) -> bool:
    """False if the request was at fault, and Retinue has learnt how to ask so that another try may work."""
    return not (error.retryable and error.cause == "request")


async def bounded(request: Request) -> BoundedRequest:
    turns = [item.turn for item in await Reader().items(request.messages)]
    return BoundedRequest(request, bound_of_prompt(msgspec.structs.replace(request.frame(), turns=turns)))


class RecordingMeter(Meter):
    """For code that a replay runs again, such as a history processor. Each of its requests is a step."""

    def __init__(self, steps: Steps, agent: PydanticAgent) -> None:
        super().__init__(steps.replay.on_behalf, steps.replay.job.registry)
        self.steps, self.agent = steps, agent


@dataclass
class _Metering(AbstractCapability[Any]):
    """The capability that sends a nested run's model calls through the job's meter."""

    meter: Meter

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return MeteredModel(model, self._send)

    async def _send(self, model: Model, request: Request, _: bool) -> ModelResponse:
        sized, meter = await bounded(request), self.meter

        async def ask(job: Job) -> Any:
            answer = await call_model(job, OwnModel(job, model, request), sized, sized.input_bound, may_queue=False)
            return JSON_CODEC.dump(ModelResponse, answer.reply)

        if isinstance(meter, RecordingMeter):
            # Branches may come to their requests in another order, so each is known by what it asks.
            asked = msgspec.json.encode([item.turn for item in await Reader().items(request.messages)])
            name = f"nested request {hashlib.sha256(asked).hexdigest()[:12]}"
            dumped = await meter.steps.once(name, functools.partial(meter.send, ask))
        else:
            dumped = await meter.send(ask)
        response: ModelResponse = JSON_CODEC.load(ModelResponse, dumped)
        return response


def _check_nested(agent: PydanticAgent, meter: Meter) -> None:
    if meter.loop is not asyncio.get_running_loop():
        refuse("Only `await agent.run(...)` can be held to the job's budget. Use it, from an async function.")
    for obstacle in pydantic_agents.obstacles(agent):
        refuse(obstacle)
    tools = [code.function.function for code in meter.registry.tools.values() if isinstance(code, PydanticToolCode)]
    for own in pydantic_agents.own_tools(agent):
        if own.tool.function in tools:
            refuse(f"An agent that runs inside another would call {quoted(own.name)} outside its rules. {_DELEGATE}")
    if isinstance(meter, RecordingMeter) and pydantic_agents.has_tools(agent):
        refuse(f"An agent that runs in a hook or a history processor would call its tools on each replay. {_DELEGATE}")


@functools.cache
def watch_nested_runs() -> None:
    """Every way to run an agent goes through `Agent.iter`, and the library has no hook for all agents."""
    library.BANNER_ENABLED = False  # With its banner goes its check for a newer version, which is made online.
    unwatched = library.Agent.iter

    @functools.wraps(unwatched)
    def watched(agent: PydanticAgent, *args: Any, **options: Any) -> Any:
        meter = nested_runs.meter()
        if meter and not (isinstance(meter, RecordingMeter) and agent is meter.agent):
            _check_nested(agent, meter)
            options["capabilities"] = [*(options.get("capabilities") or ()), _Metering(meter)]
        return unwatched(agent, *args, **options)

    library.Agent.iter = watched  # type: ignore[method-assign, assignment]
