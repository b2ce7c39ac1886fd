"""One job of a pydantic-ai agent. The library's own loop runs, and hands each of its operations to this module."""

import dataclasses
import functools
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
import pydantic
import pydantic_ai as library
from pydantic_ai import capabilities
from pydantic_ai import durable_exec as durable
from pydantic_ai.exceptions import ContentFilterError, OutputRetriesExceeded, ToolRetryError
from pydantic_ai.models import Model

from retinue_core.errors.messages import safe_message
from retinue_core.formats.values import from_json, to_json
from retinue_core.project.pydantic_agents import PydanticAgentCode, capabilities_of
from retinue_core.project.pydantic_durability import PERFORMER, PROJECT_MODEL, Operation
from retinue_proto.base import RetinueError
from retinue_proto.conversation import UserMessage
from retinue_worker.durable.children import printable_name
from retinue_worker.durable.job import Job
from retinue_worker.durable.named_replay import NamedReplay
from retinue_worker.engines.pydantic_ai import messages
from retinue_worker.engines.pydantic_ai.checks import Checks
from retinue_worker.engines.pydantic_ai.conversation import Conversation
from retinue_worker.engines.pydantic_ai.metering import MeteredModel, RecordingMeter, nested_runs
from retinue_worker.engines.pydantic_ai.tool_calls import ToolCalls
from retinue_worker.engines.pydantic_ai.tool_task import Deps, code_of
from retinue_worker.libraries.added_tools import added_tools
from retinue_worker.libraries.steps import MODEL, TOOL, FallibleSteps, Steps
from retinue_worker.libraries.user_context import jsonable
from retinue_worker.llm import faults, threads
from retinue_worker.tools.guard import Guard, policies_of

RunContext = library.RunContext[Any]

_TAKE_FAILURES = (capabilities.ModelFallback, capabilities.RetryOnModelErrors)
_DEFERRED = "A tool raised CallDeferred, and nobody is there to give its result. Use `ask_user` or `wait_for_signal`."


async def start(job: Job) -> NamedReplay:
    assert job.agent
    code, replay = code_of(job, job.agent.name), NamedReplay(job, TOOL, MODEL)
    guard = Guard(job, policies_of(job.agent), [], replay.warnings)
    assignment, earlier = await job.assignment(), await threads.earlier_turns(job, guard.earlier_text)

    async def run() -> Any:
        steps = FallibleSteps(replay, await Deps.make(job, code.make_deps, job.context), nested_runs)
        checks = Checks(steps, guard)
        opening = await checks.checked("the brief", functools.partial(checks.opening, *assignment))
        return await _Run(code, steps, checks, earlier, msgspec.convert(opening, UserMessage)).run()

    async def run_to_the_end_of_the_record() -> Any:
        try:
            return await run()
        except Exception as error:
            # Code that fails where it once went on has changed, and the earlier code can still finish the job.
            await replay.expect_replayed(f"it now raises {type(error).__name__} before that")
            raise _explained(error) from None

    replay.start(run_to_the_end_of_the_record)
    return replay


class _Run(capabilities.AbstractCapability[Any]):
    """The library's durable engine for one run. It is also the innermost capability, below the agent's own."""

    def __init__(
        self, code: PydanticAgentCode, steps: Steps, checks: Checks, earlier: threads.Earlier, opening: UserMessage
    ) -> None:
        self._code, self._steps, self._earlier, self._opening = code, steps, earlier, opening
        takes_failures = any(isinstance(each, _TAKE_FAILURES) for each in capabilities_of(code.function))
        self._conversation = Conversation(steps, checks, earlier, opening, takes_failures)
        self._tool_calls = ToolCalls(steps, checks, code)

    async def run(self) -> Any:
        steps, code, job = self._steps, self._code, self._steps.replay.job
        assert job.agent and code.durability
        agent: library.Agent[Any, Any] = code.function
        added = map(self._tool_calls.added_tool, await added_tools(steps, job.agent, _own_tools(job, code)))
        history = await messages.history_of(job, self._earlier.turns)
        prompt = await messages.content_of(job, "\n\n".join(self._opening.parts), self._opening.files)
        own = [each for each in agent.root_capability.capabilities if each is not code.durability]
        # With a history, the library takes it that the system prompt is in there.
        if history and not any(isinstance(each, capabilities.ReinjectSystemPrompt) for each in own):
            own.insert(0, capabilities.ReinjectSystemPrompt())
        overrides: dict[str, Any] = {"model": PROJECT_MODEL} if job.agent.model else {}
        PERFORMER.set(self)
        with (
            agent.override(capabilities=[*own, self, code.durability], **overrides),
            nested_runs(RecordingMeter(steps, agent)),
            durable.replay_scope(),
        ):
            ended = await agent.run(
                prompt,
                deps=steps.context.value,
                message_history=history,
                toolsets=[library.FunctionToolset(list(added))],
                usage_limits=library.UsageLimits(request_limit=None),  # The definition's `limits` stand for them.
                run_id=f"{job.session}.{job.task}",
                conversation_id=job.session,
                infer_name=False,
            )
        if isinstance(ended.output, library.DeferredToolRequests):
            raise RetinueError("not_durable", _DEFERRED)
        result = await self._conversation.conclude(ended.all_messages(), _as_json(ended.output))
        await steps.replay.expect_replayed("it now ends before that")
        return result

    # As the durable engine

    async def perform(self, operation: Operation, params: Any, /) -> Any:
        assert self._code.durability
        match id := operation.operation_id:
            case durable.ModelRequestId():
                # Retinue streams the text itself, and the library takes a whole response for a stream that has ended.
                whole = self._code.durability.operations[dataclasses.replace(id, streaming=False)]
                return await self._conversation.respond(whole, params)
            case durable.ToolsetCallToolId():
                return await self._tool_calls.call_own(id.toolset_id, operation, params)
            case durable.ModelCompactMessagesId():
                message = "No budget covers a provider's compaction. Remove it: Retinue compacts by itself."
                raise RetinueError("not_durable", message)
            case durable.CapabilityOperationId():
                name = f"operation {id.capability_id}.{id.operation} {params.run_context.tool_call_id or ''}"
            case durable.ToolsetValidateToolArgumentsId():
                name = f"validator {params.name} {params.ctx.tool_call_id}"
            case _:
                name = type(id).__name__

        async def work() -> object:
            with durable.durable_unit_scope():
                return operation.result_codec.dump(await operation.handler(params))

        return operation.result_codec.load(await self._once(name, work))

    async def sleep(self, seconds: float, /) -> None:
        await self._steps.back_off(max(seconds, 0), "model_unavailable")

    async def _once(self, name: str, work: Callable[[], Awaitable[object]]) -> Any:
        """A step that may ask the model to try again."""

        async def with_retry() -> object:
            try:
                return {"value": await work()}
            except library.ModelRetry as error:
                return {"retry": error.message}

        record = await self._steps.once(printable_name(name.strip()), with_retry)
        if "retry" in record:
            raise library.ModelRetry(record["retry"])
        return record["value"]

    # As a capability

    def durable_traits(self) -> capabilities.DurableTraits:
        """It may be added for one run, since that run's model requests are sent from this very process."""
        return capabilities.DurableTraits(safe_at_runtime=True)

    def get_ordering(self) -> capabilities.CapabilityOrdering:
        return capabilities.CapabilityOrdering(position="innermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return MeteredModel(model, self._conversation.send)

    async def wrap_tool_execute(
        self,
        ctx: RunContext,
        *,
        call: library.ToolCallPart,
        tool_def: library.ToolDefinition,
        args: capabilities.ValidatedToolArgs,
        handler: capabilities.WrapToolExecuteHandler,
    ) -> Any:
        with self._tool_calls.making(call):
            return await handler(args)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext, *, requests: library.DeferredToolRequests
    ) -> library.DeferredToolResults:
        """The library is told yes, and the call's task then waits for a person."""
        if requests.calls:
            raise RetinueError("not_durable", _DEFERRED)
        self._tool_calls.to_approve.update(call.tool_call_id for call in requests.approvals)
        return requests.build_results(approve_all=True)

    async def wrap_output_process(
        self,
        ctx: RunContext,
        *,
        output_context: capabilities.OutputContext,
        output: Any,
        handler: capabilities.WrapOutputProcessHandler,
    ) -> Any:
        """Output functions and validators often reach the outside, so they run once. A replay gets their JSON."""
        results = []

        async def work() -> object:
            written = jsonable(output)
            try:
                results.append(await handler(output))
            except (pydantic.ValidationError, ToolRetryError) as error:  # These ask for a retry too.
                raise library.ModelRetry(str(error)) from None
            return {} if _as_json(results[-1]) == written else {"result": _as_json(results[-1])}

        record = await self._once(f"output {ctx.tool_call_id or ''}", work)
        return results[-1] if results else record.get("result", output)


def _own_tools(job: Job, code: PydanticAgentCode) -> set[str]:
    """The agent's own tools, including any that were removed from its code since the session started.

    Those must not be taken for tools that its definition adds.
    """
    functions = {name for name, tool in job.catalog.tools.items() if tool.server is None}
    plain = {name for name, tool in job.registry.tools.items() if tool.runtime != code.runtime}
    return {*code.tools, *(functions - plain).difference(code.fields["tools"])}


def _as_json(output: object) -> Any:
    return from_json(to_json(output, "The result"))


def _explained(error: Exception) -> Exception:
    if isinstance(error, OutputRetriesExceeded):
        why = f" {error.__cause__}" if error.__cause__ else ""
        return RetinueError("invalid_output", safe_message(f"{error.message}.{why}"))
    if isinstance(error, ContentFilterError):
        return faults.DECLINED.error("of this agent", safe_message(error.message))
    return error
