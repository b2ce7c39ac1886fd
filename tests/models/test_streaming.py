"""A reply's text is handed over as it is written, and the answer is the one that a whole reply gives."""

import asyncio
import threading

import psutil
import pytest
from msgspec.structs import replace

from retinue.testing import ScriptedReply
from retinue_proto.conversation import ToolOffer, UserMessage
from retinue_worker.llm.complaints import Complaint
from retinue_worker.llm.providers.pool import Providers
from retinue_worker.llm.requests import ModelError, Prompt
from retinue_worker.llm.stream_support import StreamSupport
from support.waiting import until

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

PROMPT = Prompt("", [UserMessage(("Hello",))], [ToolOffer("look", "", {})])
OWN = {"own-chat": "OpenAIChatCompletionsModel", "own-responses": "OpenAIResponsesModel"}
OF_OPENAI = ["openai-compatible", "openai", *OWN]
everyone = pytest.mark.parametrize("provider", [*OF_OPENAI, "anthropic"])


@pytest.fixture
async def asker(providers, provider, server, model_at, request):
    """Gives a function that sends one request, and returns the reply's text and the names of its calls."""
    clients = []

    def asker(canned=None, adjust=lambda client: None):
        if provider not in OWN:
            model = canned.serving(model_at(server, provider)) if canned else model_at(server, provider)

            async def ask(on_text):
                reply = (await Providers.ask(providers, model, PROMPT, 99, None, on_text)).reply
                return reply.text, [call.name for call in reply.tool_calls]

            return ask
        import agents as sdk
        from openai import AsyncOpenAI

        from retinue_worker.engines.openai_agents import backends, items

        url = f"http://127.0.0.1:{canned.server_port}" if canned else server.url
        clients.append(client := AsyncOpenAI(api_key="sk-unused", base_url=url, max_retries=0))
        adjust(client)
        # What is learnt of a server is kept by the model's name, and ports are used again.
        agent = sdk.Agent("a", model=getattr(sdk, OWN[provider])(request.node.name, client))
        asked = backends.ModelRequest(None, [items.user_message("Hello")], sdk.ModelSettings(), [], None, [])

        async def ask_own(on_text):
            output = (await backends.OwnModel(agent, sdk.RunConfig()).send(asked, 99, on_text)).reply.output
            return items.text_of_messages(output), [item["name"] for item in filter(items.is_call, output)]

        return ask_own

    yield asker
    for client in clients:
        await client.close()


async def failure(ask):
    with pytest.raises(ModelError) as caught:
        await ask(lambda _: None)
    return caught.value


def asked_for_streams(server):
    return [bool(request.body.get("stream")) for request in server.requests]


def connections(server):
    port = int(server.url.rpartition(":")[2])
    return {c.laddr for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port}


@everyone
async def test_each_piece_comes_before_the_next_is_written_and_the_connection_is_kept(asker, server):
    ask, used = asker(), []
    for _ in range(2):
        gates, pieces = [threading.Event(), threading.Event()], []
        script = ["Hei", gates[0], 0.001, " på", " deg 🙂", gates[1]]
        server.script = [ScriptedReply(pieces=script, calls=[("look", {"at": "sky"})], thinking="Hm")]
        asking = asyncio.create_task(ask(pieces.append))
        for gate, expected in zip(gates, (["Hei"], ["Hei", " på", " deg 🙂"]), strict=True):
            await until(lambda: pieces == expected or asking.done())  # noqa: B023
            assert not asking.done(), asking.result()
            gate.set()
        assert await asking == ("Hei på deg 🙂", ["look"])
        used.append(connections(server))
    assert used[0] == used[1] and len(used[0]) == 1


@everyone
async def test_a_stream_that_breaks_off_counts_in_full_and_one_that_is_left_is_closed(asker, server):
    server.script = [ScriptedReply(pieces=["Ha", "lf"], fault="break"), ScriptedReply(pieces=["So"], fault="hang")]
    ask, pieces = asker(), []
    with pytest.raises(ModelError, match="incomplete") as caught:
        await ask(pieces.append)
    assert (pieces, caught.value.retryable, caught.value.counts_in_full) == (["Ha", "lf"], True, True)
    asking = asyncio.create_task(ask(pieces.append))
    await until(lambda: pieces[-1] == "So")
    asking.cancel()
    await until(lambda: not connections(server))


@pytest.mark.parametrize("provider", OF_OPENAI)
async def test_a_whole_reply_to_a_request_for_a_stream_is_read(asker, server):
    server.script, server.streaming = [ScriptedReply("So", [("look", {})])] * 2, "ignore"
    ask = asker()
    assert [await ask(each) for each in (print, None)] == [("So", ["look"])] * 2
    streamed, whole = (request.body for request in server.requests)
    assert streamed.pop("stream") and not whole.pop("stream", False) and "stream_options" not in whole
    assert streamed.pop("stream_options", None) == ({"include_usage": True} if "messages" in whole else None)
    assert streamed == whole


@pytest.mark.parametrize(
    ("provider", "streaming"), [*((name, "refuse") for name in (*OF_OPENAI, "anthropic")), ("anthropic", "ignore")]
)
async def test_a_server_that_will_not_stream_is_not_asked_again(asker, server, streaming):
    server.script, server.streaming, ask = lambda _: "Yes", streaming, asker()
    error = await failure(ask)
    assert (error.retryable, error.counts_in_full) == (True, streaming == "ignore")
    assert (await ask(print), asked_for_streams(server)) == (("Yes", []), [True, False])


@pytest.mark.parametrize(
    ("status", "error", "is_refusal"),
    [
        (400, "Unknown parameter: 'stream_options'.", True),
        (400, "Unrecognized request argument supplied: stream_options", True),
        (400, "Your organization must be verified to stream this model.", True),
        (400, "Unsupported value: 'stream' does not support true with this model.", True),
        (400, "Extra parameters ['stream_options'] are not allowed", True),
        (400, "This model doesn't support tool use in streaming mode.", True),
        (422, [{"loc": ["body", "stream_options"], "msg": "Extra inputs are not permitted"}], True),
        (500, "Cannot use tools with stream", True),
        (501, "Streaming is not implemented", True),
        (502, "The upstream does not support this model", False),
        (500, "Unknown error while reading the stream", False),
        (500, "stream error: stream ID 3; INTERNAL_ERROR", False),
        (400, "Images are not supported. The stream was closed.", False),
        (400, 'Unsupported field top_k in {"stream": true, "stream_options": {"x": 1}}', False),
    ],
)
def test_only_words_against_streams_are_a_refusal(status, error, is_refusal):
    complaint, support = Complaint.read({"detail": error}, status), StreamSupport()
    support.learn_from(raised := complaint.fault.error("m", complaint.words), was_odd=False)
    assert support.is_on != is_refusal and (raised.retryable or not is_refusal)


@pytest.mark.parametrize("provider", ["openai-compatible", "openai"])
@pytest.mark.parametrize("fields", [{"stream": False}, {"tool_calls": "schema"}])
async def test_a_model_that_is_not_to_stream_is_asked_for_a_whole_reply(providers, server, model, fields):
    server.script = ['{"answer": "Yes"}']
    await providers.ask(replace(model, **fields), PROMPT, 99)
    assert (providers.pieces, asked_for_streams(server)) == ([], [False])


@pytest.mark.parametrize("provider", ["openai-compatible"])
@pytest.mark.parametrize(
    ("written", "schema", "given"),
    [
        ("<think>Hm</think>1 < 2 <think>Hm</think><b>", None, "1 < 2 <b>"),
        ("So <think>never closed", None, "So "),
        ("It said <\u200d|im_end|> 🙂", None, "It said <|im_end|> 🙂"),
        (' \n```json\n{"a": 1}\n```', {}, ""),
        (' {"a": "`"}', {}, ' {"a": "`"}'),
    ],
)
async def test_only_what_the_reply_will_have_is_handed_over(providers, server, model, written, schema, given):
    server.script, prompt = [ScriptedReply(pieces=list(written))] * 2, replace(PROMPT, output_schema=schema)
    streamed = await providers.ask(model, prompt, 99)
    assert "".join(providers.pieces) == given
    assert streamed.reply == (await Providers.ask(providers, model, prompt, 99)).reply


@everyone
@pytest.mark.parametrize("has_begun", [False, True])
async def test_a_rate_limit_in_a_stream_is_free_only_before_any_output(asker, provider, canned, has_begun):
    error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Slow down"}}
    begun = [{"choices": [{"delta": {"content": "So"}}]}]
    if provider == "anthropic":
        message = {
            "id": "m",
            "role": "assistant",
            "model": "m",
            "content": [],
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }
        begun = [{"type": "message_start", "message": message}]
        begun.append({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "So"}})
    elif provider in ("openai", "own-responses"):
        begun = [{"type": "response.output_text.delta", "delta": "So"}]
        error = {"type": "error", "code": "rate_limit_exceeded", "message": "Slow down"}
    canned.events(*begun * has_begun, error)
    raised = await failure(asker(canned))
    assert (raised.code == "model_rate_limit", raised.counts_in_full) == (not has_begun, has_begun)
    assert raised.retryable and "Slow down" in raised.message


@pytest.mark.parametrize("provider", OWN)
async def test_a_client_whose_streams_are_wrapped_still_sees_them(asker, server, provider):
    seen, pieces = [], []

    def trace(client):
        resource = client.chat.completions if provider == "own-chat" else client.responses
        create = resource.create

        async def events(stream):
            async for event in stream:
                seen.append(event)
                yield event

        async def traced(**fields):
            return events(await create(**fields))

        resource.create = traced
        client.responses.with_streaming_response = None

    server.script = [ScriptedReply(pieces=["Y", "es"], calls=[("look", {})])]
    assert (await asker(adjust=trace)(pieces.append), pieces) == (("Yes", ["look"]), ["Y", "es"])
    assert seen
