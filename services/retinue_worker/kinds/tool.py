"""A call of one of the project's tools, or of an MCP server's."""

import asyncio
import functools
import hashlib
from typing import Any

import msgspec
from cachetools import LRUCache

from retinue_core.project.registry import ToolCode
from retinue_core.schemas.validation import schema_problems
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Tool
from retinue_worker import outcomes
from retinue_worker.attempt import Attempt
from retinue_worker.mcp_clients.connection import McpCallLost

_ANNOTATIONS = ("description", "title")
# Writing a function's JSON Schema takes longer than all the rest of a call.
_comparisons: LRUCache[tuple[str, bytes], tuple[ToolCode, bool]] = LRUCache(4096)


async def run_tool(attempt: Attempt) -> None:
    spec = attempt.grant.spec
    pinned, code = attempt.catalog.tools[spec.name], attempt.runtime.registry.tools[spec.name]
    is_changed = has_changed(code, pinned)
    if (code.effect == "once" and pinned.effect != "once") or (is_changed and spec.gated):
        return block_changed_tool(attempt, pinned, code)
    try:
        kwargs = code.bind(await attempt.load(spec.input), call_key(attempt))
    except RetinueError as error:
        return (
            block_changed_tool(attempt, pinned, code)
            if is_changed
            else await attempt.finish(outcomes.failed(attempt, error))
        )
    return await _perform(attempt, code.function, kwargs)


async def run_mcp_tool(attempt: Attempt) -> None:
    spec = attempt.grant.spec
    name = attempt.catalog.tools[spec.name].server
    assert name
    server, args = attempt.catalog.mcp_servers[name], await attempt.load(spec.input)
    try:
        connection = await attempt.runtime.mcp.connect(name, server)
        if problems := schema_problems(connection.offer(spec.name).parameters, args):
            raise RetinueError("invalid", f"The arguments do not fit {spec.name}: {'; '.join(problems)}")
    except RetinueError as error:
        return await attempt.finish(outcomes.failed(attempt, error))
    return await _perform(attempt, functools.partial(connection.call, spec.name, args), {})


async def _perform(attempt: Attempt, function: Any, kwargs: dict[str, Any]) -> None:
    await attempt.confirm()
    attempt.in_once_call = attempt.grant.spec.once
    try:
        result = await attempt.runtime.call(function, **kwargs)
    except McpCallLost:
        return attempt.release("silent")  # As after a crash, nobody knows how far the call got.
    except (Exception, asyncio.CancelledError) as error:
        if attempt.task and attempt.task.cancelling():
            raise asyncio.CancelledError from error
        return await attempt.finish(outcomes.failed(attempt, error))
    return await attempt.finish(await outcomes.completed(attempt, result))


def call_key(attempt: Attempt) -> str:
    """The time is in it because ids start again with a new data directory, and a payment provider remembers."""
    call = attempt.runtime.stores.names.namespace, attempt.id.session, attempt.id.task, attempt.grant.created
    return hashlib.sha256(repr(call).encode()).hexdigest()[:32]


def block_changed_tool(attempt: Attempt, pinned: Tool, code: ToolCode) -> None:
    changed = "effect" if code.effect != pinned.effect else "parameters"
    attempt.release(
        "blocked",
        f"The tool {pinned.name} has changed its {changed} since this session started. "
        "Start a worker with the earlier code, or abort the session.",
    )


def has_changed(code: ToolCode, pinned: Tool) -> bool:
    """Whether this worker's tool takes other parameters than the one that the session started with."""
    key = code.name, msgspec.json.encode(pinned.parameters)
    compared, is_changed = _comparisons.get(key, (None, False))
    if compared is not code:
        is_changed = _shape(code.parameters()) != _shape(pinned.parameters)
        _comparisons[key] = code, is_changed
    return is_changed


def _shape(schema: Any) -> Any:
    """A schema without its prose. A parameter named `description` maps to a schema, never to text."""
    if isinstance(schema, dict):
        return {
            key: _shape(value) for key, value in schema.items() if key not in _ANNOTATIONS or not isinstance(value, str)
        }
    return [_shape(item) for item in schema] if isinstance(schema, list) else schema
