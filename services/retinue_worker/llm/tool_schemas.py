"""A tool's parameters as hosted providers take them: one object, with no choice of schemas at the root."""

from typing import Any

import msgspec

from retinue_proto.catalog import Schema

_COMBINING = frozenset({"anyOf", "oneOf", "allOf", "$ref"})
_DEPTH = 4  # References may run in a circle.


def with_plain_root(schema: Schema) -> Schema:
    """It allows all that the schema does, and the description has the rest. The call is checked by the real one."""
    if _COMBINING.isdisjoint(schema):
        return schema
    properties, required = _merged(schema, schema, _DEPTH)
    rule = msgspec.json.encode({key: schema[key] for key in sorted(_COMBINING & schema.keys())}).decode()
    description = f"{schema.get('description', '')}\nThe arguments must also fit this JSON Schema: {rule}".lstrip()
    kept = {key: value for key, value in schema.items() if key not in _COMBINING and not key.endswith("alProperties")}
    return kept | {"type": "object", "description": description, "properties": properties, "required": required}


def _merged(node: Any, root: Schema, depth: int) -> tuple[dict[str, Any], list[str]]:
    """Every property that the node may have, and those that it always requires."""
    if not isinstance(node, dict) or not depth:
        return {}, []
    properties, required = dict(node.get("properties") or {}), list(node.get("required") or ())
    for part in (*node.get("allOf", ()), _target(node.get("$ref"), root)):
        more, needed = _merged(part, root, depth - 1)
        properties, required = more | properties, required + needed
    for keyword in ("anyOf", "oneOf"):
        options = [_merged(option, root, depth - 1) for option in node.get(keyword, ())]
        for name in dict.fromkeys(name for more, _ in options for name in more if name not in properties):
            forms = list({msgspec.json.encode(more[name]): more[name] for more, _ in options if name in more}.values())
            properties[name] = forms[0] if len(forms) == 1 else {"anyOf": forms}
        required += [name for _, needed in options[:1] for name in needed if all(name in n for _, n in options)]
    return properties, list(dict.fromkeys(required))


def _target(reference: object, root: Any) -> Any:
    if not isinstance(reference, str) or not reference.startswith("#/"):
        return None
    for key in reference[2:].split("/"):
        root = root.get(key) if isinstance(root, dict) else None
    return root
