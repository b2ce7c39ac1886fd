"""One tool call: the task that its caller asks for, and the attempt that carries it out."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from retinue_core.auth.rules import judge_call, merge_policies
from retinue_core.errors.suggestions import suggestion
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.catalog import Tool
from retinue_proto.codec import NewerFormat
from retinue_proto.subjects import BUILT_IN_ROUTE, code_route
from retinue_proto.tasks import TaskSpec
from retinue_worker.durable import outcomes
from retinue_worker.durable.job import Job

# Enters the tool's code, or sends the call to its server.
Invocation = Callable[[], Awaitable[Outcome]]


class CallLost(RetinueError):
    """A call was sent and no answer came, so nobody knows whether it took effect."""


async def tool_task(job: Job, name: str, args: dict[str, Any]) -> TaskSpec:
    """Under the project's rules and the tool's approval. Raises the refusal, if there is one."""
    tool = _find_tool(job, name)
    needs_approval, policy = judge_call(job.catalog, tool, args, job.path)
    return TaskSpec(
        "tool",
        name,
        BUILT_IN_ROUTE if tool.server else code_route("tool", name, tool.version),
        phase="call",
        input=await job.store(args, "The arguments"),
        once=tool.effect == "once",
        gated=needs_approval,
        terms=merge_policies([policy, job.speaker.approvals]) if job.speaker else policy,
    )


async def call_tool(job: Job, prepare: Callable[[Job, Tool], Awaitable[Invocation]]) -> None:
    """`prepare` is given the tool as the session pinned it, and must have no effect of its own."""
    try:
        invoke = await prepare(job, job.catalog.tools[job.spec.name])
    except NewerFormat:
        raise
    except Exception as error:
        return await job.finish(outcomes.failed(job, error))
    await job.enter_call()
    try:
        outcome = await invoke()
    except CallLost:
        job.abandon()
    except (Exception, asyncio.CancelledError) as error:
        # A tool may raise CancelledError of its own accord, or turn ours into something else.
        if (task := asyncio.current_task()) and task.cancelling():
            raise asyncio.CancelledError from error
        outcome = outcomes.failed(job, error)
    return await job.finish(outcome)


def _find_tool(job: Job, name: str) -> Tool:
    caller, tools = job.speaker, job.catalog.tools
    if name not in tools:
        raise RetinueError("unknown_tool", f"There is no tool {name[:80]!r}. {suggestion(name, tools)}")
    own = [tool for tool in caller.tools if tool in tools] if caller else []
    if caller and own and name not in own:
        raise RetinueError("not_allowed", f"{caller.name} may not call {name}. Its tools are: {', '.join(own)}.")
    return tools[name]
