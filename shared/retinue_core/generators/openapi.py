"""The OpenAPI 3.1 document of the console's HTTP API."""

import json
from importlib.metadata import version
from typing import Any

from retinue_core.generators.asyncapi import message_schemas
from retinue_core.parsing.hints import JsonSchema
from retinue_proto import verbs
from retinue_proto.subjects import IDEMPOTENCY_HEADER

_SCHEMAS = "#/components/schemas/"
_JSON, _BYTES = "application/json", "application/octet-stream"
_SESSION = {"name": "session", "in": "query", "required": True, "schema": {"type": "string"}}
_EVENT = {"type": "object", "properties": {"event": {"type": "string"}, "data": {"type": "string"}}}
_STREAMS = {
    "graph.watch": "The graph, and then each frame: the events `graph`, `frame`, and `end` or `error`.",
    "session.stream": "What a session says: each StreamEvent, named by its `type`, up to `result` or `error`.",
}


def openapi() -> JsonSchema:
    schemas = message_schemas()
    paths = {f"/api/{verb.name}": _path(verb, schemas) for verb in verbs.PUBLIC if verb.http}
    for name, summary in _STREAMS.items():
        events = {"text/event-stream": {"schema": _EVENT}}
        paths[f"/api/{name}"] = {"get": _operation(name, summary, events) | {"parameters": [_SESSION]}}
    upload = paths["/api/files.put"]["post"]
    upload["parameters"] = [_parameter(name, {"type": "string"}, False) for name in ("name", "media_type")]
    upload["description"] = "With `name` in the query, the body is the file itself."
    upload["requestBody"]["content"][_BYTES] = {}
    paths["/api/files.get"]["get"]["responses"]["200"]["content"][_BYTES] = {}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Retinue", "version": version("retinue"), "license": {"name": "Apache-2.0"}},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": _used(schemas, [paths, _reference("StreamEvent")]),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "description": "`retinue token PERSON`"}},
        },
    }


def _path(verb: verbs.Verb[Any, Any], schemas: JsonSchema) -> JsonSchema:
    reply = "CompiledMission" if verb is verbs.MISSION_COMPILE else verb.reply.__name__
    operation = _operation(verb.name, verb.summary, {_JSON: {"schema": _reference(reply)}})
    request = schemas[verb.request.__name__]
    request["properties"].pop("token", None)  # It goes in the header.
    required = request["required"] = [name for name in request["required"] if name != "token"]
    if verb.http == "GET":
        fields = request["properties"].items()
        return {"get": operation | {"parameters": [_parameter(name, each, name in required) for name, each in fields]}}
    operation["requestBody"] = {"required": True, "content": {_JSON: {"schema": _reference(verb.request.__name__)}}}
    if verb.repeat_field:
        description = f"Requests with the same key take effect once. Give this or `{verb.repeat_field}`."
        header = {"name": IDEMPOTENCY_HEADER, "in": "header", "description": description, "schema": {"type": "string"}}
        operation["parameters"] = [header]
    return {"post": operation}


def _operation(name: str, summary: str, content: JsonSchema) -> JsonSchema:
    refusal = {"description": "A refusal.", "content": {_JSON: {"schema": _reference("ErrorReply")}}}
    responses = {"200": {"description": "The reply.", "content": content}, "default": refusal}
    return {"operationId": name.replace(".", "_"), "summary": summary, "responses": responses}


def _parameter(name: str, schema: JsonSchema, is_required: bool) -> JsonSchema:
    """A query has no null: the field is left out."""
    choices = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    schema, parameter = choices[0], {"name": name, "in": "query", "required": is_required}
    if schema.get("type") == "object":
        return parameter | {"content": {_JSON: {"schema": schema}}}
    return parameter | {"schema": schema} | ({"explode": False} if schema.get("type") == "array" else {})


def _used(schemas: JsonSchema, users: list[Any]) -> JsonSchema:
    used: JsonSchema = {}
    for user in users:
        text = json.dumps(user)
        found = {name: each for name, each in schemas.items() if name not in used and f'"{_SCHEMAS}{name}"' in text}
        used |= found
        users += found.values()
    return dict(sorted(used.items()))


def _reference(name: str) -> JsonSchema:
    return {"$ref": _SCHEMAS + name}
