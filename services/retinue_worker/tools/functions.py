"""Tools that are the project's own functions."""

import hashlib
from typing import Any

import msgspec
from cachetools import LRUCache

from retinue_core.project.registry import ToolCode
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.catalog import Tool
from retinue_worker.durable import outcomes
from retinue_worker.durable.job import Job
from retinue_worker.tools.call import Invocation, call_tool

_ANNOTATIONS = ("description", "title")
# Writing a function's JSON Schema takes longer than all the rest of a call.
_comparisons: LRUCache[tuple[str, bytes], tuple[ToolCode, bool]] = LRUCache(4096)


async def run_function(job: Job) -> None:
    await call_tool(job, _prepare)


async def _prepare(job: Job, pinned: Tool) -> Invocation:
    code = job.registry.tools[pinned.name]
    try:
        kwargs = code.bind(await job.load(job.spec.input), call_key(job))
    except RetinueError:
        block_if_changed(job, pinned, code, fits=False)
        raise
    block_if_changed(job, pinned, code, fits=True)

    async def invoke() -> Outcome:
        return await outcomes.completed(job, await job.run(code.function, **kwargs))

    return invoke


def call_key(job: Job) -> str:
    """The time is in it because ids start again with a new data directory, and a payment provider remembers."""
    return hashlib.sha256(repr((job.namespace, job.session, job.task, job.created)).encode()).hexdigest()[:32]


def block_if_changed(job: Job, pinned: Tool, code: ToolCode, fits: bool) -> None:
    """`fits` says whether this worker's code takes the call's arguments."""
    has_become_once = code.effect == "once" and pinned.effect != "once"
    if has_become_once or ((job.spec.gated or not fits) and _has_other_parameters(code, pinned)):
        changed = "effect" if code.effect != pinned.effect else "parameters"
        job.block(
            f"The tool {pinned.name} has changed its {changed} since this session started. "
            "Start a worker with the earlier code, or abort the session."
        )


def _has_other_parameters(code: ToolCode, pinned: Tool) -> bool:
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
