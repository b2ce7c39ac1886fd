"""JSON Schema checks. A schema never reaches the network or the disk."""

import math
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import unquote

import jsonschema_rs
import msgspec

from retinue_core.definitions.mistakes import dotted
from retinue_proto import limits

_PROBLEMS_SHOWN = 5
_PROBLEM_CHARACTERS = 200


def schema_problems(schema: dict[str, Any], value: object) -> list[str]:
    """The first few ways in which `value` does not fit, each with its path. Empty if it fits."""
    if not schema:
        return []
    validator = _validator(msgspec.json.encode(schema))
    try:
        if validator.is_valid(value):
            return []
        return [_describe(error) for error in islice(validator.iter_errors(value), _PROBLEMS_SHOWN)]
    except ValueError as error:
        return [_shorten(f"It is not JSON data: {error}")]


def schema_defect(schema: dict[str, Any]) -> str | None:
    """Why `schema` cannot be used as a JSON Schema, or None if it can."""
    if defect := data_defect(schema, limits.SCHEMA_VALUES):
        return defect
    if _multiplies(schema):
        return "Its references apply too many schemas to one value, or apply one to itself. Use fewer $refs."
    try:
        _validator(msgspec.json.encode(schema))
    except jsonschema_rs.ValidationError as error:
        if error.kind.name == "$ref":
            return f"{_shorten(error.message)}. A $ref must point into the same schema, as '#/$defs/name' does."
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
            return None
        level = below
    return f"It is nested more than {limits.DEFINITION_DEPTH} levels deep. Flatten it."


def parts_in_place(root: dict[str, Any], schemas: list[object]) -> list[dict[str, Any]]:
    """`schemas`, and all the parts of `root` that they bring in to describe the same value."""
    found: dict[int, dict[str, Any]] = {}
    pending = list(schemas)
    while pending:
        part = pending.pop()
        if isinstance(part, dict) and id(part) not in found:
            found[id(part)] = part
            pending += _applied_in_place(root, part)
    return list(found.values())


def _applied_in_place(root: dict[str, Any], schema: dict[str, Any]) -> list[dict[str, Any]]:
    """The parts of `root` that `schema` applies to the very value that it describes."""
    parts = [_referenced(root, schema.get("$ref")), *(schema.get(keyword) for keyword in ("if", "then", "else", "not"))]
    for keyword in ("allOf", "anyOf", "oneOf"):
        parts += branches if isinstance(branches := schema.get(keyword), list) else []
    return [part for part in parts if isinstance(part, dict)]


def _multiplies(root: dict[str, Any]) -> bool:
    """Whether checking one value could take for ever: 40 levels that each refer twice to the next make 2**40 checks."""
    costs: dict[int, int] = {}

    def cost(schema: dict[str, Any], depth: int) -> int:
        if id(schema) not in costs:
            costs[id(schema)] = limits.SCHEMA_VALUES  # What a cycle, or too long a chain, finds here.
            if depth < limits.DEFINITION_DEPTH:
                costs[id(schema)] = 1 + sum(cost(part, depth + 1) for part in _applied_in_place(root, schema))
        return costs[id(schema)]

    pending: list[object] = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            if cost(value, 0) > limits.SCHEMA_VALUES:
                return True
            pending += value.values()
        elif isinstance(value, list):
            pending += value
    return False


def _referenced(root: dict[str, Any], reference: object) -> object:
    """The part of `root` that a `$ref` of the form `#/a/b` points to, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    part: object = root
    for token in reference.split("/")[1:]:
        key = unquote(token).replace("~1", "/").replace("~0", "~")
        if isinstance(part, list):
            part = {str(index): item for index, item in enumerate(part)}
        part = part.get(key) if isinstance(part, dict) else None
    return part


def _is_scalar(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        return -(2**63) <= value < 2**64  # What MessagePack can store.
    return value is None


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(msgspec.json.decode(schema), offline=True)


def _describe(error: jsonschema_rs.ValidationError) -> str:
    path = dotted(error.instance_path)
    return _shorten(f"{path}: {error.message}" if path else error.message)


def _shorten(text: str) -> str:
    """Cut from the middle: a message starts with the path and the value, and ends with the rule."""
    half = _PROBLEM_CHARACTERS // 2
    return text if len(text) <= _PROBLEM_CHARACTERS else f"{text[:half]} ... {text[-half:]}"
