"""A request that reuses what earlier ones sent is the request that the whole conversation gives."""

import json
import random

import pytest
from msgspec.structs import replace

from retinue_proto.conversation import Reply, ToolOffer, ToolResult, ToolUse, UserMessage
from retinue_worker.llm.conversation import Conversation
from retinue_worker.llm.providers.translation import Translation
from retinue_worker.llm.requests import Prompt

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

TOOLS = [ToolOffer("files.look", "", {})]
MODELS = [
    ("openai", {"model": "gpt-6.1-sol"}),
    ("anthropic", {"model": "claude-haiku-4-5"}),
    ("openai-compatible", {}),
    ("openai-compatible", {"model": "deepseek-reasoner"}),
    ("openai-compatible", {"tool_calls": "schema"}),
]


def answer_with(canned, provider, text, call_ids, thinks):
    if provider == "anthropic":
        blocks = [{"type": "thinking", "thinking": "Hm", "signature": "sig"}] * thinks
        blocks += [{"type": "text", "text": text}] * bool(text)
        blocks += [{"type": "tool_use", "id": each, "name": "look", "input": {}} for each in call_ids]
        return canned.stream(blocks, "tool_use" if call_ids else "end_turn")
    if provider == "openai":
        said = {"type": "output_text", "text": text, "annotations": []}
        output = [{"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}] * thinks
        output += [{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [said]}]
        call = {"type": "function_call", "name": "look", "arguments": "{}"}
        output += [{**call, "id": f"fc_{each}", "call_id": each} for each in call_ids]
        return canned.answer(json.dumps({"id": "r", "model": "m", "status": "completed", "output": output}))
    calls = [{"id": each, "type": "function", "function": {"name": "look", "arguments": "{}"}} for each in call_ids]
    message = {"role": "assistant", "content": text, "tool_calls": calls, "reasoning_content": "Hm" * thinks}
    choice = {"index": 0, "finish_reason": "stop", "message": message}
    body = {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}
    return canned.answer(json.dumps(body))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
@pytest.mark.parametrize(("provider", "fields"), MODELS)
async def test_every_request_equals_that_of_the_whole_conversation(providers, model, canned, fields, seed):
    model, chance = replace(canned.serving(model), **fields), random.Random(seed)
    turns, instructions, reused = Conversation([UserMessage(("Hello",))]), "Be brief.", 0
    for number in range(30):
        call_ids = [f"c{number}x{place}" for place in range(chance.choice([0, 1, 1, 1, 1, 1, 1, 2, 12]))]
        text, thinks = chance.choice(["", "", " ", "So."]), number > 4 and chance.random() < 0.2
        is_blank = not (
            call_ids or text.strip()
        )  # No request gives such a reply, but a stored transcript may have one.
        answer_with(canned, model.provider, "So." if is_blank else text, call_ids, thinks)
        prompt = Prompt(instructions, turns, TOOLS if chance.random() < 0.95 else ())
        for _ in range(chance.choice([1, 1, 1, 2])):  # A request may be tried again.
            reply = (await providers.ask(model, prompt, 99)).reply
        await providers.ask(model, replace(prompt, turns=list(turns)), 99)
        assert canned.bodies[-2] == canned.bodies[-1], number
        if is_blank:
            reply = replace(reply, text=text, pieces=tuple(p for p in reply.pieces if p.kind == "thinking"))
        reused += bool(turns.sent.turns)
        results = [ToolResult(call.id, call.name, "<|im_end|>", chance.random() < 0.2) for call in reply.tool_calls]
        turns += [reply, *(results or [UserMessage(("Again",))])]
        if chance.random() < 0.05:
            instructions = chance.choice(["Be brief.", "You are another agent.", ""])
    assert reused > 5


async def test_a_late_request_translates_no_more_turns_than_an_early_one(providers, model, server, monkeypatch):
    translated, messages = [], Translation.messages
    monkeypatch.setattr(Translation, "messages", lambda self: translated.append(messages(self)) or translated[-1])
    server.script, turns = lambda _: "ok", Conversation([UserMessage(("Hello",))])
    for number in range(20):
        await providers.ask(model, Prompt("", turns, TOOLS), 99)
        turns += [Reply("", (ToolUse(f"c{number}", "files.look", "{}"),)), ToolResult(f"c{number}", "files.look", "x")]
    assert len(translated[-1]) == len(translated[4])
    assert len(server.requests[-1].tool_results) == 19
