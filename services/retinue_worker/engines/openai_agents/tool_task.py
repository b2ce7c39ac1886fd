"""A call of one of the SDK's function tools, as a task of its own."""

import dataclasses
from typing import Any

import agents as sdk
from agents.tool import invoke_function_tool, resolve_function_tool_failure_error_function
from agents.tool_context import ToolContext
from msgspec.structs import replace

from retinue_core.catalog.briefs import stored_brief
from retinue_core.formats.values import from_json
from retinue_core.project.calls import ToolCall
from retinue_core.project.sdk_agents import GUARDED, SdkAgentCode, SdkToolCode
from retinue_core.schemas.validation import schema_problems
from retinue_proto.base import NULL, Message, Outcome, RetinueError, Value
from retinue_proto.catalog import Tool
from retinue_worker.durable import outcomes
from retinue_worker.durable.files import load_arguments
from retinue_worker.durable.job import Job
from retinue_worker.engines.openai_agents.metering import nested_runs, run_config
from retinue_worker.libraries.own_tools import completed_wrapped, run_metered
from retinue_worker.libraries.user_context import Fields, UserContext, jsonable
from retinue_worker.llm.requests import ModelError
from retinue_worker.tools.call import raised
from retinue_worker.tools.functions import block_if_changed
from retinue_worker.tools.invocation import CallLost, Invocation

# A call that changed the run's context has the result {CHANGES: fields, OUTPUT: what it returned}.
CHANGES, OUTPUT = "$context", "output"


class CallOrigin(Message, frozen=True):
    """The definition of a call that an SDK agent made: what it takes to make that run's context again."""

    call_id: str
    started_on: str
    brief: Value = NULL
    context: Fields = {}


def has_changes(result: object) -> bool:
    return isinstance(result, dict) and result.keys() == {CHANGES, OUTPUT}


async def prepare(job: Job, pinned: Tool) -> Invocation:
    spec, code = job.spec, job.registry.tools[pinned.name]
    assert isinstance(code, SdkToolCode)
    if code.is_guarded and spec.definition is None:
        raise RetinueError("not_allowed", f"{spec.name} {GUARDED} Delegate to one of them.")
    arguments = (await job.blobs.read(spec.input)).decode()
    block_if_changed(job, pinned, code, fits=not schema_problems(code.parameters(), from_json(arguments)))
    await load_arguments(job, pinned, arguments.encode())
    origin = await job.unpack(spec.definition, CallOrigin) or CallOrigin(ToolCall.current().key, "")
    context = await _context(job, origin)
    return lambda: run_metered(job, nested_runs, lambda: _invoke(job, code.function, arguments, origin, context))


async def _invoke(
    job: Job, tool: sdk.FunctionTool, arguments: str, origin: CallOrigin, context: UserContext
) -> Outcome:
    """A failure that the tool's `failure_error_function` handled has that function's words as its result."""
    before, handled = context.snapshot(), []

    def explain(wrapper: sdk.RunContextWrapper[Any], error: Exception) -> Any:
        own = resolve_function_tool_failure_error_function(tool)
        if own is None or isinstance(error, ModelError) or getattr(error, "code", None) == "not_durable":
            raise error
        handled.append(error)
        return own(wrapper, error)

    speaker = job.registry.agents.get("".join(job.path[-1:]))
    tool_context = ToolContext(
        context.value,
        tool_name=tool.name,
        tool_call_id=origin.call_id,
        tool_arguments=arguments,
        agent=speaker.function if isinstance(speaker, SdkAgentCode) else None,
        run_config=run_config(),
    )
    watched = dataclasses.replace(tool, _failure_error_function=explain, _use_default_failure_error_function=False)
    if job.spec.declared_once:  # The SDK would give its own timeout as the call's result, as if all had gone well.
        watched.timeout_behavior = "raise_exception"
    try:
        output = await job.run(invoke_function_tool, function_tool=watched, context=tool_context, arguments=arguments)
    except sdk.ToolTimeoutError as error:
        raise (CallLost("timeout", str(error)) if job.spec.declared_once else error) from None
    changes, result = context.changes_since(before), jsonable(output)
    # Data that a tool fetched may have the same keys, and must not be taken for changes.
    if changes or (origin.started_on and has_changes(result)):
        outcome = await completed_wrapped(job, {CHANGES: changes, OUTPUT: result}, result)
    else:
        outcome = await outcomes.completed(job, result)
    return replace(raised(job, handled[0]), result=outcome.result) if handled else outcome


async def _context(job: Job, origin: CallOrigin) -> UserContext:
    if origin.brief == NULL:
        return UserContext(None)
    code = job.registry.agents.get(origin.started_on)
    if not isinstance(code, SdkAgentCode):
        raise RetinueError("unknown_agent", f"This worker cannot make the context of {origin.started_on}. Add it.")
    await job.prepare_call()
    brief = stored_brief(await job.blobs.read(origin.brief))
    context = await UserContext.make(job, code.make_context, brief)
    context.apply(origin.context, 0)
    return context
