"""Shorthand for the JSON Schemas that models are given."""

from collections.abc import Iterable, Mapping

from retinue_proto.catalog import Schema

TEXT: Schema = {"type": "string"}


def object_of(required: Mapping[str, Schema], **optional: Schema) -> Schema:
    properties = {**required, **optional}
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def one_of(names: Iterable[str]) -> Schema:
    return {"type": "string", "enum": list(names)}


def list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}
