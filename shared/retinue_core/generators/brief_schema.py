"""The JSON Schema of a brief. DelegationInput takes more spellings than its annotations say, so they are added here."""

import msgspec

from retinue_core.generators.editor_schemas import DRAFT
from retinue_core.parsing.hints import JsonSchema
from retinue_proto import limits
from retinue_proto.briefs import DelegationInput, SourceRef
from retinue_proto.files import FILE_ID

_TEXT = {"type": "string", "pattern": r"\S"}


def brief_schema() -> JsonSchema:
    citation = _object(SourceRef, {"source_id": _TEXT, "revision": _TEXT})
    file = {
        "type": "object",
        "properties": {
            "name": _TEXT,
            "media_type": _TEXT,
            "data": {"type": "string", "contentEncoding": "base64"},
            "file_id": {"type": "string", "pattern": f"^{FILE_ID.pattern}$"},
            "size": {"type": "integer"},
        },
        "oneOf": [{"required": ["data"]}, {"required": ["file_id"]}],
        "additionalProperties": False,
    }
    fields = {
        "task": {"description": "What the agent is to do.", **_TEXT},
        "constraints": {"description": "What it must keep to.", **_entries({"type": "string"})},
        "evidence": {"description": "The sources that it is given to read, each cited once.", **_entries(citation)},
        "deliverable": {"description": "What it is to hand back.", "type": ["string", "null"]},
        "stop_conditions": {"description": "When it is to stop.", **_entries({"type": "string"})},
        "data": {"description": "Structured input: any JSON."},
        "files": {"description": "Each with its bytes in `data`, or the id from `files.put`.", **_entries(file)},
    }
    return {
        "$schema": DRAFT,
        "title": "Retinue brief",
        "description": f"A DelegationInput, or only its task. It must be under {limits.BRIEF_BYTES} bytes.",
        "anyOf": [_object(DelegationInput, fields), _TEXT],
    }


def _object(shape: type[msgspec.Struct], schemas: dict[str, JsonSchema]) -> JsonSchema:
    fields = msgspec.structs.fields(shape)
    return {
        "type": "object",
        "properties": {field.name: schemas[field.name] for field in fields},
        "required": [field.name for field in fields if field.required],
        "additionalProperties": False,
    }


def _entries(entry: JsonSchema) -> JsonSchema:
    return {"anyOf": [{"type": "array", "items": entry, "maxItems": limits.BRIEF_ENTRIES}, entry, {"type": "null"}]}
