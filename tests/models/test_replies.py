"""Replies that real servers give and the scripted one does not."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from retinue_proto.catalog import Price
from retinue_proto.conversation import Reply, ToolOffer, ToolResult, UserMessage
from retinue_worker.llm.requests import Prompt

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

HELLO = UserMessage(("Hello",))
TOOLS = [ToolOffer("look", "", {})]


def chat(**message):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
    return json.dumps({"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]})


async def follow_up(providers, model, instructions="Be brief."):
    """Ask, store the reply, and send it back with its results."""
    reply = (await providers.ask(model, Prompt("Be brief.", [HELLO], TOOLS), 99)).reply
    stored = msgspec.json.decode(msgspec.json.encode(reply), type=Reply)
    results = [ToolResult(call.id, call.name, "ok") for call in reply.tool_calls]
    return reply, (await providers.ask(model, Prompt(instructions, [HELLO, stored, *results], TOOLS), 99)).reply


@pytest.mark.parametrize("provider", ["anthropic"])
async def test_signed_thinking_goes_back_until_its_context_changes(providers, model, canned):
    blocks = [
        {"type": "thinking", "thinking": "Hm", "signature": "sig"},
        {"type": "text", "text": "Looking."},
        {"type": "redacted_thinking", "data": "sealed"},
        {"type": "tool_use", "id": "toolu_1", "name": "look", "input": {}},
    ]
    canned.stream(blocks, "tool_use")
    reply, _ = await follow_up(providers, canned.serving(model))
    assert reply.text == "Looking."
    assert canned.bodies[-1]["messages"][1]["content"] == blocks
    await follow_up(providers, canned.serving(model), "You are another agent.")
    assert canned.bodies[-1]["messages"][1]["content"] == blocks[1::2]


@pytest.mark.parametrize("provider", ["anthropic"])
async def test_anthropic_is_asked_to_cache_only_where_another_turn_is_likely(providers, model, server):
    server.script = ["a", "b"]
    for tools in TOOLS, []:
        await providers.ask(model, Prompt("", [HELLO], tools), 99)
    assert ["cache_control" in request.body["messages"][-1]["content"][-1] for request in server.requests] == [
        True,
        False,
    ]


@pytest.mark.parametrize("provider", ["anthropic"])
async def test_cached_tokens_count_as_input_at_their_own_prices(providers, model, canned):
    canned.stream(
        [{"type": "text", "text": "Yes"}], "end_turn", cache_read_input_tokens=1000, cache_creation_input_tokens=100
    )
    listed = canned.serving(replace(model, model="claude-haiku-4-5"))
    usage = (await providers.ask(listed, Prompt("", [HELLO]), 99)).usage
    price = (await providers.endpoint(listed)).pricing.highest
    plain = price.input / 1.25
    assert usage.input_tokens == 1110
    assert usage.cost_usd * 1e6 == pytest.approx(10 * plain + 1000 * plain / 10 + 100 * price.input + price.output)


@pytest.mark.parametrize("provider", ["openai"])
async def test_encrypted_reasoning_goes_back_and_openai_stores_nothing(providers, model, canned):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
    call = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "look", "arguments": "{}"}
    canned.answer(json.dumps({"id": "r", "model": "gpt-6.1-sol", "status": "completed", "output": [reasoning, call]}))
    await follow_up(providers, canned.serving(replace(model, model="gpt-6.1-sol")))
    assert canned.bodies[-1]["input"][1:3] == [reasoning, call]
    assert (canned.bodies[-1]["store"], canned.bodies[-1]["include"]) == (False, ["reasoning.encrypted_content"])


@pytest.mark.parametrize("provider", ["openai-compatible"])
class TestCompatibleServers:
    @pytest.mark.parametrize("identity", [{"id": "call_0"}, {"id": ""}, {"id": None}, {}])
    async def test_repeated_or_missing_ids_are_made_unique(self, providers, model, canned, identity):
        canned.answer(
            chat(tool_calls=[{"type": "function", "function": {"name": "look", "arguments": ""}, **identity}] * 2)
        )
        calls = [call for reply in await follow_up(providers, canned.serving(model)) for call in reply.tool_calls]
        assert len({call.id for call in calls} - {""}) == 4
        assert {call.arguments for call in calls} == {"{}"}

    async def test_reasoning_is_kept_apart_from_the_text(self, providers, model, canned):
        canned.answer(chat(content="Yes", reasoning_content="Hm"))
        reply, _ = await follow_up(providers, canned.serving(model))
        assert reply.text == "Yes"
        assert canned.bodies[-1]["messages"][2] == {"role": "assistant", "content": "Yes", "reasoning_content": "Hm"}

    @pytest.mark.parametrize(
        ("base", "path"),
        [("/v1/", "/v1/chat/completions"), ("/a%2Fb?api-version=1", "/a%2Fb/chat/completions?api-version=1")],
    )
    async def test_the_path_and_query_of_the_base_url_are_kept(self, providers, model, canned, base, path):
        canned.answer(chat(content="Yes"))
        await follow_up(providers, replace(model, base_url=canned.serving(model).base_url + base))
        assert canned.path == path

    async def test_missing_usage_is_estimated(self, providers, model, canned):
        canned.answer(chat(content="word " * 100))
        priced = canned.serving(replace(model, price=Price(1, 1)))
        usage = (await providers.ask(priced, Prompt("word " * 1000, [HELLO]), 500)).usage
        assert 1000 <= usage.input_tokens <= 5000 and 100 <= usage.output_tokens <= 500
        assert usage.cost_usd == usage.total_tokens / 1e6

    async def test_half_a_character_can_be_stored(self, providers, model, canned):
        canned.answer(chat(content="a\ud83d"))
        assert (await follow_up(providers, canned.serving(model)))[0].text == "a\ufffd"
