"""A call of one of the SDK's function tools, as a task of its own."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

import agents as sdk
from agents.tool import invoke_function_tool, resolve_function_tool_failure_error_function
from agents.tool_context import ToolContext
from msgspec.structs import replace

from retinue_core.catalog.briefs import stored_brief
from retinue_core.project.sdk_agents import GUARDED, SdkAgentCode, SdkToolCode
from retinue_core.schemas.validation import schema_problems
from retinue_proto.base import NULL, Message, Outcome, RetinueError, Value, failure
from retinue_worker import outcomes
from retinue_worker.agents_sdk.callbacks import jsonable
from retinue_worker.agents_sdk.metering import Meter, nested_runs, run_config
from retinue_worker.agents_sdk.run_context import Fields, RunContext
from retinue_worker.attempt import Attempt
from retinue_worker.kinds.tool import block_changed_tool, call_key, has_changed
from retinue_worker.model_loop import requests
from retinue_worker.models.conversation import ModelError

# A call that changed the run's context has the result {CHANGES: fields, OUTPUT: what it returned}.
CHANGES, OUTPUT = "$context", "output"
_ONCE = (
    "A budget or a retry may stop this tool at its Runner.run and start it again, which a `once` tool must not risk. "
    'Give it the effect "read" or "idempotent" under `tools`.'
)


class Caller(Message, frozen=True):
    """The definition of a call that an SDK agent made: what it takes to make that run's context again."""

    call_id: str
    started_on: str
    brief: Value = NULL
    context: Fields = {}


def has_changes(result: object) -> bool:
    return isinstance(result, dict) and result.keys() == {CHANGES, OUTPUT}


async def perform(attempt: Attempt) -> None:
    spec = attempt.grant.spec
    pinned, code = attempt.catalog.tools[spec.name], attempt.runtime.registry.tools[spec.name]
    assert isinstance(code, SdkToolCode)
    if code.is_guarded and spec.definition is None:
        return await attempt.finish(failure("not_allowed", f"{spec.name} {GUARDED} Delegate to one of them."))
    is_unfit = has_changed(code, pinned) and (
        spec.gated or schema_problems(code.parameters(), await attempt.load(spec.input))
    )
    if is_unfit or (code.effect == "once" and pinned.effect != "once"):
        return block_changed_tool(attempt, pinned, code)

    async def on_behalf(errand: Callable[[Attempt], Awaitable[Any]]) -> Any:
        return await errand(attempt)

    meter = Meter(on_behalf)
    try:
        with nested_runs(_ONCE if spec.once else meter):
            outcome = await _invoke(attempt, code.function)
    except ModelError as error:
        return await meter.commit(**await requests.after_lone_failure(attempt, error))
    except (Exception, asyncio.CancelledError) as error:
        if attempt.task and attempt.task.cancelling():
            raise asyncio.CancelledError from error
        outcome = outcomes.failed(attempt, error)
    return await meter.commit(outcome=outcome)


async def _invoke(attempt: Attempt, tool: sdk.FunctionTool) -> Outcome:
    """A failure that the tool's `failure_error_function` handled has that function's words as its result."""
    caller = await attempt.unpack(attempt.grant.spec.definition, Caller) or Caller(call_key(attempt), "")
    context, handled = await _context(attempt, caller), []
    before, arguments = context.snapshot(), (await attempt.runtime.stores.blobs.read(attempt.grant.spec.input)).decode()

    def explain(wrapper: sdk.RunContextWrapper[Any], error: Exception) -> Any:
        own = resolve_function_tool_failure_error_function(tool)
        if own is None or isinstance(error, ModelError) or getattr(error, "code", None) == "not_durable":
            raise error
        handled.append(error)
        return own(wrapper, error)

    speaker = attempt.runtime.registry.agents.get("".join(attempt.path[-1:]))
    tool_context = ToolContext(
        context.value,
        tool_name=tool.name,
        tool_call_id=caller.call_id,
        tool_arguments=arguments,
        agent=speaker.function if isinstance(speaker, SdkAgentCode) else None,
        run_config=run_config(),
    )
    watched = dataclasses.replace(tool, _failure_error_function=explain, _use_default_failure_error_function=False)
    await attempt.confirm()
    attempt.in_once_call = attempt.grant.spec.once
    output = await attempt.runtime.call(
        invoke_function_tool, function_tool=watched, context=tool_context, arguments=arguments
    )
    changes, result = context.changes_since(before), jsonable(output)
    # Data that a tool fetched may have the same keys, and must not be taken for changes.
    if changes or (caller.started_on and has_changes(result)):
        result = {CHANGES: changes, OUTPUT: result}
    outcome = await outcomes.completed(attempt, result)
    return replace(outcomes.failed(attempt, handled[0]), result=outcome.result) if handled else outcome


async def _context(attempt: Attempt, caller: Caller) -> RunContext:
    if caller.brief == NULL:
        return RunContext(None)
    code = attempt.runtime.registry.agents.get(caller.started_on)
    if not isinstance(code, SdkAgentCode):
        raise RetinueError("unknown_agent", f"This worker cannot make the context of {caller.started_on}. Add it.")
    brief = stored_brief(await attempt.runtime.stores.blobs.read(caller.brief))
    context = await RunContext.make(attempt.runtime, code.make_context, brief)
    context.apply(caller.context, 0)
    return context
