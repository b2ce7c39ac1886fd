"""Real servers' replies and errors: what is harmless is read, and what is broken is no answer."""

import json

import pytest
from msgspec.structs import replace

from retinue.testing import ScriptedFailure, ScriptedModelServer, ScriptedReply
from retinue_proto.conversation import Reply, ToolOffer, ToolResult, ToolUse, UserMessage
from retinue_proto.files import StoredFile
from retinue_worker.llm.bounds import bound_of_prompt, bound_of_turns
from retinue_worker.llm.complaints import Complaint
from retinue_worker.llm.requests import ModelError, Prompt, unbound

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

HELLO = UserMessage(("Hello",))
TOOLS = [ToolOffer("look", "", {})]
PROMPT = Prompt("", [HELLO], TOOLS)
compatible = pytest.mark.parametrize("provider", ["openai-compatible"])


def chat(reason="stop", usage=None, **message):
    return {"choices": [{"message": message, "finish_reason": reason}], "usage": usage}


async def failure(providers, model, prompt=PROMPT, read=None):
    with pytest.raises(ModelError) as caught:
        await providers.ask(model, prompt, 999, read)
    return caught.value


@pytest.mark.parametrize("provider", ["openai-compatible", "ollama"])
@pytest.mark.parametrize(
    ("body", "text", "arguments"),
    [
        (chat(tool_calls=[{"function": {"name": "look", "arguments": {"at": 1}}}]), "", '{"at":1}'),
        (chat(tool_calls=[{"id": 7, "type": None, "function": {"name": "look", "arguments": None}}]), "", "{}"),
        (chat(None, content=None, tool_calls={"name": "look", "arguments": "null"}), "", "{}"),
        (chat("function_call", function_call={"name": "look"}), "", "{}"),
        (chat("EOS", role="model", content=["Y", {"type": "text", "text": "es"}], tool_calls=[]), "Yes", None),
        (
            chat("end_turn", {"prompt_tokens": "7", "completion_tokens": None}, content="Yes", annotations=3),
            "Yes",
            None,
        ),
        (
            chat("", [], content="Yes", reasoning={}) | {"id": 1, "created": 1.7e12, "model": None, "error": None},
            "Yes",
            None,
        ),
        ('\ufeff\n{"choices": [{"delta": {"content": "Y\nes"}, "logprobs": NaN}]}', "Y\nes", None),
    ],
)
async def test_a_harmless_departure_is_read(providers, model, canned, body, text, arguments):
    canned.answer(body if isinstance(body, str) else json.dumps(body))
    reply = (await providers.ask(canned.serving(model), PROMPT, 99)).reply
    assert (reply.text, [call.arguments for call in reply.tool_calls]) == (text, [arguments] * bool(arguments))


@compatible
@pytest.mark.parametrize("wire", ["whole"])
async def test_the_scripted_server_can_write_loosely(providers, server, model):
    server.script = [ScriptedReply("So", [("look", {"at": 1}), ("look", {})], loose=True)]
    reply = (await providers.ask(model, PROMPT, 99)).reply
    assert (reply.text, [call.arguments for call in reply.tool_calls]) == ("So", ['{"at":1}', "{}"])


@pytest.mark.parametrize(
    ("reply", "said", "counts_in_full"),
    [
        (ScriptedReply(" \n"), "empty", False),
        (ScriptedReply(thinking="Hm"), "empty", False),
        (ScriptedReply("Half", finish_reason="insufficient_system_resource"), "insufficient_system_resource", False),
        (ScriptedReply("Half of it", fault="break"), "incomplete", True),
        (ScriptedReply("Never", fault="hang"), "within 0.3 s", True),
        (ScriptedFailure(502, "Upstream broke", under_200=True), "Upstream broke", True),
        (ScriptedFailure(504, "Upstream is slow"), "Upstream is slow", True),
        (ScriptedFailure(503, "Down"), "Down", False),
    ],
)
async def test_a_broken_reply_is_no_answer_and_counts_as_it_may_have_cost(
    providers, server, model, reply, said, counts_in_full
):
    server.script = [reply]
    error = await failure(providers, replace(model, timeout=0.3) if "within" in said else model)
    assert (error.code, error.retryable, error.counts_in_full) == ("model_unavailable", True, counts_in_full)
    assert said in error.message
    assert counts_in_full or error.usage.output_tokens == server.generated_tokens


@pytest.mark.parametrize("wire", ["streamed", "whole"])
async def test_a_request_counts_in_full_only_once_it_is_sent(providers, model, model_at, provider, canned):
    with ScriptedModelServer() as gone:
        absent = model_at(gone, provider)
    assert not (await failure(providers, absent)).counts_in_full
    for status in (200, 500):
        canned.answer("{", status, {"Content-Length": "99"})
        assert (await failure(providers, canned.serving(model))).counts_in_full == (status == 200)


@pytest.mark.parametrize("wire", ["streamed", "whole"])
async def test_hidden_reasoning_is_counted_and_so_is_thinking_that_goes_back(providers, server, model):
    server.script = [ScriptedReply(calls=[("look", {})], thinking="Hm", hidden_tokens=20_000, input_tokens=500)]
    answer = await providers.ask(model, PROMPT, 30_000)
    assert answer.usage.total_tokens == 500 + server.generated_tokens > 20_500
    assert bound_of_prompt(Prompt("", [HELLO, answer.reply]), model) > 20_000


@pytest.mark.parametrize("provider", ["openai-compatible", "deepseek", "openrouter"])
@pytest.mark.parametrize("cached", [{"prompt_tokens_details": {"cached_tokens": 90}}, {"prompt_cache_hit_tokens": 90}])
async def test_cached_tokens_are_priced_as_such(providers, model, canned, cached, monkeypatch):
    canned.answer(json.dumps(chat(usage={"prompt_tokens": 99, "completion_tokens": 1, **cached}, content="Yes")))
    model, priced = canned.serving(replace(model, model="vendor/m")), []
    pricing = (await providers.endpoint(model)).pricing
    monkeypatch.setattr(pricing, "_cost", lambda *counts: priced.append(counts) or 0.0)
    await providers.ask(model, PROMPT, 99)
    assert priced == [(99, 1, 90, 0)]


@pytest.mark.parametrize("provider", ["openai"])
async def test_a_total_above_the_sum_counts_in_the_responses_api_too(providers, model, canned):
    output = [{"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"}]
    usage = {"input_tokens": 500, "output_tokens": 100, "total_tokens": 20_600}
    canned.answer(json.dumps({"id": "r", "model": "m", "status": "completed", "output": output, "usage": usage}))
    assert (await providers.ask(canned.serving(model), PROMPT, 99)).usage.output_tokens == 20_100


@pytest.mark.parametrize("provider", ["openai-compatible", "litellm"])
@pytest.mark.parametrize(
    "attached",
    [
        {"reasoning_content": "Hm"},
        {"reasoning_content": ""},
        {"reasoning": "Hm", "reasoning_details": [{"type": "reasoning.encrypted", "data": "sealed"}]},
        {"reasoning_content": "Hm", "thinking_blocks": [{"signature": "s"}], "extra_content": {"a": 1}},
        {"content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "So"}]},
    ],
)
async def test_what_a_server_attached_goes_back_after_a_hand_off_but_to_no_other(providers, model, canned, attached):
    call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": "{}"}, "thought_signature": "s"}
    message, model = {"role": "assistant", "content": "So", "tool_calls": [call], **attached}, canned.serving(model)
    canned.answer(json.dumps(chat(**message)))
    reply = (await providers.ask(model, PROMPT, 99)).reply
    handed_off = Prompt("You are another.", [HELLO, unbound(reply), ToolResult("c", "look", "ok"), HELLO])
    await providers.ask(model, handed_off, 99)
    assert canned.bodies[-1]["messages"][2] == message
    await providers.ask(replace(model, model="another"), handed_off, 99)
    assert canned.bodies[-1]["messages"][2].keys() == {"role", "content", "tool_calls"}


@compatible
@pytest.mark.parametrize("mode", ["native", "schema"])
async def test_reasoning_goes_back_with_an_answer_that_was_rewritten(providers, server, model, mode):
    text = '```json\n{"a": 1}\n```' if mode == "native" else '{"answer": {"a": 1}}'
    server.script, model = [ScriptedReply(text, thinking="Hm"), "Again"], replace(model, tool_calls=mode)
    prompt = Prompt("", [HELLO], TOOLS, {"type": "object"})
    reply = (await providers.ask(model, prompt, 99)).reply
    await providers.ask(model, replace(prompt, turns=[HELLO, reply, HELLO]), 99)
    assert (reply.text, server.requests[1].thinking) == ('{"a": 1}', ["Hm"])


@pytest.mark.parametrize(
    ("status", "code", "cause"),
    [(429, "model_rate_limit", "model"), (401, "model_auth", "model"), (413, "model_request", "too_long")],
)
async def test_an_error_under_200_is_the_error_that_it_names(providers, server, model, status, code, cause):
    raw = json.dumps({"error": {"message": "The upstream's words"}})
    server.script = [ScriptedFailure(status, "Provider returned error", 3, {"metadata": {"raw": raw}}, under_200=True)]
    error = await failure(providers, model)
    assert (error.code, error.cause, error.counts_in_full) == (code, cause, False)
    assert "Provider returned error: The upstream's words" in error.message
    assert error.retry_after == (3 if status == 429 else None)


async def test_a_prompt_that_is_too_long_tells_the_window(providers, server, model):
    server.context_bytes = 4000
    error = await failure(providers, model, Prompt("x" * 4000, [HELLO]))
    assert (error.cause, error.window, error.retryable, error.counts_in_full) == ("too_long", 1000, False, False)


@pytest.mark.parametrize(
    ("status", "body", "what", "window"),
    [
        (
            400,
            {"error": {"type": "exceed_context_size_error", "message": "try increasing it", "n_ctx": 4096}},
            "so long",
            4096,
        ),
        (400, {"error": "request (5012 tokens) exceeds the available context size (4096 tokens)"}, "so long", 4096),
        (500, {"error": {"message": "Context size has been exceeded."}}, "so long", None),
        (400, {"message": "This model's maximum context length is 8,192 tokens. You sent 9000."}, "so long", 8192),
        (400, {"error": {"message": "prompt is too long: 210000 tokens > 200000 maximum"}}, "so long", 200_000),
        (
            400,
            [
                {
                    "error": {
                        "message": "The input token count (9) exceeds the maximum number of tokens allowed (1048576)"
                    }
                }
            ],
            "so long",
            1_048_576,
        ),
        (422, {"error": "`inputs` tokens + `max_new_tokens` must be <= 2048. Given: 3000"}, "so long", 2048),
        (
            400,
            {"detail": "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"},
            "so long",
            32_768,
        ),
        (413, "<html>nginx</html>", "so long", None),
        (500, {"error": "context deadline exceeded"}, "failed to answer", None),
        (429, {"message": "Too many tokens, please wait"}, "rate limited", None),
        (
            403,
            {"error": {"message": "Refused", "metadata": {"reasons": ["flagged: violence"]}}},
            "content policy",
            None,
        ),
        (403, {"error": {"message": "This key may not use the model"}}, "API key", None),
        (400, {"error": {"message": "API key expired. Please renew it."}}, "API key", None),
        (None, {"error": {"type": "rate_limit_error"}}, "rate limited", None),
        (None, {"error": "Rate limit reached"}, "rate limited", None),
    ],
)
def test_each_servers_way_of_complaining_has_its_fault(status, body, what, window):
    complaint = Complaint.read(json.dumps(body).encode(), status)
    assert (what in complaint.fault.what, complaint.window) == (True, window), complaint


async def test_a_choice_of_schemas_at_the_root_is_reshaped_for_a_hosted_model(providers, server, model):
    by_id = {"properties": {"kind": {"const": "id"}, "id": {"type": "integer"}}, "required": ["kind", "id"]}
    by_name = {"properties": {"kind": {"const": "name"}, "name": {"type": "string"}}, "required": ["kind", "name"]}
    schema = {"anyOf": [by_id, {"$ref": "#/$defs/name"}], "$defs": {"name": by_name}}
    server.script = ["ok"]
    await providers.ask(replace(model, model="claude-x"), Prompt("", [HELLO], [ToolOffer("find", "", schema)]), 99)
    [tool] = server.requests[0].body["tools"]
    sent = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    assert ("anyOf" in sent, sent["type"], sent["required"]) == (False, "object", ["kind"])
    kinds = {"anyOf": [{"const": "id"}, {"const": "name"}]}
    assert sent["properties"] == {"kind": kinds, "id": {"type": "integer"}, "name": {"type": "string"}}
    assert '"required":["kind","id"]' in sent["description"]


async def test_a_query_in_the_address_stays_a_query(providers, model, canned):
    canned.answer("{}")
    await failure(providers, replace(model, base_url=canned.serving(model).base_url + "/x?tenant=a%20b"))
    path, _, query = canned.path.partition("?")
    assert path in ("/x/responses", "/x/v1/messages", "/x/chat/completions")
    assert {"tenant=a%20b", "tenant=a+b"} & set(query.split("&"))


@compatible
async def test_a_server_that_takes_only_max_completion_tokens_is_sent_that(providers, server, model):
    refusal = ScriptedFailure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    server.script = lambda request: refusal if "max_tokens" in request.body else "ok"
    assert (await failure(providers, model)).retryable
    for each in model, replace(model, model="gpt-6.1-sol"):
        await providers.ask(each, PROMPT, 99)
    assert [request.body.get("max_completion_tokens") for request in server.requests] == [None, 99, 99]


async def test_settings_and_headers_reach_the_server(providers, server, model, canned, monkeypatch):
    monkeypatch.setenv("GATE", "Bearer open-sesame")
    settings = {"thinking": "high", "extra_body": {"min_p": 0.1}, "extra_headers": {"X-Team": "ours"}}
    model = replace(canned.serving(model), settings=json.dumps(settings), headers_env=(("authorization", "GATE"),))
    canned.answer('{"error": "open-sesame is wrong"}', 400)
    assert "[GATE] is wrong" in (await failure(providers, model)).message
    assert (canned.headers.get_all("Authorization"), canned.headers["X-Team"]) == (["Bearer open-sesame"], "ours")
    assert canned.bodies[0]["min_p"] == 0.1 and {"thinking", "reasoning", "reasoning_effort"} & canned.bodies[0].keys()
    monkeypatch.delenv("GATE")
    assert "GATE is not set" in (await failure(providers, model)).message


IMAGE = StoredFile("sky.png", "image/png", "1" * 64, 300_000)
PDF = StoredFile("terms.pdf", "application/pdf", "2" * 64, 300_000, pages=2)
CALL = Reply("", (ToolUse("c", "look", "{}"),))


async def read(blob):
    return blob.digest.encode()


@pytest.mark.parametrize("mode", ["native", "schema"])
async def test_images_and_pdfs_arrive_as_such_and_are_reserved_by_their_cost(providers, server, model, mode):
    turns = [UserMessage(("Hello",), (PDF, IMAGE)), CALL, ToolResult("c", "look", "See", files=(IMAGE, PDF))]
    server.script = ["ok"]
    await providers.ask(replace(model, tool_calls=mode), Prompt("", turns, TOOLS), 99, read)
    assert server.requests[0].files == [(file.media_type, file.file_id.encode()) for file in (PDF, IMAGE, IMAGE, PDF)]
    assert 10_000 < bound_of_turns(turns[:1]) < 40_000


@compatible
async def test_a_model_with_no_eyes_is_told_of_a_tools_image_but_a_briefs_is_never_dropped(providers, server, model):
    server.script = lambda request: ScriptedFailure(500, "image input is not supported") if request.files else "ok"
    prompt = Prompt("", [HELLO, CALL, ToolResult("c", "look", "See", files=(IMAGE,))], TOOLS)
    assert (await failure(providers, model, prompt, read)).retryable
    await providers.ask(model, prompt, 99, read)
    assert "sky.png is left out" in server.requests[1].tool_results[0].content
    error = await failure(providers, model, Prompt("", [UserMessage(("Hello",), (IMAGE,))]), read)
    assert (error.retryable, "image input is not supported" in error.message) == (False, True)
