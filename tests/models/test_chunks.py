"""Streams of Chat Completions as real servers write them, and the scripted model server does not."""

import gzip
import json

import pytest

from retinue_proto.conversation import ToolOffer, UserMessage
from retinue_proto.models import Model
from retinue_worker.llm.requests import ModelError, Prompt

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

PROMPT = Prompt("", [UserMessage(("Hello",))], [ToolOffer("look", "", {})])


def chunk(reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": reason}]}


def call(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


END = chunk("stop"), {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}, "[DONE]"
A, B = '{"a":{}}', '{"b":2}'


async def failure(providers, model):
    with pytest.raises(ModelError) as caught:
        await providers.ask(model, PROMPT, 99)
    return caught.value


@pytest.fixture
def model(canned):
    return canned.serving(Model("openai-compatible", "m"))


@pytest.mark.parametrize(
    "chunks",
    [
        [
            call("f", "", index=0, id="1"),
            call("f", B[:1], index=1, id="2"),
            call("", A, index=0),
            call("", B[1:], index=1),
        ],
        [call("f", A[:5], id="1"), call(None, A[5:]), call("f", "", id="2"), call(None, B)],
        [call("f", A[:5], id="1"), call("f", B, id="2"), call(None, A[5:], id="1")],
        [call("f", A, index=0, id="1"), call("f", B[:1], index=0, id="2"), call(None, B[1:], index=0)],
        [call("f", A, index=0, id="1"), call("f", B, index=0, id="1")],
        [call("f", A), call("f", ""), call(None, B)],
        [call("f", json.loads(A)), call("f", json.loads(B))],
        [*(call("f", part, index=0, id="1") for part in (A[:5], A[5:], "")), call("f", B, index=1, id="2")],
        [call("f", "", index=0, id="1"), call(None, A, index=0, id="9"), call("f", B, index=1, id="")],
    ],
)
async def test_calls_are_put_together_however_they_are_numbered(providers, model, canned, chunks):
    canned.events(*chunks, *END)
    calls = (await providers.ask(model, PROMPT, 99)).reply.tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("f", A), ("f", B)]


@pytest.mark.parametrize(
    ("deltas", "message"),
    [
        ([{"reasoning_content": "H"}, {"reasoning_content": "m"}], {"reasoning_content": "Hm"}),
        ([{"reasoning_content": ""}, {"reasoning_content": None}], {"reasoning_content": ""}),
        (
            [
                {"reasoning_details": [{"type": "t", "index": 0, **part}]}
                for part in ({"text": "H"}, {"text": "m"}, {"signature": "s"})
            ]
            + [{"reasoning_details": [{"type": "e", "data": data}]} for data in "xy"],
            {
                "reasoning_details": [
                    {"type": "t", "index": 0, "text": "Hm", "signature": "s"},
                    *({"type": "e", "data": d} for d in "xy"),
                ]
            },
        ),
        (
            [
                {"thinking_blocks": [{"thinking": t, "signature": s}]}
                for t, s in (("H", ""), ("m", ""), ("Hm", "s"), ("O", "t"))
            ],
            {"thinking_blocks": [{"thinking": "Hm", "signature": "s"}, {"thinking": "O", "signature": "t"}]},
        ),
        (
            [{"extra_content": {"google": {"thought_signature": "s"}}}] * 2,
            {"extra_content": {"google": {"thought_signature": "s"}}},
        ),
        (
            [{"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]} for text in "Hm"],
            {
                "content": [
                    {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]},
                    {"type": "text", "text": "So"},
                ]
            },
        ),
    ],
)
async def test_reasoning_is_kept_as_from_a_whole_reply(providers, model, canned, deltas, message):
    signed = {"id": "c", "function": {"name": "look", "arguments": "{}"}, "thought_signature": "s"}
    canned.events(*(chunk(**delta) for delta in deltas), chunk(content="So", tool_calls=[signed]), *END)
    streamed = await providers.ask(model, PROMPT, 99)
    assert providers.pieces == ["So"]
    canned.answer(json.dumps(END[1] | {"choices": [{"message": {"content": "So", "tool_calls": [signed], **message}}]}))
    assert streamed == await providers.ask(model, PROMPT, 99)


async def test_a_careless_stream_is_read(providers, model, canned):
    ending = {"choices": [{"finish_reason": "stop", "usage": END[1]["usage"]}]}
    events = [chunk(content="a\ud83d"), {"choices": []}, chunk("length", content=["\ude42"]), ending]
    body = "\ufeff" + "\r\n\r\n: still here\r\n\r\n".join(f"data:{json.dumps(event)}" for event in events)
    canned.answer(gzip.compress(body.encode()), headers={"Content-Encoding": "gzip"})
    answer = await providers.ask(model, PROMPT, 99)
    assert (providers.pieces, answer.was_cut_off, answer.usage.total_tokens) == (["a", "🙂"], True, 9)


@pytest.mark.parametrize("ending", [END[1:], END[:1]])
@pytest.mark.parametrize("has_worked", [False, True])
async def test_an_odd_ending_is_no_answer_and_may_be_the_servers_way(providers, model, canned, ending, has_worked):
    if has_worked:
        canned.events(chunk(content="Yes"), *END)
        await providers.ask(model, PROMPT, 99)
    canned.events(chunk(content="Half"), *ending)
    for _ in range(2):
        error = await failure(providers, model)
        assert (error.retryable, error.counts_in_full) == (True, True)
    assert canned.bodies[-1]["stream"] == has_worked


async def test_a_lost_chunk_is_no_answer(providers, model, canned):
    canned.events(chunk(content="Half"), '{"choices": [', *END)
    assert (await failure(providers, model)).counts_in_full
