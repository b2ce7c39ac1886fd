"""One tool call: the task that its caller asks for, and the attempts that carry it out.

    prepare --> enter --> invoke --> its result
       `----------`---------`--> failed --> back-off --> prepare, or a person, or its error

Nothing of the tool's own runs before `enter`. Whatever ends an attempt after that may have left an effect behind.
"""

import asyncio
import contextlib
import functools
import hashlib
import random
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from retinue_core.auth.rules import judge_call, merge_policies
from retinue_core.errors.suggestions import suggestion
from retinue_core.formats.durations import format_duration
from retinue_core.formats.values import encode, to_json
from retinue_core.project.calls import RUNNING, NotDone, Running, ToolCall
from retinue_core.schemas.validation import checking
from retinue_proto import limits
from retinue_proto.base import CallEnd, Outcome, RetinueError, failure
from retinue_proto.catalog import Tool
from retinue_proto.codec import NewerFormat
from retinue_proto.doubts import CALL, key_of
from retinue_proto.subjects import BUILT_IN_ROUTE, code_route
from retinue_proto.tasks import TaskSpec
from retinue_worker.durable import outcomes
from retinue_worker.durable.backoff import Failures, back_off
from retinue_worker.durable.job import Job, Progress
from retinue_worker.tools.invocation import CallLost, Prepare, TurnedAway
from retinue_worker.tools.isolation import Isolation
from retinue_worker.tools.resources import Resources
from retinue_worker.tools.retries import WHILE_IT_PASSES, Failed, needs_person, pause_before_retry

BLOCKED_LOOP = 0.25  # A timer that is this late was held up.
# Tools that went on after they were cancelled. The event loop keeps only weak references to its tasks.
_abandoned: set[asyncio.Task[Failed | Outcome]] = set()


async def tool_task(job: Job, name: str, args: dict[str, Any]) -> TaskSpec:
    """The task of a call, under the project's rules and the tool's approval. Raises the refusal, if there is one."""
    tool = _find_tool(job, name)
    needs_approval, policy = await checking(judge_call, job.catalog, tool, args, job.path)
    return TaskSpec(
        "tool",
        name,
        BUILT_IN_ROUTE if tool.server else code_route("tool", name, tool.version),
        phase=CALL,
        input=await job.store(args, "The arguments"),
        once=tool.effect == "once",
        declared_once=tool.effect == "once" and tool.declares_effect,
        call_key=key_of(name, encode(_without_defaults(tool, args))) if tool.effect == "once" else b"",
        gated=needs_approval,
        capacity=tool.capacity,
        terms=merge_policies([policy, job.speaker.approvals]) if job.speaker else policy,
    )


async def call_tool(job: Job, prepare: Prepare) -> None:
    tool = job.catalog.tools[job.spec.name]
    if tool.isolate or (tool.timeout and job.client(Isolation).enforces_timeouts and _is_plain_function(job)):
        async with job.client(Isolation).child(job) as prepare:
            ended = await _within_timeout(job, tool, prepare)
    else:
        ended = await _within_timeout(job, tool, prepare)
    await (job.finish(ended) if isinstance(ended, Outcome) else _after_failure(job, tool, ended))


async def try_once(job: Job, tool: Tool, prepare: Prepare, enter: Callable[[], Awaitable[None]]) -> Outcome | Failed:
    progress = functools.partial(_progress, job, asyncio.get_running_loop(), threading.get_ident())
    RUNNING.set(Running(functools.partial(_tool_call, job), job.client(Resources).use, progress))
    try:
        invoke = await prepare(job, tool)
    except NewerFormat:
        raise
    except TurnedAway as error:
        return _turned_away(job, error)
    except Exception as error:
        return _failed(outcomes.failed(job, error), "not_done")
    await enter()
    try:
        outcome = await invoke()
    except CallLost as error:
        lost = _failed(outcomes.failed(job, error), "unknown", was_cut_off=True)
        return lost._replace(is_passing=error.code == "mcp_call_lost", retry_after=error.retry_after)
    except TurnedAway as error:
        return _turned_away(job, error)
    except (Exception, asyncio.CancelledError) as error:
        # A tool may raise CancelledError of its own accord, or turn ours into something else.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error
        outcome = raised(job, error)
    # With no word on how far it got, it returned something that could not be recorded.
    return outcome if outcome.error is None else _failed(outcome, outcome.call_end or "unknown")


def raised(job: Job, error: BaseException) -> Outcome:
    code = job.registry.tools.get(job.spec.name)
    # The session may be older than the declaration, or than the format that records one.
    is_newly_once = code is not None and code.fields.get("effect") == "once" and not job.spec.declared_once
    end: CallEnd = "not_done" if isinstance(error, NotDone) else "unknown" if is_newly_once else "raised"
    return replace(outcomes.failed(job, error), call_end=end)


async def _within_timeout(job: Job, tool: Tool, prepare: Prepare) -> Outcome | Failed:
    if tool.timeout is None:
        return await try_once(job, tool, prepare, job.enter_call)
    # In a task of its own, which is left behind if it will not stop.
    attempt = asyncio.create_task(try_once(job, tool, prepare, job.enter_call))
    job.set_deadline(tool.timeout)
    try:
        due = time.monotonic() + tool.timeout
        await asyncio.wait([attempt], timeout=tool.timeout)
        if not attempt.done() and (overshoot := time.monotonic() - due) > BLOCKED_LOOP:
            # A neighbour held the event loop. The call may have ended in time, or lost its time through no fault.
            await asyncio.wait([attempt], timeout=min(overshoot, tool.timeout))
        await job.between_steps()
        if attempt.done() and not attempt.cancelled():
            return attempt.result()
    finally:
        job.set_deadline(None)
        if attempt.cancel():
            _abandoned.add(attempt)
            attempt.add_done_callback(_forget)
    late = failure("timeout", f"{tool.name} did not end within its timeout of {format_duration(tool.timeout)}.")
    return _failed(late, "unknown" if job.has_entered_call else "not_done", was_cut_off=True)


async def _after_failure(job: Job, tool: Tool, failed: Failed) -> None:
    outcome, error = failed.outcome, failed.outcome.error
    assert error
    if needs_person(job.spec, failed):
        job.abandon(f"{error.message} It may or may not have taken effect. Check, then decide.")
    failures = (await job.checkpoint(Failures)).failures + 1
    policy = tool.retry or (WHILE_IT_PASSES if failed.is_passing else None)
    pause = pause_before_retry(job.spec, policy, outcome, failures, random.random(), failed.retry_after or 0)
    if pause is not None:
        await back_off(job, pause, error.code, Progress((), await job.pack(Failures(failures))))
    if failures > 1:
        outcome = replace(outcome, error=replace(error, message=f"{error.message} Tried {failures} times."))
    await job.finish(outcome)


def _is_plain_function(job: Job) -> bool:
    return (code := job.registry.tools.get(job.spec.name)) is not None and code.runtime == "python"


def _failed(outcome: Outcome, end: CallEnd, was_cut_off: bool = False) -> Failed:
    return Failed(replace(outcome, call_end=end), was_cut_off)


def _turned_away(job: Job, error: TurnedAway) -> Failed:
    failed = _failed(outcomes.failed(job, error), "not_done")
    return failed._replace(is_passing=error.is_busy, retry_after=error.retry_after)


def _forget(attempt: asyncio.Task[Failed | Outcome]) -> None:
    _abandoned.discard(attempt)
    with contextlib.suppress(asyncio.CancelledError):
        attempt.exception()  # Marks it as seen.


def _tool_call(job: Job) -> ToolCall:
    # The time is in the key because ids start again with a new data directory, and a payment provider remembers.
    key = hashlib.sha256(repr((job.namespace, job.session, job.task, job.created)).encode()).hexdigest()[:32]
    return ToolCall(job.session, job.task, job.attempt, key, job.context, dict(job.labels))


def _progress(job: Job, loop: asyncio.AbstractEventLoop, loop_thread: int, value: Any) -> None:
    content = to_json(value, "The progress")
    if len(content) > limits.PROGRESS_BYTES:
        message = f"The progress is {len(content)} bytes as JSON, and the limit is {limits.PROGRESS_BYTES}. Send less."
        raise RetinueError("oversized", message)
    if threading.get_ident() == loop_thread:
        job.narrator.progress(job.spec.name, content)
    else:
        loop.call_soon_threadsafe(job.narrator.progress, job.spec.name, content)


def _without_defaults(tool: Tool, args: dict[str, Any]) -> dict[str, Any]:
    schemas = tool.parameters.get("properties", {})
    defaults = {key: each["default"] for key, each in schemas.items() if isinstance(each, dict) and "default" in each}
    return {key: value for key, value in args.items() if key not in defaults or value != defaults[key]}


def _find_tool(job: Job, name: str) -> Tool:
    caller, tools = job.speaker, job.catalog.tools
    if name not in tools:
        raise RetinueError("unknown_tool", f"There is no tool {name[:80]!r}. {suggestion(name, tools)}")
    own = [tool for tool in caller.tools if tool in tools] if caller else []
    if caller and own and name not in own:
        raise RetinueError("not_allowed", f"{caller.name} may not call {name}. Its tools are: {', '.join(own)}.")
    return tools[name]
