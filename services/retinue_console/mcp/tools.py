"""The tools on offer: their names and schemas."""

import copy
import hashlib
import re

from mcp_types import Tool, ToolAnnotations

from retinue_console.conversations import Offer
from retinue_core.schemas.builders import TEXT, list_of, object_of
from retinue_core.schemas.walks import parts_with_paths
from retinue_proto import limits
from retinue_proto.catalog import Schema
from retinue_proto.finding import AgentSummary

STATUS, ANSWER, ABORT = "retinue_status", "retinue_answer", "retinue_abort"
WHOLE_INPUT = "input"  # The one argument of a mission whose input is not a plain object.

# Narrower than MCP's rule, because a client hands the name on to its model's provider.
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_DERIVED = re.compile(r"_[0-9a-f]{8}\Z")
_SESSION = {"session": {**TEXT, "description": "The session's id, from the call that started the work."}}
_WAIT = {"type": "number", "minimum": 0, "maximum": limits.MCP_LONGEST_WAIT, "description": "Seconds to wait at most."}
_THREAD = {**TEXT, "description": "A name of your choice. Calls with the same name continue one conversation."}
_QUESTION = {
    "question": {"type": "integer", "description": "The question's id."},
    "answer": {"description": "The user's answer, usually text. null declines to answer."},
}
_OUTCOME = {
    "session": TEXT,
    "status": {**TEXT, "description": "`live` until the work has ended, and `completed` if it has a result."},
    "error": object_of({"code": TEXT, "message": TEXT}),
    "questions": list_of(object_of({"id": {"type": "integer"}, "text": TEXT})),
    "waits_for_person": {"type": "boolean"},
}

OWN_TOOLS = {
    tool.name: tool
    for tool in (
        Tool(
            name=STATUS,
            description="Wait a while for work that is going on, and get its result, its questions or its status.",
            input_schema=object_of(_SESSION, wait=_WAIT),
            annotations=ToolAnnotations(read_only_hint=True),
        ),
        Tool(
            name=ANSWER,
            description=f"Answer a question that the work has asked its user. Then it waits as {STATUS} does.",
            input_schema=object_of(_SESSION | _QUESTION, wait=_WAIT),
        ),
        Tool(
            name=ABORT,
            description="Stop work that is still going on, for good.",
            input_schema=object_of(_SESSION, wait=_WAIT),
            annotations=ToolAnnotations(destructive_hint=True, idempotent_hint=True),
        ),
    )
}


def by_tool_name(offers: list[Offer]) -> dict[str, Offer]:
    """A name that cannot be a tool's gets a digest of itself, so it stays the same whatever else is deployed."""
    named: dict[str, Offer] = {}
    for offer in offers:
        name = offer.name
        if not _NAME.fullmatch(name) or _DERIVED.search(name) or name in OWN_TOOLS or name in named:
            stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name).lstrip("0123456789_-")[:40] or _kind(offer)
            name = f"{stem}_{hashlib.sha256(f'{_kind(offer)} {name}'.encode()).hexdigest()[:8]}"
        named[name] = offer
    return named


def tool_of(name: str, offer: Offer) -> Tool:
    if isinstance(offer, AgentSummary):
        takes, gives = _brief_with_thread(offer.input_schema), offer.output_schema
    else:
        takes, gives = _mission_arguments(offer.input_schema), offer.returns_schema
    return Tool(
        name=name,
        title=offer.name,
        description=offer.description or f"Run the {_kind(offer)} {offer.name}.",
        input_schema=takes,
        output_schema=_holding("result", gives, _OUTCOME) if gives else None,
    )


def takes_fields(schema: Schema) -> bool:
    """Whether a mission's input can be the arguments themselves. Providers refuse a choice at the top of those."""
    return schema.get("type", "object") == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "$ref"}


def _kind(offer: Offer) -> str:
    return "agent" if isinstance(offer, AgentSummary) else "mission"


def _brief_with_thread(schema: Schema) -> Schema:
    """A brief and its fields each have a full form, which comes first, and short ones that a model does not need."""
    brief = schema["anyOf"][0]
    fields = {name: dict(field) for name, field in brief["properties"].items()}
    for field in fields.values():
        field |= field.pop("anyOf", [{}])[0]
    return {**brief, "properties": fields | {"thread": _THREAD}}


def _mission_arguments(schema: Schema) -> Schema:
    if not takes_fields(schema):
        return _holding(WHOLE_INPUT, schema, {}) | {"required": [WHOLE_INPUT], "additionalProperties": False}
    # Some clients refuse the whole list of tools if a field's schema is `true` or `false`.
    fields = schema.get("properties", {}).items()
    spelled = {name: field if isinstance(field, dict) else {} if field else {"not": {}} for name, field in fields}
    return {**schema, "type": "object", "properties": spelled}


def _holding(field: str, schema: Schema, others: dict[str, Schema]) -> Schema:
    """An object with `schema` as one field. Its references still lead to its own parts."""
    schema = copy.deepcopy(schema)
    dialect = {"$schema": schema.pop("$schema")} if "$schema" in schema else {}
    parts = list(parts_with_paths(schema))
    with_own_base = [path for path, part in parts if "$id" in part]
    for path, part in parts:
        target = part.get("$ref", "")
        if (target == "#" or target.startswith("#/")) and not any(path[: len(base)] == base for base in with_own_base):
            part["$ref"] = f"#/properties/{field}{target[1:]}"
    return {**dialect, "type": "object", "properties": others | {field: schema}}
