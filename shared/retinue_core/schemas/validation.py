"""JSON Schema checks. A schema never reaches the network or the disk, and a check's cost is bounded."""

import contextlib
import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import jsonschema_rs

from retinue_core.bounds.processes import Limited, OverLimit, off_the_loop
from retinue_core.errors.mistakes import dotted
from retinue_core.formats.values import UNENCODABLE, encode, from_json
from retinue_core.schemas.slips import mend
from retinue_core.schemas.walks import count_patterns, multiplies, weight
from retinue_proto import limits
from retinue_proto.base import RetinueError

_PROBLEMS_SHOWN = 5
_PROBLEM_CHARACTERS = 200
_TOO_MANY_PATTERNS = f"It holds more than {limits.SCHEMA_PATTERNS} patterns. Share them through $defs."
_TOO_INTRICATE = "It does not fit, and the schema and the value are too intricate to say where"
# A check is done in place if the schema's weight times the value's bytes is within these. It then takes milliseconds.
_QUICK_TO_JUDGE = 2_000_000
_QUICK_TO_EXPLAIN = 20_000
_LEAST_BYTES = 400  # Stands for the cost of compiling the schema.
_QUICK_SCHEMA_BYTES = 128 * limits.KIB
_QUICK_PATTERNS = jsonschema_rs.RegexOptions(size_limit=32 * limits.KIB, dfa_size_limit=32 * limits.KIB)
_LISTABLE = 50_000_000  # The schema's bytes times the value's. The validator makes every error before it gives one.

T = TypeVar("T")
_must_be_quick = ContextVar("must_be_quick", default=False)


class _Costly(Exception):
    pass


def schema_problems(schema: dict[str, Any], value: object) -> list[str]:
    """The first few ways in which `value` does not fit, each with its path. Empty if it fits.

    Raises `oversized` if finding out costs too much, which must never be taken for a fit or for a misfit.
    It then blocks for up to a second, so a service calls it through `checking`.
    """
    if (problems := quick_problems(schema, value)) is not None:
        return problems
    if _must_be_quick.get():
        raise _Costly
    return _limited_problems(schema, value)


async def checking(function: Callable[..., T], *args: Any) -> T:
    """Call a pure function that checks schemas. At a costly check it starts again, off the event loop."""
    token = _must_be_quick.set(True)
    try:
        with contextlib.suppress(_Costly):
            return function(*args)
    finally:
        _must_be_quick.reset(token)
    return await off_the_loop(function, *args)


async def check_schema(schema: dict[str, Any], value: object) -> list[str]:
    return await checking(schema_problems, schema, value)


def quick_problems(schema: dict[str, Any], value: object) -> list[str] | None:
    """As `schema_problems`, but None if the check might be costly."""
    if not schema:
        return []
    try:
        written, size = encode(schema), len(encode(value))
    except UNENCODABLE as error:
        return [_not_json(error)]
    checks = _weight(written) if len(written) <= _QUICK_SCHEMA_BYTES else math.inf
    if checks * max(size, _LEAST_BYTES) > _QUICK_TO_JUDGE or (validator := _quick_validator(written)) is None:
        return None
    try:
        if validator.is_valid(value):
            return []
        return _listed(validator, value) if checks * size <= _QUICK_TO_EXPLAIN else None
    except ValueError as error:
        return [_not_json(error)]


def _limited_problems(schema: dict[str, Any], value: object) -> list[str]:
    written, content = encode(schema), encode(value)
    more = max(len(content) / limits.MIB - 1, 0)
    seconds, memory = more * limits.CHECK_SECONDS_PER_MIB, limits.CHECK_MEMORY + int(more * limits.CHECK_MEMORY_PER_MIB)
    try:
        if Limited(limits.CHECK_SECONDS + seconds, memory, warm_up).run(_fits, written, content):
            return []
    except OverLimit:
        raise RetinueError(
            "oversized",
            f"Checking this value against its schema takes more than {limits.CHECK_SECONDS + seconds:.1f} s or "
            f"{memory // limits.MIB} MiB. Send less, or simplify the schema.",
        ) from None
    try:
        return Limited(limits.EXPLAIN_SECONDS + seconds, memory, warm_up).run(_misfits, written, content)
    except OverLimit:
        return [_TOO_INTRICATE]


def warm_up() -> None:
    _validator({"pattern": "a"})


def _fits(schema: bytes, content: bytes) -> bool:
    try:
        return _validator(from_json(schema)).is_valid(from_json(content))
    except (ValueError, RecursionError):
        return False


def _misfits(schema: bytes, content: bytes) -> list[str]:
    validator = _validator(from_json(schema))
    try:
        if len(schema) * len(content) <= _LISTABLE and content.count(b",") <= limits.SCHEMA_VALUES:
            return _listed(validator, from_json(content)) or [_TOO_INTRICATE]
        validator.validate(from_json(content))
    except jsonschema_rs.ValidationError as error:
        return [_describe(error)]
    except (ValueError, RecursionError) as error:
        return [_not_json(error)]
    return [_TOO_INTRICATE]


def _listed(validator: jsonschema_rs.Validator, value: object) -> list[str]:
    return [_describe(error) for error in islice(validator.iter_errors(value), _PROBLEMS_SHOWN)]


def _not_json(error: Exception) -> str:
    return _shorten(f"It is not JSON data: {error}")


def schema_defect(schema: dict[str, Any]) -> str | None:
    """Why `schema` cannot be used as a JSON Schema, or None if it can."""
    if defect := data_defect(schema, limits.SCHEMA_VALUES):
        return defect
    if multiplies(schema):
        return "Its references apply too many schemas to one value, or apply one to itself. Use fewer $refs."
    try:
        _validator(from_json(encode(schema)))
    except jsonschema_rs.ValidationError as error:
        if error.kind.name == "$ref":
            return f"{_shorten(error.message)}. A $ref must point into the same schema, as '#/$defs/name' does."
        if error.instance_path[-1:] == ["pattern"]:
            return f"A pattern is malformed, or repeats too much. Correct {dotted(error.instance_path)}."
        return f"This is not a valid JSON Schema. {mend(schema, error.instance_path) or f'Correct {_describe(error)}.'}"
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return f"This is not a valid JSON Schema. Correct this: {_shorten(str(error))}."
    return None


def data_defect(data: object, most_values: int = limits.DEFINITION_VALUES) -> str | None:
    """Why `data` is not JSON data of a size that is safe to walk and store, or None if it is."""
    level = [data]
    for _ in range(limits.DEFINITION_DEPTH + 1):
        below: list[object] = []
        most_values -= len(level)
        for value in level:
            if isinstance(value, str):
                continue
            if isinstance(value, dict):
                if not all(isinstance(key, str) for key in value):
                    return "It has a key that is not text. Put the key in quotes."
                below.extend(value.values())
            elif isinstance(value, list | tuple):
                below.extend(value)
            elif not _is_scalar(value):
                return f"It holds a value of type {type(value).__name__} that JSON cannot carry. Write it as text."
            if len(below) > most_values:
                return "It holds too many values. Make it smaller."
        if not below:
            return _TOO_MANY_PATTERNS if count_patterns(data) > limits.SCHEMA_PATTERNS else None
        level = below
    return f"It is nested more than {limits.DEFINITION_DEPTH} levels deep. Flatten it."


def _is_scalar(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return -(2**63) <= value < 2**64  # What MessagePack can store.
    return value is None


@lru_cache(maxsize=128)
def _weight(schema: bytes) -> float:
    return weight(from_json(schema))


@lru_cache(maxsize=128)
def _quick_validator(schema: bytes) -> jsonschema_rs.Validator | None:
    """None unless its patterns are small, and match in linear time."""
    try:
        return jsonschema_rs.validator_for(from_json(schema), offline=True, pattern_options=_QUICK_PATTERNS)
    except jsonschema_rs.ValidationError:
        return None


def _validator(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    # Compiling takes time in proportion to what it makes, and a few characters of a pattern can make megabytes.
    options = jsonschema_rs.FancyRegexOptions(size_limit=limits.PATTERN_BYTES // max(count_patterns(schema), 4))
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=options)


def _describe(error: jsonschema_rs.ValidationError) -> str:
    path = dotted(error.instance_path)
    return _shorten(f"{path}: {error.message}" if path else error.message)


def _shorten(text: str) -> str:
    """Cut from the middle: a message starts with the path and the value, and ends with the rule."""
    half = _PROBLEM_CHARACTERS // 2
    return text if len(text) <= _PROBLEM_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
