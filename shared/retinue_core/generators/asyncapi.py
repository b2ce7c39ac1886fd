"""The AsyncAPI 3.0 document of the public subjects. Its operations are Retinue's: what it receives, a client sends."""

from importlib.metadata import version
from typing import Any, get_args

import msgspec

from retinue_core.generators.brief_schema import brief_schema
from retinue_core.parsing.hints import JsonSchema
from retinue_proto import (
    api,
    base,
    finding,
    graph,
    limits,
    lines,
    logs,
    overview,
    reports,
    schedules,
    streams,
    subjects,
    threads,
    verbs,
)
from retinue_proto.subjects import DEFAULT_NAMESPACE, PART_HEADER, SESSION_HEADER, TOKEN_RULE, WATCH_INBOX, Names

_NAMES = Names("{namespace}")
_WATCHED = (graph.WireFrame, graph.WatchHeartbeat, graph.WatchEnd)
_SENT = (api.ErrorReply, api.Result, api.Notice, streams.StreamEvent, *_WATCHED)

_PARAMETERS = {
    "namespace": {"description": "The prefix of every subject of one system.", "default": DEFAULT_NAMESPACE},
    "agent": {"description": "An agent's name."},
    "name": {"description": "A mission's name in its project, which is the stem of its file."},
    "session": {"description": "A session's id."},
    "kind": {"description": "What the person is asked for.", "enum": [*get_args(base.RequestKind)]},
}
_HEADERS = {
    SESSION_HEADER: {
        "description": f"The session's id: {TOKEN_RULE}. Without it, the id is `s` and the acknowledgement's `seq`.",
        "type": "string",
    },
    subjects.CONTEXT_HEADER: {
        "description": f"A JSON object of up to {limits.CONTEXT_BYTES} bytes, for tools and agents' code.",
        "type": "string",
    },
    subjects.LABELS_HEADER: {
        "description": f"A JSON object of up to {limits.LABELS} texts, by which `sessions.list` filters.",
        "type": "string",
    },
    subjects.PRIORITY_HEADER: {
        "description": "The session's share of the workers. Without it, `normal`.",
        "enum": [*get_args(base.Priority)],
    },
    subjects.THREAD_HEADER: {"description": f"The thread of which this is a turn: {TOKEN_RULE}.", "type": "string"},
    subjects.WHEN_BUSY_HEADER: {
        "description": "What to do while a turn of the thread is live. Without it, `queue`.",
        "enum": [*get_args(lines.WhenBusy)],
    },
    "traceparent": {"description": "W3C Trace Context. The root task's span becomes its child.", "type": "string"},
    PART_HEADER: {
        "description": "On each part of a body that is too large for one message, as in 2/3. Join them in order.",
        "type": "string",
        "pattern": "^[0-9]+/[0-9]+$",
    },
}
_STORED = {
    "description": "JetStream's own reply. With `seq` the request is stored, and with `error` it is not.",
    "type": "object",
    "properties": {"stream": {"type": "string"}, "seq": {"type": "integer"}, "error": {"type": "object"}},
}
_COMPILED_FIELDS = {
    "name": {"type": "string"},
    "goalTemplate": {"type": "string"},
    "planner": {"type": "object"},
    "order": {"type": "array", "items": {"type": "string"}},
    "nodes": {"description": "Each GraphNode, by id.", "type": "object", "additionalProperties": {"type": "object"}},
    "inputSchema": {"type": "object"},
    "returnsSchema": {"type": "object"},
    "warnings": {"type": "array", "items": {"type": "string"}},
}


def asyncapi() -> JsonSchema:
    document = _Document()
    _add_requests(document)
    _add_broadcasts(document)
    _add_verbs(document)
    _add_watches(document)
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Retinue",
            "version": version("retinue"),
            "description": "The public subjects of a Retinue system. Any NATS client can use them.",
            "license": {"name": "Apache-2.0"},
        },
        "defaultContentType": "application/json",
        "servers": {
            "broker": {
                "host": "{address}",
                "protocol": "nats",
                "variables": {"address": {"description": "`retinue up` prints it.", "default": "127.0.0.1:4222"}},
            }
        },
        "channels": document.channels,
        "operations": document.operations,
        "components": {"schemas": message_schemas(), "messages": document.messages, "parameters": _PARAMETERS},
    }


class _Document:
    def __init__(self) -> None:
        self.channels: JsonSchema = {}
        self.operations: JsonSchema = {}
        self.messages: JsonSchema = {}

    def message(self, name: str, *headers: str, **fields: Any) -> str:
        """Its payload is the schema of the same name, unless `fields` has one."""
        self.messages[name] = {"name": name, "payload": _component("schemas", name), **fields}
        if headers:
            self.messages[name]["headers"] = {"type": "object", "properties": {key: _HEADERS[key] for key in headers}}
        return name

    def sent(self, shape: Any) -> str:
        return self.message("CompiledMission" if shape == verbs.MISSION_COMPILE.reply else shape.__name__, PART_HEADER)

    def channel(self, id: str, address: str | None, messages: list[str], **fields: Any) -> JsonSchema:
        """Gives the references by which an operation, or its reply, uses the channel."""
        self.channels[id] = {
            "address": address,
            **fields,
            "messages": {name: _component("messages", name) for name in messages},
        }
        if address:
            used = (name for name in _PARAMETERS if f"{{{name}}}" in address)
            self.channels[id]["parameters"] = {name: _component("parameters", name) for name in used}
        return {
            "channel": {"$ref": f"#/channels/{id}"},
            "messages": [{"$ref": f"#/channels/{id}/messages/{name}"} for name in messages],
        }

    def operation(self, id: str, action: str, summary: str, on: JsonSchema, replies: list[str] | None = None) -> None:
        self.operations[id] = {"action": action, "summary": summary, **on}
        if replies:
            description = "The reply subject of the message that this answers."
            self.operations[id]["reply"] = self.channel(f"{id}.reply", None, replies, description=description)


def _add_requests(document: _Document) -> None:
    headers = SESSION_HEADER, subjects.CONTEXT_HEADER, subjects.LABELS_HEADER, subjects.PRIORITY_HEADER, "traceparent"
    stored = [document.message("Stored")]
    of_threads = subjects.THREAD_HEADER, subjects.WHEN_BUSY_HEADER
    brief = document.message("Brief", *headers, *of_threads, description="Plain text is taken as the task.")
    on = document.channel("delegate", _NAMES.delegate("{agent}"), [brief])
    document.operation("delegate", "receive", "A brief, which JetStream keeps while services are down.", on, stored)
    payload = {"description": "It must fit the mission's `inputSchema`. Send {} for none."}
    on = document.channel(
        "mission", _NAMES.mission("{name}"), [document.message("MissionInput", *headers, payload=payload)]
    )
    document.operation("mission", "receive", "A mission's input, which JetStream keeps likewise.", on, stored)


def _add_broadcasts(document: _Document) -> None:
    live = "Live only, and may repeat after a failover. The API has the stored answer."
    for id, address, shape, summary in (
        ("graph", _NAMES.graph("{session}"), graph.WireFrame, "A frame for each commit that changed a node."),
        ("result", _NAMES.result("{session}"), api.Result, "How a request ended."),
        ("text", _NAMES.text("{session}"), streams.StreamEvent, "A model's text, and calls, as they happen."),
        ("inbox", _NAMES.inbox("{kind}"), api.Notice, "A request to a person was opened, escalated or closed."),
    ):
        document.operation(id, "send", summary, document.channel(id, address, [document.sent(shape)], description=live))


def _add_verbs(document: _Document) -> None:
    for verb in verbs.PUBLIC:
        name, headers = verb.name, ("traceparent",) if verb.traced else ()
        request = document.message(f"{name}.request", *headers, payload=_component("schemas", verb.request.__name__))
        on = document.channel(f"api.{name}", _NAMES.api(name), [request])
        replies = [document.sent(verb.reply), document.sent(api.ErrorReply)]
        document.operation(f"api.{name}", "receive", verb.summary, on, replies)


def _add_watches(document: _Document) -> None:
    description = f"The `inbox` that was given to `graph.watch`. It matches `{WATCH_INBOX.pattern}`."
    on = document.channel("watch", None, [document.sent(shape) for shape in _WATCHED], description=description)
    acknowledgement = document.message(
        api.Acknowledgement.__name__,
        description="Reply to each frame and heartbeat. An empty body acknowledges that message and those before it. "
        f"A watcher that is silent for {limits.WATCH_SILENCE:g} s is dropped.",
    )
    document.operation("watch", "send", "Frames with no gap, heartbeats, and then the end.", on, [acknowledgement])


def message_schemas() -> JsonSchema:
    shapes = [*(shape for verb in verbs.PUBLIC for shape in (verb.request, verb.reply)), *_SENT, api.Acknowledgement]
    _, schemas = msgspec.json.schema_components(shapes, ref_template="#/components/schemas/{name}")
    modules = base, api, finding, graph, logs, overview, reports, schedules, streams, threads
    classes = {name: member for module in modules for name, member in vars(module).items()}
    for name, schema in schemas.items():
        if not classes[name].__struct_config__.omit_defaults:
            schema["required"] = [*schema["properties"]]  # A field with a default is written all the same.
    # AsyncAPI has a `discriminator` too, but of another form. Each state's `status` tells them apart without it.
    del schemas["Node"]["properties"]["state"]["discriminator"]
    schemas["DelegateRequest"]["properties"]["input"] = _component("schemas", "Brief")
    return schemas | {
        "Brief": {key: value for key, value in brief_schema().items() if key != "$schema"},
        "Stored": _STORED,
        "CompiledMission": {"type": "object", "properties": _COMPILED_FIELDS, "required": [*_COMPILED_FIELDS]},
    }


def _component(kind: str, name: str) -> JsonSchema:
    return {"$ref": f"#/components/{kind}/{name}"}
