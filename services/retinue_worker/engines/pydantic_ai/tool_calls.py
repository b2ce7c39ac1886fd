"""Each call that the library makes of a tool starts a task, and gets how that ended."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import msgspec
import pydantic
import pydantic_ai as library
from msgspec.structs import replace
from pydantic_ai import durable_exec as durable
from pydantic_ai.messages import ToolReturnContent
from pydantic_ai.toolsets.function import FunctionToolsetTool

from retinue_core.formats.messages import result_text
from retinue_core.formats.values import from_json, to_json
from retinue_core.project.pydantic_agents import OwnTool, PydanticAgentCode
from retinue_core.project.pydantic_durability import Operation
from retinue_core.schemas.validation import schema_problems
from retinue_proto import limits
from retinue_proto.base import NULL, Outcome, RetinueError
from retinue_proto.conversation import ToolOffer, ToolResult, ToolUse
from retinue_proto.tasks import TaskSpec
from retinue_worker.durable.children import printable_name
from retinue_worker.durable.job import Job
from retinue_worker.durable.replay import Spawn
from retinue_worker.engines.pydantic_ai import messages
from retinue_worker.engines.pydantic_ai.batches import Batches
from retinue_worker.engines.pydantic_ai.checks import Checks
from retinue_worker.engines.pydantic_ai.tool_task import (
    DEPS,
    MORE,
    OUTPUT,
    RETURNED,
    ToolOrigin,
    ToolRunContext,
    has_more,
)
from retinue_worker.libraries.own_tools import raise_if_unhandled
from retinue_worker.libraries.steps import TOOL, Steps
from retinue_worker.libraries.user_context import jsonable
from retinue_worker.tools import results, toolbox

_ANY = pydantic.TypeAdapter[Any](Any)
RunContext = library.RunContext[Any]


class ToolCalls:
    def __init__(self, steps: Steps, checks: Checks, code: PydanticAgentCode) -> None:
        assert steps.replay.job.agent
        self._steps, self._replay, self._checks, self._agent = steps, steps.replay, checks, steps.replay.job.agent
        self._own = {(own.toolset.id, own.key): own for own in code.tools.values()}
        self._calls: dict[str, library.ToolCallPart] = {}  # Those in progress, by id.
        self._batches = Batches(steps.replay)
        self.to_approve: set[str] = set()  # The ids of calls that the library takes as approved, and no person has.

    @contextlib.contextmanager
    def making(self, call: library.ToolCallPart) -> Iterator[None]:
        self._calls[call.tool_call_id] = call
        self._batches.expect(call.tool_call_id)
        try:
            yield
        finally:
            self._calls.pop(call.tool_call_id, None)
            self._batches.arrive(call.tool_call_id)

    def added_tool(self, offer: ToolOffer) -> library.Tool[Any]:
        async def call(ctx: RunContext, /, **args: Any) -> Any:
            use = ToolUse(ctx.tool_call_id or "", offer.name, to_json(args).decode())
            _, task, outcome = await self._run(use, ctx, lambda job: toolbox.task_for(job, self._agent, use))
            _, told = await self._told(use, task, outcome)
            if told.is_error:
                raise library.ToolFailed(told.content)
            return await messages.content_of(self._replay.job, told.content, told.files)

        return library.Tool.from_schema(call, offer.name, offer.description, offer.parameters, takes_ctx=True)

    async def call_own(self, toolset_id: str, operation: Operation, params: durable.ToolsetCallToolParams) -> Any:
        assert isinstance(params.tool, FunctionToolsetTool)
        own = self._own.get((toolset_id, params.tool.original_name or params.name))
        if own is None:
            message = f"The tool {params.name} was added after app.py had been loaded. Add it there."
            raise RetinueError("not_durable", message)
        use = ToolUse(params.ctx.tool_call_id or "", own.name, "")
        number, task, outcome = await self._run(use, params.ctx, functools.partial(self._task, own, use, params))
        if outcome.error and outcome.result == NULL:
            raise_if_unhandled(own.name, outcome)
            raise library.ToolFailed((await self._told(use, task, outcome))[1].content)
        record, output = dict[str, Any](RETURNED), await self._replay.job.load(outcome.result)
        if has_more(output):
            record, output = output[MORE], output[OUTPUT]
            self._steps.context.apply(record.pop(DEPS), number)
        output, told = await self._told(
            use, task, Outcome("completed", to_json(output), edited_args=outcome.edited_args)
        )
        if outcome.error:
            record["message"] = told.content
        elif _must_stay_whole(output):
            record["result"] = output
            if outcome.edited_args is not None:
                params.ctx.enqueue(told.content.partition("\n")[0])
        elif told.content == result_text(to_json(output)):
            record["result"] = output
        else:  # It was cut short, has files, or ran with a person's arguments.
            content = await messages.content_of(self._replay.job, told.content, told.files)
            record["result"] = durable.JSON_CODEC.dump(ToolReturnContent, content)
        return operation.result_codec.load(record)

    async def _told(self, use: ToolUse, task: int, outcome: Outcome) -> tuple[Any, ToolResult]:
        """The call's result as the guardrails leave it, and the turn that tells a model of that result."""

        async def check() -> object:
            job, guard = self._replay.job, self._checks.guard
            checked = await guard.outcome(outcome)
            return await job.load(checked.result), await results.result_of(job, use, task, checked, guard.result_text)

        output, told = await self._checks.checked(printable_name(use.id), check)
        return output, msgspec.convert(told, ToolResult)

    async def _run(
        self, use: ToolUse, ctx: RunContext, build: Callable[[Job], Awaitable[TaskSpec]]
    ) -> tuple[int, int, Outcome]:
        """The call's number, its task and how that ended."""

        async def within_limit(job: Job) -> TaskSpec:
            reply = next((each for each in reversed(ctx.messages) if isinstance(each, library.ModelResponse)), None)
            if reply and any(call.tool_call_id == use.id for call in reply.tool_calls[limits.CALLS_PER_TURN :]):
                raise RetinueError(results.TOO_MANY_CALLS.code, results.TOO_MANY_CALLS.message)
            return await build(job)

        replay, name = self._replay, printable_name(use.name)
        number, signature = await self._steps.name(f"{TOOL}{name} {printable_name(use.id)}")
        durable.record_durable_unit(executed=number not in replay.journal.children)
        await self._batches.wait_for(use.id, Spawn(number, signature, "tool", name, within_limit))
        task, outcome = replay.child(number)
        results.raise_if_fatal(self._agent, use, outcome)
        return number, task, outcome

    async def _task(self, own: OwnTool, use: ToolUse, params: durable.ToolsetCallToolParams, job: Job) -> TaskSpec:
        arguments = _arguments(own, params, self._calls.get(use.id))
        spec = await toolbox.task_for(job, self._agent, replace(use, arguments=arguments.decode()))
        if spec.refusal:
            return spec
        deps = self._steps.context
        fields = jsonable(ToolRunContext.serialize_run_context(params.ctx))
        origin = ToolOrigin(self._agent.name, fields, deps.changes_since(deps.as_made))
        return replace(spec, gated=spec.gated or use.id in self.to_approve, definition=await job.pack(origin))


def _must_stay_whole(output: object) -> bool:
    """Whether it is the JSON form of a ToolReturn, or has the library's own kinds of file."""
    if isinstance(output, dict) and output.get("kind") == "tool-return":
        return True
    return bool(library.ToolReturnPart("", durable.JSON_CODEC.load(ToolReturnContent, output)).files)


def _arguments(own: OwnTool, params: durable.ToolsetCallToolParams, call: library.ToolCallPart | None) -> bytes:
    """JSON from which the task gets the very values that the run has: the model's own, unless a hook changed them."""
    assert params.tool
    schema, args, validator = own.tool.function_schema, params.tool_args, params.tool.args_validator
    values = args.get(schema.single_arg_name, args) if schema.single_arg_name else args
    forms = [messages.arguments_of(call).encode()] if call else []
    for exclude_none in (False, True):
        with contextlib.suppress(ValueError):
            dumped = _ANY.dump_python(values, mode="json", by_alias=True, round_trip=True)
            forms.append(to_json({k: v for k, v in dumped.items() if v is not None} if exclude_none else dumped))
    faithful = []
    for form in forms:
        with contextlib.suppress(ValueError):
            if validator.validate_json(form, context=params.ctx.validation_context) == args:
                faithful.append(form)
                if not schema_problems(schema.json_schema, from_json(form)):
                    return form
    if not faithful:
        message = f"The arguments of {own.name} come out otherwise each time that they are read from JSON."
        raise RetinueError("not_durable", f"{message} Give it parameters of types that JSON can carry.")
    return faithful[0]  # The model is told how it does not fit.
