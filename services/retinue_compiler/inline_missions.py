"""Compile an inline mission, which comes with its request. Anyone can send one, so its time and memory are limited."""

from collections.abc import Callable
from typing import Any

from retinue_core.bounds.processes import Limited, OverLimit, off_the_loop
from retinue_core.formats.values import encode, from_json
from retinue_core.missions.describe import describe_mission
from retinue_core.missions.effects import under_tools_effects
from retinue_core.schemas import validation
from retinue_proto import codec, limits
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog
from retinue_proto.missions import Mission

_SAMPLE = {"name": "sample", "goalTemplate": "Warm up", "inputSchema": {"$ref": "#/$defs/a", "$defs": {"a": {}}}}


async def compile_inline(config: dict[str, Any], catalog: Catalog) -> Mission:
    return codec.unpack(await off_the_loop(_limited, _packed, config, catalog), Mission)


async def describe_inline(config: dict[str, Any], catalog: Catalog) -> dict[str, Any]:
    graph: dict[str, Any] = from_json(await off_the_loop(_limited, _described, config, catalog))
    return graph


def _limited(function: Callable[[bytes, bytes], bytes], config: dict[str, Any], catalog: Catalog) -> bytes:
    try:
        limited = Limited(limits.COMPILE_SECONDS, limits.CHECK_MEMORY, _warm_up)
        return limited.run(function, encode(config), codec.pack(catalog))
    except OverLimit:
        raise RetinueError(
            "oversized",
            f"Compiling this mission takes more than {limits.COMPILE_SECONDS:g} s or "
            f"{limits.CHECK_MEMORY // limits.MIB} MiB. Simplify it, or deploy it with the project.",
        ) from None


def _warm_up() -> None:
    from retinue_core.missions.compiler import compile_mission  # It brings in pydantic, which only the child needs.
    from retinue_core.parsing.sections import Section

    validation.warm_up()
    sections = [Section]
    for section in sections:  # Each builds its validator on first use, which every child would do anew.
        section.model_rebuild()
        sections += section.__subclasses__()
    compile_mission(_SAMPLE)


def _packed(config: bytes, catalog: bytes) -> bytes:
    return _within_limit(codec.pack(_compiled(config, catalog)))


def _described(config: bytes, catalog: bytes) -> bytes:
    return _within_limit(encode(describe_mission(_compiled(config, catalog))))


def _compiled(config: bytes, packed: bytes) -> Mission:
    from retinue_core.missions.compiler import compile_mission

    catalog = codec.unpack(packed, Catalog)
    return under_tools_effects(compile_mission(from_json(config), catalog), catalog)


def _within_limit(mission: bytes) -> bytes:
    if len(mission) > limits.COMPILED_MISSION_BYTES:
        raise RetinueError(
            "oversized",
            f"The mission compiles to {len(mission)} bytes, and the limit is {limits.COMPILED_MISSION_BYTES}. "
            "Each node has its own copy of the policies, so shorten those.",
        )
    return mission
