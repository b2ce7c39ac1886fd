"""Advice for what people write in a JSON Schema out of habit from OpenAPI, Python or other validators."""

import json
import operator
from collections.abc import Sequence
from functools import reduce
from itertools import islice
from typing import Any, cast

from retinue_core.errors.mistakes import Findings, Place, dotted
from retinue_core.errors.suggestions import closest, quoted
from retinue_core.schemas.walks import KEYWORDS, holds_schema, parts_with_paths
from retinue_proto import limits

TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_KEYWORDS_REPORTED = 10
_TYPES_ELSEWHERE = {
    **dict.fromkeys(("str", "text", "date", "datetime", "date-time", "email", "url", "uuid", "enum"), "string"),
    **dict.fromkeys(("int", "int32", "int64", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "number"),
    **dict.fromkeys(("list", "tuple", "set"), "array"),
    **dict.fromkeys(("dict", "map", "record"), "object"),
    "bool": "boolean",
}
_KEYWORDS_ELSEWHERE = {
    **dict.fromkeys(("choices", "options", "values", "allowed"), "enum"),
    **dict.fromkeys(("desc", "doc", "help"), "description"),
    **dict.fromkeys(("fields", "props"), "properties"),
    "regex": "pattern",
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "unique": "uniqueItems",
    "ref": "$ref",
}
_BOUNDS = {"string": "Length", "array": "Items", "object": "Properties"}  # After `min` or `max`.
_LIST_REQUIRED = "list its name in the object's `required`, beside `properties`"


def warn_of_unknown_keywords(schema: dict[str, Any], place: Place, findings: Findings) -> None:
    """A validator ignores them, so a slip makes a schema that admits other values than its author thinks."""
    unknown = ((path, part, key) for path, part in parts_with_paths(schema) for key in part if _is_ignored(key))
    for path, part, key in islice(unknown, _KEYWORDS_REPORTED):
        findings.warn(place.at(*path, key), f"JSON Schema has no such keyword, so it is ignored. {_instead(key, part)}")


def mend(schema: dict[str, Any], path: Sequence[str | int]) -> str | None:
    """How to correct the value at `path`, which makes `schema` invalid. None if it is no usual slip."""
    try:
        value, where = reduce(operator.getitem, path, cast(Any, schema)), dotted(path)
    except (LookupError, TypeError):  # The validator gives a name that is all digits as a number.
        return None
    if holds_schema(path):
        name = type_meant(value)
        return f"Write {where} as a schema: {{type: {_in_yaml(name)}}}." if name else None
    match path[-1], value:
        case "type", _:
            names = [type_meant(each) for each in (value if isinstance(value, list) else [value])]
            if names and all(names):
                return f"Set {where} to exactly {_in_yaml(names if isinstance(value, list) else names[0])}."
            return f"Set {where} to object, array, string, integer, number, boolean or 'null'."
        case "required", bool():
            fields = [str(path[-2])] if len(path) > 2 and path[-3] == "properties" else ["NAME"]
            fix = f"{_LIST_REQUIRED}: `required: {_in_yaml(fields)}`"
            return f"Remove {where}. " + (f"To require a field, {fix}." if value else "A field is optional by default.")
        case "required" | "enum", str():
            return f"Write {where} as a list, in [ and ]."
        case "exclusiveMinimum" | "exclusiveMaximum" as key, bool():
            plain = str(key).removeprefix("exclusive").lower()
            return f"Set {where} to the bound itself, in place of `{plain}`." if value else f"Remove {where}."
        case "properties", list():
            return f"Write {where} as a mapping of names to schemas, as in {{topic: {{type: string}}}}."
    return None


def type_meant(value: object) -> str | None:
    """The JSON Schema type that a word stands for. YAML reads a bare `null` as no value."""
    if not isinstance(value, str):
        return "null" if value is None else None
    return _TYPES_ELSEWHERE.get(value.lower()) or closest(value, TYPES)


def _is_ignored(key: str) -> bool:
    return key == "x-nullable" or not (key in KEYWORDS or key.startswith(("$", "x-")))


def _instead(key: str, schema: dict[str, Any]) -> str:
    value = schema[key]
    if key in ("nullable", "x-nullable") and isinstance(value, bool | str):
        return _to_allow_null(schema) if value else "Remove it."
    if key == "optional" and isinstance(value, bool):
        return f"A field is optional unless you {_LIST_REQUIRED}."
    if key in ("xml", "externalDocs"):
        return "Remove it."
    meant = closest(key, KEYWORDS)
    if key in ("min", "max"):
        meant = key + _BOUNDS.get(str(schema.get("type")), "imum")
    if meant := _KEYWORDS_ELSEWHERE.get(key, meant):
        may_be_field = isinstance(value, dict) or value in TYPES
        return f"Did you mean {quoted(meant)}?" + (" A field's name goes under `properties`." if may_be_field else "")
    return "A field's name goes under `properties`."


def _to_allow_null(schema: dict[str, Any]) -> str:
    given = schema.get("type")
    types = given if isinstance(given, list) else [given] if given else []
    fixes = [f"write `type: {_in_yaml([*types, 'null'])}`"] if types and "null" not in types else []
    if isinstance(choices := schema.get("enum"), list) and None not in choices:
        fixes.append("add null to `enum`")
    if schema.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const"}:
        fixes = ['write `anyOf: [<this schema>, {type: "null"}]`']
    return f"To allow null, {' and '.join(fixes)}." if fixes else "Remove it, since null is allowed already."


def _in_yaml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_in_yaml, value))}]"
    text = str(value)[: limits.NAME_BYTES]
    return text if text.isidentifier() and text != "null" else json.dumps(text, ensure_ascii=False)
