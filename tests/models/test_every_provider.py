"""Each provider of pydantic-ai on the wire. Keys are dummies, and every address is this test's own server."""

import base64
import importlib.util
import inspect
import json
import os
import re
import struct
import sys
import zlib
from importlib.metadata import requires

import pytest
from msgspec.structs import replace

from retinue_proto.conversation import ToolOffer, ToolResult, UserMessage
from retinue_proto.files import StoredFile
from retinue_proto.models import Model
from retinue_proto.providers import PACKAGES, PROVIDERS
from retinue_worker.llm.requests import ModelError, Prompt

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

HELLO = UserMessage(("Hello",))
TOOLS = [ToolOffer("look", "Looks.", {"type": "object", "properties": {"at": {"type": "string"}}})]
PNG = b"\x89PNG\r\n\x1a\n and so on"
MODULES = {"bedrock": "boto3", "google": "google.genai", "huggingface": "huggingface_hub", "mistral": "mistralai"}
NAMES = {
    "bedrock": "us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "bedrock-mantle": "openai.gpt-oss-120b",
    "cloudflare": "@cf/meta/llama-4-scout-17b-16e-instruct",
    "google": "gemini-3-flash-preview",
    "snowflake": "claude-haiku-4-5",
    "openrouter": "vendor/some-model",
}
CALL = {"id": "call00001", "type": "function", "function": {"name": "look", "arguments": '{"at": "sky"}'}}
CHAT = {
    "id": "1",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "provider": "p",
    "system_fingerprint": "f",
    "choices": [{"index": 0, "finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [CALL]}}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11},
}
# By API: how its path ends, and a reply that calls `look`.
APIS = {
    "chat": ("/chat/completions", CHAT),
    "groq": ("/chat/completions", CHAT),
    "huggingface": ("/chat/completions", CHAT),
    "mistral": ("/chat/completions", CHAT),
    "anthropic": ("/v1/messages", None),
    "responses": (
        "/responses",
        {
            "id": "r",
            "model": "m",
            "status": "completed",
            "output": [{"type": "function_call", "call_id": "c", **CALL["function"]}],
            "usage": {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11},
        },
    ),
    "google": (
        ":generateContent",
        {
            "candidates": [
                {
                    "finishReason": "STOP",
                    "content": {
                        "role": "model",
                        "parts": [
                            {"functionCall": {"name": "look", "args": {"at": "sky"}}, "thoughtSignature": "c2ln"}
                        ],
                    },
                }
            ],
            "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 1, "totalTokenCount": 11},
        },
    ),
    "interactions": (
        "/interactions",
        {
            "id": "i",
            "status": "requires_action",
            "steps": [{"type": "function_call", "id": "c", "name": "look", "arguments": {"at": "sky"}}],
            "usage": {"total_input_tokens": 10, "total_output_tokens": 1, "total_tokens": 11},
        },
    ),
    "bedrock": (
        "/converse",
        {
            "stopReason": "tool_use",
            "output": {
                "message": {
                    "role": "assistant",
                    "content": [
                        {"reasoningContent": {"reasoningText": {"text": "Hm", "signature": "c2ln"}}},
                        {"toolUse": {"toolUseId": "c", "name": "look", "input": {"at": "sky"}}},
                    ],
                }
            },
            "usage": {"inputTokens": 10, "outputTokens": 1, "totalTokens": 11},
        },
    ),
    "cohere": (
        "/v2/chat",
        {
            "id": "1",
            "finish_reason": "TOOL_CALL",
            "message": {"role": "assistant", "tool_calls": [CALL]},
            "usage": {key: {"input_tokens": 10, "output_tokens": 1} for key in ("billed_units", "tokens")},
        },
    ),
}
OVER_HTTP = [name for name in PROVIDERS if name not in ("xai", "gateway/bedrock")]  # gRPC, and only HTTPS.
whole = pytest.mark.parametrize("wire", ["whole"])


def chat_events():
    deltas = [{"role": "assistant", "content": "Loo"}, {"content": "king"}, {"tool_calls": [CALL | {"index": 0}]}]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    chunk = CHAT | {"object": "chat.completion.chunk", "x_groq": {"usage": CHAT["usage"]}}
    ending = chunk | {"choices": [{"index": 0, "delta": {"content": ""}, "finish_reason": "tool_calls"}]}
    return [*(chunk | {"choices": [each], "usage": None, "x_groq": None} for each in choices), ending, "[DONE]"]


def responses_events():
    body = APIS["responses"][1]
    message = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": "Looking", "annotations": []}]}
    deltas = [{"type": "response.output_text.delta", "delta": text} for text in ("Loo", "king")]
    return [*deltas, {"type": "response.completed", "response": body | {"output": [message, *body["output"]]}}]


def google_events():
    body, parts = APIS["google"][1], [{"text": "Loo"}, {"text": "king"}]
    return [*(body | {"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts), body]


def bedrock_events():
    def block(index, **fields):
        return {"contentBlockIndex": index, **fields}

    return [
        *(("contentBlockDelta", block(0, delta={"text": text})) for text in ("Loo", "king")),
        ("contentBlockStart", block(1, start={"toolUse": {"toolUseId": "c", "name": "look"}})),
        ("contentBlockDelta", block(1, delta={"toolUse": {"input": '{"at": "sky"}'}})),
        ("messageStop", {"stopReason": "tool_use"}),
        ("metadata", {"usage": APIS["bedrock"][1]["usage"]}),
    ]


def aws_frame(kind, fields):
    names = {b":message-type": b"event", b":event-type": kind.encode()}
    headers = b"".join(bytes([len(name)]) + name + struct.pack(">BH", 7, len(v)) + v for name, v in names.items())
    payload = json.dumps(fields).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def cohere_events():
    named = {"name": "look", "arguments": ""}
    texts = [{"message": {"content": {"text": text}}} for text in ("Loo", "king")]
    return [
        {"type": "message-start", "id": "1"},
        *({"type": "content-delta", "index": 0, "delta": text} for text in texts),
        {"type": "tool-call-start", "index": 0, "delta": {"message": {"tool_calls": CALL | {"function": named}}}},
        {"type": "tool-call-delta", "index": 0, "delta": {"message": {"tool_calls": {"function": CALL["function"]}}}},
        {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL", "usage": APIS["cohere"][1]["usage"]}},
    ]


# By API: a stream that says "Looking" and calls `look`.
STREAMS = {
    **dict.fromkeys(("chat", "groq", "mistral"), chat_events),
    "responses": responses_events,
    "google": google_events,
    "bedrock": bedrock_events,
    "cohere": cohere_events,
}


@pytest.fixture
def at(canned, monkeypatch, tmp_path):
    """A model of that provider at the canned server, which answers it with a call."""
    for name in filter(re.compile("AWS_|GOOGLE_|GEMINI_|AZURE_|OPENAI_").match, list(os.environ)):
        monkeypatch.delenv(name)
    dummies = {"THE_KEY": "dummy-key", "THE_TEAM": "dummy-team", "CLOUDFLARE_ACCOUNT_ID": "account"}
    dummies |= {"AWS_ACCESS_KEY_ID": "dummy-key", "AWS_SECRET_ACCESS_KEY": "dummy"}
    no_look_up = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "AWS_REGION": "eu-north-1"}
    no_files = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), str(tmp_path / "none"))
    for name, value in (dummies | no_look_up | no_files).items():
        monkeypatch.setenv(name, value)

    def model_of(name):
        api, extra = PROVIDERS[name]
        if extra and not importlib.util.find_spec("httpx" if api == "interactions" else MODULES.get(extra, extra)):
            pytest.skip(f"needs the extra {extra}")
        if api == "anthropic":
            canned.stream([{"type": "tool_use", "id": "c", "name": "look", "input": {"at": "sky"}}], "tool_use")
        else:
            canned.answer(json.dumps(APIS[api][1]))
        query = "?api-version=2026-01-01" * name.startswith("azure")
        return Model(
            name,
            NAMES.get(name) or NAMES.get(extra, "some-model"),
            f"http://127.0.0.1:{canned.server_port}{query}",
            None if name == "bedrock" else "THE_KEY",  # It sends a bearer token only over HTTPS.
            headers_env=(("X-Team", "THE_TEAM"),) if PROVIDERS[name].takes_headers else (),
        )

    return model_of


@whole
@pytest.mark.parametrize("name", OVER_HTTP)
async def test_a_turn_is_one_request_with_the_key_the_headers_and_the_limit(providers, canned, at, name, monkeypatch):
    model = at(name)
    monkeypatch.setenv("OPENAI_ORG_ID", "for-openai")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: for-openai")
    answer = await providers.ask(model, Prompt("Be brief.", [HELLO], TOOLS), 1234)
    [call], [body] = answer.reply.tool_calls, canned.bodies
    assert (call.name, json.loads(call.arguments), answer.usage.total_tokens) == ("look", {"at": "sky"}, 11)
    assert canned.path.partition("?")[0].endswith(APIS[PROVIDERS[name].api][0])
    assert "dummy-key" in str(canned.headers)
    assert canned.headers["X-Team"] == ("dummy-team" if model.headers_env else None)
    assert re.match("openai(?!-compatible)|azure", name) or "for-openai" not in str(canned.headers)
    assert re.search(r'"max_?(completion_|output_?)?tokens": 1234', json.dumps(body), re.IGNORECASE)
    assert all(text in json.dumps(body) for text in ("Be brief.", "Hello", "Looks."))

    # The last turn of `maxIterations` has no tools on offer.
    await providers.ask(model, Prompt("Be brief.", [HELLO, answer.reply, ToolResult(call.id, "look", "Blue")]), 1234)
    assert "Blue" in json.dumps(canned.bodies[1])


@pytest.mark.parametrize("name", [name for name in OVER_HTTP if PROVIDERS[name].api in STREAMS])
async def test_a_stream_gives_its_text_and_half_of_one_is_no_answer(providers, canned, at, name):
    def send(events):
        if api == "bedrock":
            return canned.answer(b"".join(aws_frame(*event) for event in events))
        return canned.events(*events)

    model, api, prompt = at(name), PROVIDERS[name].api, Prompt("", [HELLO], TOOLS)
    send(STREAMS[api]())
    answer = await providers.ask(model, prompt, 99)
    [call] = answer.reply.tool_calls
    assert (providers.pieces, answer.reply.text, answer.usage.total_tokens) == (["Loo", "king"], "Looking", 11)
    assert (call.name, json.loads(call.arguments)) == ("look", {"at": "sky"})
    assert canned.bodies[0].get("stream") or "stream" in canned.path
    send(STREAMS[api]()[:2])
    with pytest.raises(ModelError, match="incomplete") as caught:
        await providers.ask(model, prompt, 99)
    assert (caught.value.retryable, caught.value.counts_in_full, len(canned.bodies)) == (True, True, 2)


async def test_bedrock_is_asked_for_whole_replies_once_it_has_refused_or_ignored_a_stream(providers, canned, at):
    denied = "User: someone is not authorized to perform: bedrock:InvokeModelWithResponseStream on resource: a model"
    for timeout, is_refused in enumerate([True, False], 60):  # Each model has an endpoint of its own.
        model, reply = replace(at("bedrock"), timeout=timeout), canned.response
        if is_refused:
            canned.answer(json.dumps({"message": denied}), 403)
        with pytest.raises(ModelError) as caught:
            await providers.ask(model, Prompt("", [HELLO], TOOLS), 99)
        canned.response = reply
        assert caught.value.retryable and (await providers.ask(model, Prompt("", [HELLO], TOOLS), 99)).reply.tool_calls


@pytest.mark.parametrize("name", OVER_HTTP)
async def test_a_refusal_is_one_request_and_costs_nothing(providers, canned, at, name):
    model = at(name)
    for sent, (status, code) in enumerate(
        {429: "model_rate_limit", 503: "model_unavailable", 401: "model_auth"}.items()
    ):
        error = {"message": "Not now, dummy-key", "code": status}
        canned.answer(json.dumps({"error": error, "message": error["message"]}), status, {"Retry-After": "1"})
        with pytest.raises(ModelError, match=r"Not now, \[\w*KEY\w*\]") as caught:
            await providers.ask(model, Prompt("", [HELLO]), 99)
        assert (caught.value.code, caught.value.counts_in_full, len(canned.bodies)) == (code, False, sent + 1)
        assert caught.value.retry_after == (None if status == 401 else 1)


@pytest.mark.parametrize(("name", "wire"), [("google", "streamed"), ("google", "whole"), ("bedrock", "whole")])
async def test_a_signature_and_a_tools_image_reach_the_next_request(providers, canned, at, name):
    async def read(_):
        return PNG

    model, prompt = at(name), Prompt("", [HELLO], TOOLS)
    reply = (await providers.ask(model, prompt, 99)).reply
    result = ToolResult(reply.tool_calls[0].id, "look", "See", files=(StoredFile("sky.png", "image/png", "ab", 9),))
    await providers.ask(model, replace(prompt, turns=[HELLO, reply, result]), 99, read)
    sent = json.dumps(canned.bodies[1])
    assert '"c2ln"' in sent and base64.b64encode(PNG).decode() in sent


@whole
async def test_bedrock_signs_with_the_credentials_of_aws_and_knows_its_prices(providers, canned, at):
    model = at("bedrock")
    assert (await providers.ask(model, Prompt("", [HELLO], TOOLS), 99)).usage.cost_usd > 0
    assert re.search(r"Credential=dummy-key/\d+/eu-north-1/bedrock/", canned.headers["Authorization"])
    assert (await providers.endpoint(model)).context_window >= 200_000


async def test_a_provider_finds_its_usual_key_or_names_it(providers, canned, at, monkeypatch):
    model = replace(at("deepseek"), api_key_env=None)
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    with pytest.raises(ModelError, match=r"model_auth.*DEEPSEEK_API_KEY"):
        await providers.endpoint(model)
    monkeypatch.setenv("DEEPSEEK_API_KEY", "old")
    canned.answer('{"error": "old has expired"}', 401)
    with pytest.raises(ModelError, match=r"Set DEEPSEEK_API_KEY.*\[DEEPSEEK_API_KEY\] has expired"):
        await providers.ask(model, Prompt("", [HELLO]), 99)


async def test_a_provider_without_its_extra_says_which(providers, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai.providers.mistral", None)
    with pytest.raises(ModelError, match=re.escape("pip install 'retinue[mistral]'")):
        await providers.endpoint(Model("mistral", "m"))


def test_the_table_has_every_provider_that_can_hold_a_conversation():
    from pydantic_ai.providers import infer_provider_class

    cases = re.findall("case (.*):", inspect.getsource(infer_provider_class))
    known = {name for case in cases for name in re.findall("'(.*?)'", case) if not name.endswith("-decisions")}
    no_conversation = {"elevenlabs", "sentence-transformers", "system-one", "typesafe", "voyageai"}
    no_limit_on_output, retired = {"openai-chatgpt", "openai-codex"}, {"github"}
    assert known - PROVIDERS.keys() == no_conversation | no_limit_on_output | retired
    for extra, package in PACKAGES.items():
        assert any(line.startswith(package) and f"'{extra}'" in line for line in requires("pydantic-ai-slim"))
