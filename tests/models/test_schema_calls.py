"""`tool_calls: schema`, for models with no tool calls of their own."""

import json

import jsonschema_rs
import pytest
from msgspec.structs import replace

from retinue_proto.conversation import Reply, ToolOffer, ToolResult, UserMessage
from retinue_worker.llm.requests import Prompt

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

HELLO = UserMessage(("Hello",))


def holding(name, kind):
    return {"properties": {name: {"$ref": "#/$defs/it"}}, "required": [name], "$defs": {"it": {"type": kind}}}


TOOLS = [
    ToolOffer("files.read", "Read a file.", holding("default", "string")),
    ToolOffer("n", "", holding("n", "integer")),
]


async def test_a_call_and_then_an_answer(providers, server, model):
    model = replace(model, tool_calls="schema")
    server.script = ['{"tool": "files.read", "arguments": {"default": "a"}}'] * 2 + ['{"answer": "It says \\"hi\\"."}']
    turns = [HELLO]
    for _ in range(2):
        reply = (await providers.ask(model, Prompt("Be brief.", turns, TOOLS), 99)).reply
        [call] = reply.tool_calls
        assert (reply.text, call.name, call.arguments) == ("", "files.read", '{"default": "a"}')
        turns += [reply, ToolResult(call.id, call.name, "hi there")]
    assert turns[2].call_id != turns[4].call_id
    assert (await providers.ask(model, Prompt("Be brief.", turns, TOOLS), 99)).reply == Reply('It says "hi".')
    seen = server.requests[-1]
    assert (seen.tools, seen.tool_results, seen.turn, seen.user_text.count("hi there")) == ([], [], 2, 2)
    assert seen.instructions.startswith("Be brief.") and "Read a file." in seen.instructions


async def test_the_schema_allows_each_tool_its_own_arguments_or_an_answer(providers, server, model_at):
    server.script = ['{"answer": [[]]}']
    nested = {"type": "array", "items": {"$ref": "#"}}
    answer = await providers.ask(model_at(server, tool_calls="schema"), Prompt("", [HELLO], TOOLS, nested), 99)
    assert answer.reply == Reply("[[]]")
    fits = jsonschema_rs.validator_for(server.requests[0].body["response_format"]["json_schema"]["schema"]).is_valid
    assert fits({"tool": "files.read", "arguments": {"default": "a"}})
    assert fits({"tool": "n", "arguments": {"n": 1}})
    assert fits({"answer": [[], [[]]]})
    wrong = [{"tool": "files.read", "arguments": {"default": 1}}, {"tool": "x", "arguments": {}}, {"answer": [1]}, {}]
    assert not any(map(fits, wrong))


@pytest.mark.parametrize("text", ["Plain words", '{"tool": "n", "argu', "[1]", '{"tool": 3}', "{}"])
async def test_text_of_another_shape_is_the_answer(providers, server, model_at, text):
    server.script = [text]
    answer = await providers.ask(model_at(server, tool_calls="schema"), Prompt("", [HELLO], TOOLS), 99)
    assert answer.reply == Reply(text)


async def test_with_no_tools_only_the_output_schema_applies(providers, server, model_at):
    model, schema = model_at(server, tool_calls="schema"), holding("answer", "integer")
    server.script = ["Hi", '{"answer": 1}']
    assert (await providers.ask(model, Prompt("", [HELLO]), 99)).reply.text == "Hi"
    assert json.loads((await providers.ask(model, Prompt("", [HELLO], (), schema), 99)).reply.text) == {"answer": 1}
    assert "response_format" not in server.requests[0].body
    assert server.requests[1].body["response_format"]["json_schema"]["schema"] == schema
