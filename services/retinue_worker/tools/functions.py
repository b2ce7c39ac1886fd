"""Tools that are the project's own functions."""

from typing import Any

import msgspec
from cachetools import LRUCache

from retinue_core.formats.values import encode_sorted, from_json
from retinue_core.project.calls import ToolCall
from retinue_core.project.registry import ToolCode
from retinue_proto.base import Outcome, RetinueError
from retinue_proto.catalog import Tool
from retinue_worker.durable import outcomes
from retinue_worker.durable.files import load_arguments
from retinue_worker.durable.job import Job
from retinue_worker.tools.invocation import Invocation
from retinue_worker.tools.resources import Resources

_ANNOTATIONS = ("description", "title")
# Writing a function's JSON Schema takes longer than all the rest of a call.
_comparisons: LRUCache[tuple[str, bytes], tuple[ToolCode, bool]] = LRUCache(4096)


async def prepare_function(job: Job, pinned: Tool) -> Invocation:
    code = job.registry.tools[pinned.name]
    call = ToolCall.current() if code.signature.calls or code.signature.keys else None
    await load_arguments(job, pinned, arguments := await job.blobs.read(job.spec.input))
    try:
        kwargs = code.bind(from_json(arguments), call.key if call else "")
    except RetinueError:
        block_if_changed(job, pinned, code, fits=False)
        raise
    block_if_changed(job, pinned, code, fits=True)
    kwargs |= dict.fromkeys(code.signature.calls, call)
    for name, resource in code.signature.resources.items():
        if not (resources := job.client(Resources)).is_open(resource):
            await job.prepare_call()
        kwargs[name] = await resources.use(resource)

    async def invoke() -> Outcome:
        return await outcomes.completed(job, await job.run(code.function, **kwargs))

    return invoke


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
        # Format 1 listed what `functools.partial` had bound.
        properties = {k: v for k, v in pinned.parameters.get("properties", {}).items() if k not in code.bound}
        is_changed = _shape({"properties": {}} | code.parameters()) != _shape(
            pinned.parameters | {"properties": properties}
        )
        _comparisons[key] = code, is_changed
    return is_changed


def _shape(schema: Any) -> Any:
    """A schema without its prose, and in no order, since a default or a choice that comes from a set has none.

    A parameter named `description` maps to a schema, never to text.
    """
    if isinstance(schema, dict):
        return {
            key: list(map(_shape, value)) if key == "prefixItems" else _shape(value)
            for key, value in schema.items()
            if key not in _ANNOTATIONS or not isinstance(value, str)
        }
    return sorted(map(_shape, schema), key=encode_sorted) if isinstance(schema, list) else schema
