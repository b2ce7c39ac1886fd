"""The short form of a mission's `input` and `returns`: fields by name, like `topic: {type: string, required: true}`."""

from typing import Any

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.formats.values import encode
from retinue_core.parsing.fields import truth
from retinue_core.schemas.slips import TYPES, type_meant, warn_of_unknown_keywords
from retinue_core.schemas.validation import schema_defect, schema_problems
from retinue_core.schemas.walks import HOLDERS, KEYWORDS
from retinue_proto import limits

_OF_ANY_VALUE = {"default", "const", "example"}
# Keywords that hold schemas, and are no likely names of fields.
_ONLY_KEYWORDS = {*HOLDERS} - {"items", "properties", "definitions", "dependencies", "contains"}


def lists_fields(data: dict[str, Any]) -> bool:
    """Whether it is the short form, and not a JSON Schema. A field may have a keyword's name, so the values decide."""
    if any(_only_in_schema(key, value) for key, value in data.items()):
        return False
    return _names_a_field(data) or (
        bool(data) and all(key not in KEYWORDS or _may_be_field(key, value) for key, value in data.items())
    )


def _only_in_schema(key: str, value: object) -> bool:
    if key == "properties" and isinstance(value, dict):
        return all(isinstance(each, dict if name == "required" else dict | bool) for name, each in value.items())
    if key == "type":
        return value in ("object", "array")
    return key.startswith("$") or (key in ("required", "allOf", "anyOf", "oneOf") and isinstance(value, list))


def _names_a_field(data: dict[str, Any]) -> bool:
    """Whether it has an entry that no JSON Schema would."""
    return any(
        key not in {*HOLDERS, *_OF_ANY_VALUE} if isinstance(value, dict) else key not in KEYWORDS and value in TYPES
        for key, value in data.items()
        if not key.startswith("x-")
    )


def _may_be_field(key: str, value: object) -> bool:
    return key not in _ONLY_KEYWORDS and (isinstance(value, dict) or (key != "type" and value in TYPES))


def object_schema(fields: dict[str, Any], place: Place, findings: Findings) -> dict[str, Any]:
    """A field with a mistake admits anything, once the mistake is in `findings`."""
    properties, required = {}, []
    for name, field in fields.items():
        if len(findings.mistakes) < limits.MISSION_MISTAKES:
            properties[name], is_required = _field(field, place.at(name), findings)
            required += [name] if is_required and "default" not in properties[name] else []
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _field(field: object, place: Place, findings: Findings) -> tuple[dict[str, Any], bool]:
    """Its schema, and whether it is required."""
    if field in TYPES:
        return {"type": field}, False
    if not isinstance(field, dict):
        meant = "array, items: string" if isinstance(field, list) else (field and type_meant(field)) or "string"
        findings.refuse(place, f"A field is a type's name or a mapping, as in {{type: {meant}, required: true}}.")
        return {}, False
    schema = {key: value for key, value in field.items() if value is not None or key == "const"}
    is_required = truth(schema.get("required"))
    if is_required is not None:
        del schema["required"]
    elif not isinstance(schema.get("required", []), list | dict):
        findings.refuse(place.at("required"), "Write true or false here.")
        return {}, False
    # Here, unlike at the top, `type: string` is always the keyword, and `default` or `items` most likely is.
    is_typed = isinstance(schema.get("type"), str | list)
    if not is_typed and lists_fields(schema) and (_names_a_field(schema) or schema.keys().isdisjoint(_OF_ANY_VALUE)):
        return object_schema(schema, place, findings), bool(is_required)
    return _with_keywords(schema, place, findings), bool(is_required)


def _with_keywords(schema: dict[str, Any], place: Place, findings: Findings) -> dict[str, Any]:
    nested = {key: schema.pop(key) for key in ("properties", "items") if isinstance(schema.get(key), dict | str)}
    if defect := schema_defect(schema):
        findings.refuse(place, defect)
        return {}
    warn_of_unknown_keywords(schema, place, findings)
    if "items" in nested:
        schema["items"], _ = _field(nested["items"], place.at("items"), findings)
    if isinstance(fields := nested.get("properties"), dict):
        inner = object_schema(fields, place.at("properties"), findings)
        required = list(dict.fromkeys((*schema.get("required", ()), *inner.get("required", ()))))
        schema = inner | schema | ({"required": required} if required else {})
    elif fields is not None:
        findings.refuse(place.at("properties"), "Write the fields here by name, as in {topic: string}.")
    # A `$ref` leads nowhere outside the whole schema.
    if "default" in schema and b'"$ref"' not in encode(schema) and schema_problems(schema, schema["default"]):
        fix = "Write a value of its `type`, within any `enum` or bounds. Put text in quotes, and nothing else."
        findings.refuse(place.at("default"), f"The default does not fit its field. {fix}")
    return schema
