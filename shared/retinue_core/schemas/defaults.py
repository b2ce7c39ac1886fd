"""Fill in the defaults that a JSON Schema gives, which a validator only takes for notes."""

from typing import Any


def with_defaults(schema: Any, value: Any) -> Any:
    """`value` with each absent field's `default`. An absent object is made if its defaults are all that it needs."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [with_defaults(schema.get("items"), item) for item in value]
    if not isinstance(value, dict):
        return value
    filled = dict(value)
    for name, field in schema.get("properties", {}).items():
        if name in value or (isinstance(field, dict) and "default" in field):
            filled[name] = with_defaults(field, value[name] if name in value else field["default"])
        elif (inner := with_defaults(field, {})) and not field.get("required"):
            filled[name] = inner
    return filled
