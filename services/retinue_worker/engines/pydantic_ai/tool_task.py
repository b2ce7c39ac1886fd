"""A call of an agent's own function tool, as a task of its own."""

import dataclasses
from typing import Any

import pydantic
from msgspec.structs import replace
from pydantic_ai import durable_exec as durable

from retinue_core.formats.values import from_json
from retinue_core.project.pydantic_agents import OWNED, PydanticAgentCode
from retinue_core.project.pydantic_durability import Durability
from retinue_core.schemas.validation import schema_problems
from retinue_proto.base import Message, Outcome, RetinueError
from retinue_proto.catalog import Tool
from retinue_worker.durable import outcomes
from retinue_worker.durable.files import load_arguments
from retinue_worker.durable.job import Job
from retinue_worker.engines.pydantic_ai.metering import nested_runs, watch_nested_runs
from retinue_worker.libraries.own_tools import completed_wrapped, run_metered
from retinue_worker.libraries.user_context import Fields, UserContext
from retinue_worker.tools.call import raised
from retinue_worker.tools.functions import block_if_changed
from retinue_worker.tools.invocation import Invocation

# A call's result is what the tool returned. Where the library has more to keep, it is {MORE: that, OUTPUT: the former}.
MORE, OUTPUT = "$pydantic_ai", "output"
DEPS = "deps"  # Under MORE: the fields of the dependencies that the call changed.
RETURNED = {"kind": "tool_return"}
_FAILED = ("model_retry", "tool_failed", "validation_error", "run_cancelled")


class ToolOrigin(Message, frozen=True):
    """Stored with the call's task: what it takes to make the tool's RunContext again on any worker."""

    agent: str
    run_context: dict[str, Any]
    deps: Fields = {}


class ToolRunContext(durable.DurableRunContext[Any]):
    def unavailable_field_message(self, name: str) -> str:
        return f"A tool runs as a task of its own, where there is no `ctx.{name}`. Pass what it needs as an argument."


class Deps(UserContext):
    """Only the fields of a dataclass, a model or a dict travel. Another object's may be a client's inner state."""

    def fields(self) -> dict[str, Any]:
        is_record = dataclasses.is_dataclass(self.value) or isinstance(self.value, pydantic.BaseModel | dict)
        return super().fields() if is_record else {}


def code_of(job: Job, name: str) -> PydanticAgentCode:
    watch_nested_runs()
    code = job.registry.agents.get(name)
    if not isinstance(code, PydanticAgentCode) or code.durability is None:
        job.block(f"This worker has no pydantic-ai agent {name} that `retinue lint` accepts. Start one that has.")
    return code


def has_more(result: object) -> bool:
    return isinstance(result, dict) and result.keys() == {MORE, OUTPUT}


async def prepare(job: Job, pinned: Tool) -> Invocation:
    origin = await job.unpack(job.spec.definition, ToolOrigin)
    if origin is None:
        raise RetinueError("not_allowed", f"{pinned.name} {OWNED} Delegate to that agent.")
    code, tool_code = code_of(job, origin.agent), job.registry.tools[pinned.name]
    if (own := code.tools.get(pinned.name)) is None:
        job.block(f"{origin.agent} no longer has the tool {pinned.name}. Start a worker with the earlier code.")
    arguments = await job.blobs.read(job.spec.input)
    block_if_changed(job, pinned, tool_code, fits=not schema_problems(tool_code.parameters(), from_json(arguments)))
    await load_arguments(job, pinned, arguments)
    if code.make_deps:
        await job.prepare_call()
    deps = await Deps.make(job, code.make_deps, job.context)
    deps.apply(origin.deps, 0)
    fields = origin.run_context | ({"tool_call_approved": True} if job.spec.gated else {})
    ctx = ToolRunContext.restore(fields, deps=deps.value, agent=code.function, engine_spec=Durability.engine_spec)
    tool = own.toolset.tool_for_tool_def(own.tool.tool_def, ctx=ctx, original_name=own.key)
    try:
        args = tool.args_validator.validate_json(arguments, context=ctx.validation_context)
    except pydantic.ValidationError as error:  # A person has changed them.
        faults = "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors())
        raise RetinueError("invalid", f"The arguments do not fit {pinned.name}: {faults}.") from None
    assert code.durability and own.toolset.id
    operation = code.durability.operations[durable.ToolsetCallToolId("function", toolset_id=own.toolset.id)]

    async def invoke() -> Outcome:
        before, params = deps.snapshot(), durable.ToolsetCallToolParams(own.key, tool_args=args, ctx=ctx, tool=tool)

        async def call() -> Any:
            with durable.durable_unit_scope():
                return await job.run(operation.handler, params)

        ended = await run_metered(job, nested_runs, call)
        return await _outcome(job, operation.result_codec.dump(ended), deps.changes_since(before))

    return invoke


async def _outcome(job: Job, record: Any, changes: Fields) -> Outcome:
    """`record` is the library's. A tool that raised ModelRetry or the like has failed, and has that as its result."""
    has_failed = record["kind"] in _FAILED
    output = record.pop("message" if has_failed else "result", None)
    if record == RETURNED and not changes and not has_more(output):
        return await outcomes.completed(job, output)
    wrapper = {MORE: record | {DEPS: changes}, OUTPUT: output}
    if not has_failed:
        return await completed_wrapped(job, wrapper, output)
    if (outcome := await outcomes.completed(job, wrapper)).error:
        return outcome
    said = output or "; ".join(each["msg"] for each in record.get("errors", ()))
    return replace(raised(job, RetinueError("exception", said)), result=outcome.result)
