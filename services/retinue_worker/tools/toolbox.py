"""The tools that one agent's model is offered, and the tasks that its calls become."""

import contextlib
from collections.abc import Awaitable
from typing import Any

import msgspec

from retinue_core.catalog.briefs import make_brief
from retinue_core.errors.suggestions import suggestion
from retinue_core.formats.durations import parse_duration
from retinue_core.formats.values import from_json
from retinue_core.schemas.builders import TEXT, list_of, object_of, one_of
from retinue_core.schemas.validation import schema_problems
from retinue_proto import limits
from retinue_proto.base import RetinueError, TaskKind, Value
from retinue_proto.catalog import Agent, Schema
from retinue_proto.conversation import ToolOffer, ToolUse
from retinue_proto.missions import WAIT_FOR_SIGNAL
from retinue_proto.tasks import TaskSpec
from retinue_worker.durable import children
from retinue_worker.durable.job import Job
from retinue_worker.tools import board
from retinue_worker.tools.call import tool_task
from retinue_worker.tools.mcp import McpClients

HANDOFF = "handoff"
_TIMEOUT = {
    "description": "Seconds, or a duration such as 90s, 1h30m or 2d. Without it, the wait has no limit.",
    "anyOf": [{"type": "number"}, TEXT, {"type": "null"}],
}
_FIXED = {
    offer.name: msgspec.structs.replace(offer, fixed_bytes=len(msgspec.json.encode(offer)))
    for offer in (
        ToolOffer("ask_user", "Ask a person, and wait for the answer.", object_of({"question": TEXT})),
        ToolOffer(
            "ask_colleague",
            "Ask a running agent. `agent` is `parent`, or a sibling's or a child's name.",
            object_of({"agent": TEXT, "question": TEXT}),
        ),
        ToolOffer("board_post", "Add a note to the board that agents share.", object_of({"text": TEXT})),
        ToolOffer("board_read", "Read the board that agents share.", object_of({})),
        ToolOffer(
            WAIT_FOR_SIGNAL,
            "Wait until the signal of this name is sent to the session, and get its value.",
            object_of({"name": TEXT}, timeout=_TIMEOUT),
        ),
    )
}
_BRIEF = {
    "constraints": list_of(TEXT),
    "evidence": list_of(object_of({"source_id": TEXT, "revision": TEXT})),
    "deliverable": TEXT,
    "stop_conditions": list_of(TEXT),
    "data": {"description": "Structured input"},
    "files": list_of(object_of({"name": TEXT, "media_type": TEXT, "file_id": TEXT})),
}


def tool_names(agent: Agent, has_parent_job: bool) -> list[str]:
    """A model gets only the built-in tools that its definition permits."""
    own = [name for name in agent.tools if name not in ("delegate", HANDOFF)]
    can_have_colleagues = has_parent_job or agent.delegation.allow
    defaults = [name for name in agent.default_tools if name == "ask_user" or can_have_colleagues]
    return own + ["delegate"] * bool(agent.delegation.allow) + [HANDOFF] * bool(agent.handoffs) + defaults


async def offers(job: Job, agent: Agent) -> list[ToolOffer]:
    return [await _offer(job, agent, name) for name in tool_names(agent, bool(job.parent_agent))]


async def _offer(job: Job, agent: Agent, name: str) -> ToolOffer:
    catalog = job.catalog
    if name == "delegate":
        purpose = "Give a task to another agent, and get its result. It sees only what you send here."
        return _with_roster(name, purpose, [catalog.agents[n] for n in agent.delegation.allow], {"task": TEXT}, _BRIEF)
    if name == HANDOFF:
        purpose = "Pass this conversation to another agent, which then finishes it in your place."
        return _with_roster(name, purpose, [catalog.agents[n] for n in agent.handoffs], {}, {})
    if name not in catalog.tools:
        return _FIXED[name]
    tool = catalog.tools[name]
    if tool.server is None:
        return ToolOffer(name, tool.description, tool.parameters)
    listed = await job.client(McpClients).tool(tool.server, catalog.mcp_servers[tool.server], tool.server_name or name)
    return msgspec.structs.replace(listed, name=name)


def _with_roster(name: str, purpose: str, agents: list[Agent], required: Schema, optional: Schema) -> ToolOffer:
    def offer(of: list[Agent], fixed_bytes: int = 0) -> ToolOffer:
        lines = (f"- {agent.name}: {agent.description}".rstrip(": ") for agent in of)
        parameters = object_of({"agent": one_of(agent.name for agent in of), **required}, **optional)
        return ToolOffer(name, "\n".join((f"{purpose} The agents:", *lines)), parameters, fixed_bytes)

    return offer(agents, len(msgspec.json.encode(offer([]))))


def arguments_of(call: ToolUse) -> dict[str, Any]:
    try:
        arguments = from_json(call.arguments or "{}")
    except (ValueError, RecursionError) as error:
        raise RetinueError("invalid", f"The arguments are not JSON ({error}). Call the tool again.") from None
    if not isinstance(arguments, dict):
        raise RetinueError("invalid", "The arguments must be a JSON object. Call the tool again.")
    return arguments


def handoff_target(agent: Agent, call: ToolUse) -> str:
    target = arguments_of(call).get("agent")
    if not isinstance(target, str) or target not in agent.handoffs:
        choices = ", ".join(agent.handoffs) or "nobody"
        raise RetinueError("not_allowed", f"{agent.name} may hand off only to: {choices}. Otherwise finish the work.")
    return target


async def task_for(job: Job, agent: Agent, call: ToolUse) -> TaskSpec:
    """Even a call that makes no sense becomes a task, so that its refusal is recorded."""
    kind: TaskKind = "tool"
    name = call.name
    with contextlib.suppress(RetinueError):
        if name == "delegate" and isinstance(target := arguments_of(call).get("agent"), str):
            kind, name = "agent", target
    return await children.or_refusal(kind, name, lambda: _task(job, agent, call), lambda: _as_written(job, call))


def _as_written(job: Job, call: ToolUse) -> Awaitable[Value]:
    try:
        return job.store(arguments_of(call), "The arguments")
    except RetinueError:
        return job.store(call.arguments, "The arguments")


async def _task(job: Job, agent: Agent, call: ToolUse) -> TaskSpec:
    name, args = call.name, arguments_of(call)
    # Whether it may delegate is for the scheduler to say, whose refusal also says what to do instead.
    if name == "delegate":
        if not isinstance(target := args.pop("agent", None), str):
            raise RetinueError("invalid", "Say which `agent` to delegate to.")
        return await children.delegation(job, target, make_brief(args))
    if name not in (names := tool_names(agent, bool(job.parent_agent))):
        raise RetinueError("unknown_tool", f"You have no tool {name[: limits.NAME_BYTES]!r}. {suggestion(name, names)}")
    if name not in _FIXED or name in job.catalog.tools:
        return await tool_task(job, name, args)
    if problems := schema_problems(_FIXED[name].parameters, args):
        raise RetinueError("invalid", f"The arguments do not fit {name}: {'; '.join(problems)}")
    match name:
        case "ask_user":
            return await children.question(job, args["question"])
        case "ask_colleague":
            return await children.colleague(job, args["agent"], args["question"])
        case "board_post":
            return await board.post_task(job, args["text"])
        case "board_read":
            return await board.read_task(job)
    return await signal_task(job, args["name"], _timeout_of(args.get("timeout")))


async def signal_task(job: Job, name: str, timeout: float | None) -> TaskSpec:
    """A rule on the built-in tool covers every way to wait for a signal."""
    job.obey_rules(WAIT_FOR_SIGNAL, lambda: {"name": name} | ({} if timeout is None else {"timeout": timeout}))
    return await children.signal(name, timeout)


def _timeout_of(timeout: float | str | None) -> float | None:
    """In seconds. Unlike code that calls `ctx.receive`, a model may quote a number, and its mistake is a refusal."""
    if not isinstance(timeout, str):
        return timeout
    try:
        return float(timeout) if timeout.replace(".", "", 1).isdecimal() else parse_duration(timeout)
    except ValueError as error:
        raise RetinueError("invalid", f"The timeout {error}") from None
