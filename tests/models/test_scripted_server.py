"""The scripted model server, judged by the providers' own SDKs."""

import asyncio
import json
import resource
import socket
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from retinue.testing import ScriptedModelServer, ScriptedReply

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

HELLO = {"role": "user", "content": "Hello"}
REPLY = ScriptedReply("Looking.", [("look", {"at": "Tromsø"}), ("wait", {})], input_tokens=5, output_tokens=7)
CALLS = [("look", {"at": "Tromsø"}), ("wait", {})]


def post(server, path="/v1/chat/completions", **body):
    content = json.dumps({"model": "m", "max_tokens": 99, "messages": [HELLO], **body}).encode()
    try:
        with urllib.request.urlopen(server.url + path, content) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)["error"]["message"]


@pytest.fixture
def openai(server):
    from openai import OpenAI

    server.script = [REPLY, REPLY]
    with OpenAI(api_key="k", base_url=f"{server.url}/v1", _strict_response_validation=True) as client:
        yield client


def test_chat_completions_whole_and_streamed(openai):
    with openai.chat.completions.stream(model="m", messages=[HELLO], stream_options={"include_usage": True}) as stream:
        streamed = stream.get_final_completion()
    for completion in streamed, openai.chat.completions.create(model="m", messages=[HELLO]):
        [choice] = completion.choices
        assert (choice.message.content, choice.finish_reason) == ("Looking.", "tool_calls")
        assert [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls] == CALLS
        assert completion.usage.total_tokens == 12


def test_responses_whole_and_streamed(openai, server):
    with openai.responses.stream(model="m", input="Hello") as stream:
        assert "".join(event.delta for event in stream if event.type == "response.output_text.delta") == "Looking."
        streamed = stream.get_final_response()
    for response in streamed, openai.responses.create(model="m", input=[HELLO], instructions="Be brief."):
        assert (response.output_text, response.usage.total_tokens) == ("Looking.", 12)
        assert [(call.name, json.loads(call.arguments)) for call in response.output[1:]] == CALLS
    assert [(seen.instructions, seen.user_text) for seen in server.requests] == [("", "Hello"), ("Be brief.", "Hello")]


def test_anthropic_messages_whole_and_streamed(server):
    from anthropic import Anthropic

    server.script, arguments = [REPLY, REPLY], {"model": "m", "messages": [HELLO], "max_tokens": 99}
    with Anthropic(api_key="k", base_url=server.url) as client, client.messages.stream(**arguments) as stream:
        for message in stream.get_final_message(), client.messages.create(**arguments):
            assert (message.content[0].text, message.stop_reason) == ("Looking.", "tool_use")
            assert [(call.name, call.input) for call in message.content[1:]] == CALLS
            assert (message.usage.input_tokens, message.usage.output_tokens) == (5, 7)


@pytest.mark.parametrize(
    ("path", "call", "result"),
    [
        (
            "/v1/chat/completions",
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "look"}}]},
            {"role": "tool", "tool_call_id": "c", "content": "ok"},
        ),
        (
            "/v1/responses",
            {"type": "function_call", "call_id": "c", "name": "look"},
            {"type": "function_call_output", "call_id": "c", "output": "ok"},
        ),
        (
            "/v1/messages",
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "look"}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "ok"}]},
        ),
    ],
)
def test_calls_and_results_must_pair_up(server, path, call, result):
    def status(*items):
        tools = [{"type": "function", "name": "look", "function": {"name": "look"}}]
        return post(server, path, messages=[HELLO, *items], input=[HELLO, *items], tools=tools)[0]

    server.script = ["ok"]
    unpaired = [call], [result], [call, HELLO, result], [call, result, result], [call, result, call, result]
    assert [status(*items) for items in unpaired] == [400] * 5
    assert status(call, result, HELLO) == 200
    assert (len(server.requests), server.requests[-1].tool_results) == (6, [("look", "ok")])


def test_a_tool_call_is_cut_at_max_tokens(server):
    server.script = [ScriptedReply(calls=[("look", {"at": "x" * 99}), ("look", {})])]
    [choice] = post(server, max_tokens=4)[1]["choices"]
    [call] = choice["message"]["tool_calls"]
    assert (choice["finish_reason"], call["function"]["arguments"]) == ("length", '{"at": "xxx')


def test_bad_requests_are_refused_and_use_no_reply(server):
    assert (post(server, "/v2/chat")[0], post(server, messages=3)[0]) == (404, 400)


@pytest.mark.parametrize(
    ("script", "error"), [(lambda _: 1 / 0, ZeroDivisionError), (lambda _: None, TypeError), ([], AssertionError)]
)
def test_a_fault_of_the_script_is_a_500_and_is_raised_at_the_end(script, error):
    with pytest.raises(error), ScriptedModelServer(script) as server:
        status, _ = post(server)
    assert status == 500


def test_the_end_of_the_block_cuts_a_request_whose_script_still_blocks():
    asked, released = threading.Event(), threading.Event()

    def script(_):
        asked.set()
        released.wait()
        return "Too late"

    with ThreadPoolExecutor(1) as client:
        try:
            with ScriptedModelServer(script) as server:
                reply = client.submit(post, server)
                assert asked.wait(60)
            assert isinstance(reply.exception(60), ConnectionError)
        finally:
            released.set()


@pytest.mark.slow
async def test_a_thousand_scripts_block_at_once(server):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    everyone = threading.Barrier(1000)
    server.script = lambda _: str(everyone.wait(90))
    body = json.dumps({"model": "m", "messages": [HELLO]})

    async def ask():
        reader, writer = await asyncio.open_connection("127.0.0.1", int(server.url.rpartition(":")[2]))
        writer.write(f"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        response = await reader.read()
        writer.close()
        return int(json.loads(response.partition(b"\r\n\r\n")[2])["choices"][0]["message"]["content"])

    assert sorted(await asyncio.gather(*(ask() for _ in range(1000)))) == list(range(1000))


def test_pieces_are_the_text_and_are_cut_at_max_tokens(openai, server):
    server.script = [ScriptedReply(pieces=["One", 0.001, " two", " three"])] * 2
    chunks = openai.chat.completions.create(model="m", messages=[HELLO], stream=True, max_tokens=2)
    assert list(filter(None, (chunk.choices[0].delta.content for chunk in chunks))) == ["One", " tw"]
    assert post(server)[1]["choices"][0]["message"]["content"] == "One two three"


@pytest.mark.parametrize("fields", [{"pieces": "text"}, {"pieces": [None]}, {"pieces": ["a"], "text": "b"}])
def test_wrong_pieces_are_refused(fields):
    with pytest.raises((TypeError, ValueError), match="`pieces`"):
        ScriptedReply(**fields)


def test_a_script_can_tell_the_live_turn_from_earlier_ones(server):
    def call(id):
        asked = {"id": id, "type": "function", "function": {"name": "look", "arguments": "{}"}}
        return [{"role": "assistant", "tool_calls": [asked]}, {"role": "tool", "tool_call_id": id, "content": id}]

    server.script = lambda _: "Yes."
    earlier = [HELLO, *call("a"), {"role": "assistant", "content": "Done."}, {"role": "user", "content": "Again"}]
    post(server, messages=earlier)
    post(server, messages=[*earlier, *call("b")])
    assert [(each.last_user_text, each.new_tool_results) for each in server.requests] == [
        ("Again", []),
        ("Again", [("look", "b")]),
    ]


def test_it_listens_on_the_port_that_it_is_given():
    with socket.socket() as held:  # Bound, so that no other test takes the port, but not listening.
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        with ScriptedModelServer(["Hello."], port=held.getsockname()[1]) as server:
            assert server.url.endswith(f":{held.getsockname()[1]}") and post(server)[0] == 200
