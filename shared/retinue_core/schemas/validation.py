"""JSON Schema checks. A schema never reaches the network or the disk."""

import math
import re
from functools import lru_cache
from itertools import islice
from typing import Any

import jsonschema_rs
import msgspec

from retinue_core.errors.mistakes import dotted
from retinue_core.schemas.walks import count_patterns, is_cheap_to_explain, multiplies
from retinue_proto import limits

_PROBLEMS_SHOWN = 5
_PROBLEM_CHARACTERS = 200
_TOO_MANY_PATTERNS = f"It holds more than {limits.SCHEMA_PATTERNS} patterns. Share them through $defs."
_REFERENCE = re.compile(rb'"\$(ref|dynamicRef|recursiveRef)"')


def schema_problems(schema: dict[str, Any], value: object) -> list[str]:
    """The first few ways in which `value` does not fit, each with its path. Empty if it fits."""
    if not schema:
        return []
    validator = _validator(written := msgspec.json.encode(schema))
    try:
        if validator.is_valid(value):
            return []
        if _REFERENCE.search(written) and not is_cheap_to_explain(schema, value):
            return ["It does not fit, and the schema and the value are too intricate to say where"]
        return [_describe(error) for error in islice(validator.iter_errors(value), _PROBLEMS_SHOWN)]
    except ValueError as error:
        return [_shorten(f"It is not JSON data: {error}")]


def schema_defect(schema: dict[str, Any]) -> str | None:
    """Why `schema` cannot be used as a JSON Schema, or None if it can."""
    if defect := data_defect(schema, limits.SCHEMA_VALUES):
        return defect
    if multiplies(schema):
        return "Its references apply too many schemas to one value, or apply one to itself. Use fewer $refs."
    try:
        _validator(msgspec.json.encode(schema))
    except jsonschema_rs.ValidationError as error:
        if error.kind.name == "$ref":
            return f"{_shorten(error.message)}. A $ref must point into the same schema, as '#/$defs/name' does."
        if error.instance_path[-1:] == ["pattern"]:
            return f"A pattern is malformed, or repeats too much. Correct {dotted(error.instance_path)}."
        if error.instance_path[-1:] == ["type"]:
            types = "object, array, string, integer, number, boolean or 'null'"
            return f"This is not a valid JSON Schema. Set {dotted(error.instance_path)} to {types}."
        return f"This is not a valid JSON Schema. Correct {_describe(error)}."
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


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    decoded = msgspec.json.decode(schema)
    # Compiling takes time in proportion to what it makes, and a few characters of a pattern can make megabytes.
    options = jsonschema_rs.FancyRegexOptions(size_limit=limits.PATTERN_BYTES // max(count_patterns(decoded), 4))
    return jsonschema_rs.validator_for(decoded, offline=True, pattern_options=options)


def _describe(error: jsonschema_rs.ValidationError) -> str:
    path = dotted(error.instance_path)
    return _shorten(f"{path}: {error.message}" if path else error.message)


def _shorten(text: str) -> str:
    """Cut from the middle: a message starts with the path and the value, and ends with the rule."""
    half = _PROBLEM_CHARACTERS // 2
    return text if len(text) <= _PROBLEM_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
