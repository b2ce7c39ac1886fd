"""Walk a JSON Schema, for what a validator does not tell: what applies where, and at what cost."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from retinue_core.errors.mistakes import KeyPath
from retinue_proto import limits

_CHARACTERS_PER_CHECK = 64
_SLOW_CHECK = 200  # A pattern, or `multipleOf`, which divides exactly.
_COSTLY_TO_COMPILE = re.compile(r"\(\?[^:]|\\[pP]")  # Flags, looking around, and Unicode's classes.
_PLAIN_NAME = re.compile(r"[^%~]+")
_UNBOUNDED = {"$dynamicRef", "$recursiveRef", "unevaluatedItems", "unevaluatedProperties"}
# The keywords that hold schemas: one or a list of them, or a mapping of names to them.
_IN_PLACE = ("if", "then", "else", "not", "allOf", "anyOf", "oneOf")
_IN_PLACE_BY_NAME = ("dependentSchemas", "dependencies")
_FOR_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_FOR_FIELDS = ("additionalProperties", "unevaluatedProperties", "propertyNames")
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions", *_IN_PLACE_BY_NAME)
HOLDERS = (*_IN_PLACE, *_FOR_ITEMS, *_FOR_FIELDS, *_BY_NAME)
KEYWORDS = (
    *HOLDERS,
    *("type", "enum", "const", "required", "dependentRequired", "minProperties", "maxProperties"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format", "contentEncoding", "contentMediaType", "contentSchema"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    *("discriminator", "example"),  # OpenAPI's, which pydantic and other generators write.
)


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


def field_names(schema: dict[str, Any]) -> set[str]:
    """The top-level names about which `schema` says something."""
    listings = (
        part.get(keyword) for part in parts_in_place(schema, [schema]) for keyword in ("properties", "required")
    )
    return {str(name) for listing in listings if isinstance(listing, dict | list) for name in listing}


def multiplies(root: dict[str, Any]) -> bool:
    """Whether checking one value could take for ever: 40 levels that each refer twice to the next make 2**40 checks."""
    costs: dict[int, int] = {}

    def cost(schema: dict[str, Any], depth: int) -> int:
        if id(schema) not in costs:
            costs[id(schema)] = limits.SCHEMA_VALUES  # What a cycle, or too long a chain, finds here.
            if depth < limits.DEFINITION_DEPTH:
                costs[id(schema)] = 1 + sum(cost(part, depth + 1) for part in _applied_in_place(root, schema))
        return costs[id(schema)]

    return any(cost(part, 0) > limits.SCHEMA_VALUES for part in _mappings(root))


def count_patterns(data: object) -> int:
    """The regular expressions of all the schemas in `data`."""
    count = 0
    for part in _mappings(data):
        count += isinstance(part.get("pattern"), str)
        count += len(for_names) if isinstance(for_names := part.get("patternProperties"), dict) else 0
    return count


def weight(root: dict[str, Any]) -> float:
    """A bound on the checks that each byte of a value can take. It is infinite for what has no simple bound."""
    weights: dict[int, float] = {}

    def of(part: object, depth: int) -> float:
        if not isinstance(part, dict | list):
            return 1 + len(part) / _CHARACTERS_PER_CHECK if isinstance(part, str) else 1
        if id(part) not in weights:
            weights[id(part)] = math.inf  # What a cycle, or too long a chain, finds here.
            if depth < limits.DEFINITION_DEPTH:
                own, below = _own_weight(root, part) if isinstance(part, dict) else (1, part)
                weights[id(part)] = own + sum(of(each, depth + 1) for each in below)
        return weights[id(part)]

    return of(root, 0)


def _own_weight(root: dict[str, Any], schema: dict[str, Any]) -> tuple[float, list[object]]:
    """The weight of one schema by itself, and the parts that it holds or refers to."""
    below = list(schema.values())
    if "$ref" in schema:
        match str(schema["$ref"]).split("/"):
            case ["#", group, name] if isinstance(root.get(group), dict) and _PLAIN_NAME.fullmatch(group + name):
                below.append(root[group].get(name))
            case _:
                return math.inf, []
    for_names = schema.get("patternProperties")
    given = (schema.get("pattern"), *(for_names if isinstance(for_names, dict) else ()))
    patterns = [pattern for pattern in given if isinstance(pattern, str)]
    has_own_base = schema is not root and any(isinstance(schema.get(key), str) for key in ("$id", "id"))
    if has_own_base or not _UNBOUNDED.isdisjoint(schema) or any(map(_COSTLY_TO_COMPILE.search, patterns)):
        return math.inf, []
    names = sum(map(len, schema)) / _CHARACTERS_PER_CHECK
    matching = sum(_SLOW_CHECK + len(pattern) for pattern in patterns)
    return 1 + names + _SLOW_CHECK * ("multipleOf" in schema) + matching, below


def parts_with_paths(schema: dict[str, Any], path: KeyPath = ()) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """`schema`, and every schema that is written inside it."""
    yield path, schema
    for below, part in _held(schema, *HOLDERS):
        yield from parts_with_paths(part, path + below)


def holds_schema(path: Sequence[str | int]) -> bool:
    """Whether a schema belongs at that path of another, and not a keyword's own value."""
    if not path or path[0] not in HOLDERS:
        return not path
    keyword, *rest = path
    if keyword in _BY_NAME:
        return bool(rest) and holds_schema(rest[1:])
    return holds_schema(rest[1:] if rest and isinstance(rest[0], int) else rest)


def _applied_in_place(root: dict[str, Any], schema: dict[str, Any]) -> list[dict[str, Any]]:
    """The parts of `root` that `schema` applies to the very value that it describes."""
    parts = [
        _referenced(root, schema.get("$ref")),
        *(part for _, part in _held(schema, *_IN_PLACE, *_IN_PLACE_BY_NAME)),
    ]
    return [part for part in parts if isinstance(part, dict)]


def _mappings(data: object) -> Iterator[dict[str, Any]]:
    """At any depth, since a `$ref` can make a schema of any."""
    pending = [data]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            yield value
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value


def _referenced(root: dict[str, Any], reference: object) -> object:
    """The part of `root` that a `$ref` of the form `#/a/b` points to, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    from referencing import Registry, Resource  # It is slow to import, and most schemas have no `$ref`.
    from referencing.exceptions import Unresolvable

    try:
        return Resource.opaque(root).pointer(reference[1:], Registry[Any]().resolver()).contents
    except (Unresolvable, TypeError, ValueError):  # The last two: a name below a value that is no mapping.
        return None


def _held(schema: dict[str, Any], *keywords: str) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    """The schemas right under these keywords, each with its path. `true` and `false` are left out."""
    for keyword in filter(schema.__contains__, keywords):
        held = schema[keyword]
        if isinstance(held, dict) and keyword not in _BY_NAME:
            yield (keyword,), held
        elif isinstance(held, dict | list):
            parts = held.items() if isinstance(held, dict) else enumerate(held)
            yield from (((keyword, key), part) for key, part in parts if isinstance(part, dict))
