"""One job of an SDK agent. The SDK's own loop runs on copies of the user's agents, whose every effect is recorded."""

import asyncio
import dataclasses
import functools
import inspect
from typing import Any

import agents as sdk
from agents.run import AgentRunner

from retinue_core.errors.messages import safe_message
from retinue_core.formats.values import to_json
from retinue_core.project import sdk_agents
from retinue_core.project.sdk_agents import SdkAgent, SdkAgentCode, SdkHandoff
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Agent, Schema
from retinue_proto.conversation import UserMessage
from retinue_worker.durable.job import Job
from retinue_worker.durable.named_replay import NamedReplay
from retinue_worker.engines.openai_agents import callbacks, items
from retinue_worker.engines.openai_agents.conversation import Conversation
from retinue_worker.engines.openai_agents.metering import nested_runs, run_config, with_model
from retinue_worker.engines.openai_agents.steering import Steering
from retinue_worker.engines.openai_agents.tool_calls import ToolCalls
from retinue_worker.libraries.added_tools import added_tools
from retinue_worker.libraries.steps import MODEL, TOOL, Steps
from retinue_worker.libraries.user_context import UserContext, jsonable
from retinue_worker.llm import faults, prompts, threads
from retinue_worker.tools.guard import Guard

_REPLAYED = (
    "Instructions, filters and `is_enabled` or `needs_approval` functions run again on a replay, "
    "so they cannot run an agent. Do that in a guardrail, a hook or a tool."
)


async def start(job: Job) -> NamedReplay:
    definition = job.agent
    assert definition
    brief, evidence = await job.assignment()
    opening = await prompts.with_files(job, brief, evidence)
    earlier = await threads.earlier_turns(job, Guard(job, [], [], []).earlier_text)
    speaker = job.turn.first_speaker(await job.turn.past(job.journal)) if job.turn else definition
    input = await (items.of_turns(job, [*earlier.turns, opening]) if earlier.turns else items.as_input(job, opening))
    replay = NamedReplay(job, TOOL, MODEL)

    async def run() -> Any:
        context = await UserContext.make(job, _code(job, definition.name).make_context, brief)
        steps = Steps(replay, context, nested_runs, asyncio.Lock())
        return await _Run(steps, definition, speaker, earlier, opening, input).run()

    replay.start(run)
    return replay


class _Refusal(Exception):
    """A hand-off did not happen. The model gets this text as the call's result."""


class _Run:
    def __init__(
        self,
        steps: Steps,
        first: Agent,
        speaker: Agent,
        earlier: threads.Earlier,
        opening: UserMessage,
        input: str | list[items.Item],
    ) -> None:
        """`first` is the agent that was asked, and `speaker` the one to which an earlier turn may have handed off."""
        self._steps, self._first, self._speaker, self._input = steps, first, speaker, input
        self._tool_calls = ToolCalls(steps)
        # A hand-off in an earlier turn is no way round the input guardrails of the agent that was asked.
        self._guarded_by = [_code(self._job, name).function for name in dict.fromkeys((first.name, speaker.name))]
        is_guarded = any(agent.input_guardrails for agent in self._guarded_by)
        steering = Steering(self._job, input[-1] if earlier.turns else None, is_guarded)
        self._conversation = Conversation(steps, self._tool_calls, earlier, opening, steering)
        self._copies: dict[str, SdkAgent] = {}
        self._originals: dict[int, object] = {}
        # After a hand-off too: the caller was promised the output of the agent that it asked.
        agent, schema = _code(self._job, first.name).function, first.output_schema
        is_other = schema != sdk_agents.output_schema(agent)
        self._output_type = _SchemaOutput(schema) if schema and is_other else agent.output_type

    @property
    def _job(self) -> Job:
        return self._steps.replay.job

    async def run(self) -> Any:
        agent, input = await self._copy(self._speaker.name), self._input
        for other in self._guarded_by[:-1]:
            agent.input_guardrails[:0] = callbacks.guardrails(self._steps, other)["input_guardrails"]
        try:
            with nested_runs(_REPLAYED):
                result = await AgentRunner().run(
                    agent, input, context=self._steps.context.value, max_turns=None, run_config=run_config()
                )
        except sdk.AgentsException as error:
            raise _explained(error) from None
        await self._steps.replay.expect_replayed("it now ends before that")
        await self._conversation.conclude()
        return jsonable(result.final_output)

    async def _copy(self, name: str) -> SdkAgent:
        if name in self._copies:
            return self._copies[name]
        agent: SdkAgent = _code(self._job, name).function
        for obstacle in sdk_agents.obstacles(agent):  # This worker's code may not be the code that was deployed.
            raise RetinueError("not_durable", obstacle)
        speaker = self._first if name == self._first.name else self._job.catalog.agents[name]
        tools: list[sdk.Tool] = []
        for tool in agent.tools:
            tools.append(
                self._tool_calls.own_tool(agent, speaker, tool) if isinstance(tool, sdk.FunctionTool) else tool
            )
            self._originals[id(tools[-1])] = tool
        offers = await added_tools(self._steps, speaker, {tool.name for tool in agent.tools})
        tools += (self._tool_calls.project_tool(speaker, offer) for offer in offers)
        copy = self._copies[name] = with_model(
            agent,
            functools.partial(self._conversation.respond, agent, speaker),
            instructions=lambda context, _: agent.get_system_prompt(context),
            tools=tools,
            handoffs=[self._governed(handoff, speaker) for handoff in sdk_agents.handoffs_of(agent)],
            output_type=self._output_type,
            hooks=callbacks.hooks(self._steps, agent.hooks, self._originals),
            **callbacks.guardrails(self._steps, agent),
        )
        self._originals[id(copy)] = agent
        return copy

    def _governed(self, handoff: SdkHandoff, speaker: Agent) -> SdkHandoff:
        def explain(_: object, error: Exception) -> str:
            if isinstance(error, _Refusal):
                return str(error)
            raise error

        invoke = functools.partial(self._hand_off, handoff, speaker)
        return dataclasses.replace(handoff, on_invoke_handoff=invoke, failure_error_function=explain)

    async def _hand_off(self, handoff: SdkHandoff, speaker: Agent, context: Any, arguments: str) -> SdkAgent:
        name = sdk_agents.handoff_target(handoff, speaker.handoffs, self._job.registry)
        if name is None:
            choices = ", ".join(speaker.handoffs) or "nobody"
            raise _Refusal(f"not_allowed: {speaker.name} may hand off only to: {choices}. Otherwise finish the work.")
        on_handoff = functools.partial(self._on_handoff, handoff, name, context, arguments)
        # The scheduler's consent cannot be taken back, so a callback that may decline the hand-off goes before it.
        may_decline = handoff.failure_error_function is not None
        if may_decline and (reason := await self._steps.once(f"on_handoff {name}", on_handoff)) is not None:
            raise _Refusal(reason)
        if problem := await self._steps.hand_off(name):
            raise _Refusal(f"{problem.code}: {problem.message}")
        if not may_decline:
            await self._steps.once(f"on_handoff {name}", on_handoff)
        return await self._copy(name)

    async def _on_handoff(self, handoff: SdkHandoff, name: str, context: Any, arguments: str) -> str | None:
        """Run the hand-off's callback. Returns the reason if it declines."""
        try:
            target = await handoff.on_invoke_handoff(context, arguments)
        except Exception as error:
            if handoff.failure_error_function is None or isinstance(error, RetinueError):
                raise
            reason = handoff.failure_error_function(context, error)
            return str(await reason if inspect.isawaitable(reason) else reason)
        if target is not _code(self._job, name).function:
            message = f"{handoff.tool_name} gave another agent than {name}. Make one hand-off for each agent."
            raise RetinueError("not_allowed", message)
        return None


class _SchemaOutput(sdk.AgentOutputSchemaBase):
    """The contract of a definition's `output_schema`."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def is_plain_text(self) -> bool:
        return False

    def name(self) -> str:
        return "answer"

    def json_schema(self) -> Schema:
        return self._schema

    def is_strict_json_schema(self) -> bool:
        return False

    def validate_json(self, json_str: str) -> Any:
        try:
            return prompts.read_output(json_str, self._schema)
        except RetinueError as error:
            raise sdk.ModelBehaviorError(error.message) from None


def _code(job: Job, name: str) -> SdkAgentCode:
    code = job.registry.agents.get(name)
    if not isinstance(code, SdkAgentCode) or code.version != job.catalog.agents[name].version:
        raise RetinueError("unknown_agent", f"This worker lacks the SDK agent {name} that the session started with.")
    return code


def _explained(error: sdk.AgentsException) -> BaseException:
    if isinstance(error.__cause__, RetinueError):  # The SDK wraps whatever a tool raises.
        return error.__cause__
    if isinstance(error, sdk.ModelRefusalError):
        return faults.DECLINED.error("of this agent", safe_message(error.refusal))
    if isinstance(error, sdk.InputGuardrailTripwireTriggered | sdk.OutputGuardrailTripwireTriggered):
        name, info = error.guardrail_result.guardrail.get_name(), error.guardrail_result.output.output_info
    elif isinstance(error, sdk.ToolInputGuardrailTripwireTriggered | sdk.ToolOutputGuardrailTripwireTriggered):
        name, info = error.guardrail.get_name(), error.output.output_info
    else:
        return error
    said = "" if info is None else f" It said: {to_json(info).decode()}"
    return RetinueError("guardrail", f"The guardrail {name} stopped the job.{said}")
