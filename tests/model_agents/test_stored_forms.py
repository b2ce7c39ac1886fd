"""What the built-in kinds store. A default is not stored, so these names and defaults are all part of the format."""

import pkgutil

import msgspec
import pytest

from retinue_proto import codec
from retinue_proto.catalog import Agent
from retinue_proto.missions import GuardrailPolicy
from retinue_worker.model_loop.guard import GuardedAgent
from retinue_worker.models.conversation import Reply, ToolCall, ToolResult, UserMessage

REQUIRED = ...
FORMS = {
    "models.conversation.UserMessage": {"parts": REQUIRED},
    "models.conversation.Reply": {"text": "", "tool_calls": (), "pieces": (), "origin": ""},
    "models.conversation.ToolCall": {"id": REQUIRED, "name": REQUIRED, "arguments": REQUIRED},
    "models.conversation.Piece": {
        "kind": REQUIRED,
        "thinking": "",
        "characters": 0,
        "id": None,
        "signature": None,
        "details": None,
    },
    "models.conversation.ToolResult": {"call_id": REQUIRED, "name": REQUIRED, "content": REQUIRED, "is_error": False},
    "kinds.model_agent.Checkpoint": {
        **dict.fromkeys(
            ["first_call", "failures", "repairs", "repeated_handoffs", "counted_tokens", "counted_turns"], 0
        ),
        "warnings": [],
    },
    "model_loop.requests.Failures": {"failures": 0},
    "kinds.guardrail.Check": {"guardrail": REQUIRED, "on_violation": REQUIRED},
    "missions.stages.Checkpoint": {"moves": 0, "calls": 0},
    "missions.stages.Move": {"ended": (), "started": {}},
    "missions.stages.Stage": {"purpose": "node", "node": "", "part": "work", "attempt": 1},
    "agents_sdk.steps.Record": {"result": None, "context": {}, "retry_in": None},
    "agents_sdk.items.Response": {"input_tokens": REQUIRED, "output_tokens": REQUIRED, "output": [], "reply": None},
    "agents_sdk.callbacks.Verdict": {"action": REQUIRED, "info": None, "message": ""},
    "agents_sdk.tool_task.Caller": {"call_id": REQUIRED, "started_on": REQUIRED, "brief": b"null", "context": {}},
}


@pytest.mark.xdist_group("agents_sdk")  # Where the SDK is imported anyway.
@pytest.mark.parametrize("form", FORMS)
def test_names_and_defaults_are_fixed(form):
    def default(field):
        if field.required:
            return REQUIRED
        return field.default_factory() if field.default is msgspec.NODEFAULT else field.default

    fields = msgspec.structs.fields(pkgutil.resolve_name(f"retinue_worker.{form}"))
    assert {field.encode_name: default(field) for field in fields} == FORMS[form]


def test_the_stored_form_of_turns_is_fixed():
    turns = [
        UserMessage(("Hello",)),
        Reply("", (ToolCall("c1", "weather", "{}"),)),
        ToolResult("c1", "weather", "Rain"),
    ]
    assert msgspec.json.decode(msgspec.json.encode(turns)) == [
        {"type": "user", "parts": ["Hello"]},
        {"type": "reply", "tool_calls": [{"id": "c1", "name": "weather", "arguments": "{}"}]},
        {"type": "result", "call_id": "c1", "name": "weather", "content": "Rain"},
    ]


def test_a_guarded_agent_and_a_plain_one_read_as_each_other():
    plain, guarded = Agent("a", "model"), GuardedAgent("a", "model", guardrails=GuardrailPolicy(input=("pii",)))
    assert codec.unpack(codec.pack(guarded), Agent) == plain
    assert codec.unpack(codec.pack(plain), GuardedAgent) == GuardedAgent("a", "model")
