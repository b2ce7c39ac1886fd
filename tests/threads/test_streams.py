"""What workers announce, and how a client joins that to the record."""

import asyncio
import contextlib
import random
from collections import defaultdict
from unittest.mock import AsyncMock, Mock

import msgspec
import pytest

from model_agents.worlds import world_of
from retinue import stream
from retinue.stream import Merger
from retinue.testing import ScriptedReply
from retinue_core.formats.values import from_json
from retinue_proto import events as ev
from retinue_proto.api import Result
from retinue_proto.streams import StreamEvent, TextPage
from support.scripts import by_agent, delegate


def heard(world):
    return [(event.type, event.text or event.name) for event in world.said]


def streamed(world):
    entries = (entry for step in world.events(ev.StepRecorded) for entry in step.entries)
    return [from_json(entry.value)["text"] for entry in entries if entry.is_streamed]


async def test_text_calls_and_results_come_in_order(desk, server):
    server.script = [
        ScriptedReply(pieces=["Let me ", "look."], calls=[("look", {"what": "private"})]),
        ScriptedReply(pieces=["It is ", "here."]),
    ]
    async with desk() as world:
        await world.result(await world.delegate("desk", "Go."))
    assert heard(world) == [
        *(("text", "Let me "), ("text", "look.")),
        *(("tool_call", "look"), ("tool_result", "look")),
        *(("text", "It is "), ("text", "here.")),
    ]
    assert [(e.reply, e.offset) for e in world.said if e.text] == [(1, 0), (1, 7), (2, 0), (2, 6)]
    assert streamed(world) == ["Let me look.", "It is here."]


@pytest.mark.parametrize("cause", ["break", "death", "abort"])
async def test_unfinished_text_is_reset(desk, server, cause):
    first = ScriptedReply(pieces=["Wrong"], fault="break" if cause == "break" else "hang")
    server.script = [first, ScriptedReply(pieces=["Right"])]
    async with desk() as world:
        session = await world.delegate("desk", "Go.")
        await world.run_until(lambda: world.said)
        {"break": lambda: None, "death": world.kill_worker, "abort": lambda: world.abort(session)}[cause]()
        await world.outcome(session)
    assert heard(world) == [("text", "Wrong"), ("reset", ""), *[("text", "Right")] * (cause != "abort")]


async def test_a_server_that_will_not_stream_gives_one_piece(desk, server, engine):
    # That library's own client finds nothing in a whole reply, so the request is sent again for no stream.
    server.script, server.streaming = ["All at once."] * (1 + (engine == "pydantic-ai on its own model")), "ignore"
    async with desk() as world:
        await world.result(await world.delegate("desk", "Go."))
    assert heard(world) == [("text", "All at once.")]


AGENTS = """
@app.guardrail
def quiet(value):
    return retinue.Violation("loud", value.replace("SECRET", "x")) if "SECRET" in str(value) else None

@app.tool(effect="read")
def count(call: retinue.ToolCall) -> int:
    call.progress({"done": 1})
    return 1

@app.tool(effect="read")
async def flood(call: retinue.ToolCall) -> None:
    await call.progress("fine")
    await call.progress("x" * 20_000)

@app.agent
async def coded(ctx, brief):
    return await ctx.call(brief.task)

def guarded(how):
    return {"guardrails": {"output": ["quiet"], "on_violation": how}}

app.model_agent("plain", "You are plain.")
app.model_agent("typed", "You are typed.", output_schema={"type": "integer"})
app.model_agent("redacts", "You are redacts.", delegation={"allow": ["plain"]}, **guarded("sanitize"))
app.model_agent("warns", "You are warns.", **guarded("warn"))
app.model_agent("blocks", "You are blocks.", **guarded("block"))
"""


async def test_deltas_can_be_switched_off(server, tmp_path):
    server.script = ["Quiet."]
    async with world_of(tmp_path, server, AGENTS, stream=False) as world:
        await world.result(await world.delegate("plain", "Go."))
    assert (world.said, streamed(world), server.requests[0].body.get("stream")) == ([], ["Quiet."], False)


async def test_an_answer_that_is_sent_back_for_repair_is_reset(server, tmp_path):
    server.script = [ScriptedReply(pieces=["many"]), ScriptedReply(pieces=["7"])]
    async with world_of(tmp_path, server, AGENTS) as world:
        await world.result(await world.delegate("typed", "Go."))
    assert (heard(world), streamed(world)) == ([("text", "many"), ("reset", ""), ("text", "7")], ["7"])


async def test_guarded_text_is_held_until_it_is_checked(server, tmp_path):
    asking = ScriptedReply("SECRET first", calls=[delegate("plain")])
    server.script = by_agent(redacts=[asking, "A SECRET."], plain=["SECRET below"], blocks=["SECRET"])
    async with world_of(tmp_path, server, AGENTS) as world:
        await world.result(await world.delegate("redacts", "Go."))
        assert (await world.outcome(await world.delegate("blocks", "Go."))).error.code == "blocked"
    assert heard(world) == [("tool_call", "plain"), ("tool_result", "plain"), ("text", "A x.")]
    assert streamed(world) == ["A x."]


async def test_a_guardrail_that_only_warns_holds_nothing(server, tmp_path):
    server.script = [ScriptedReply(pieces=["A ", "SECRET"])]
    async with world_of(tmp_path, server, AGENTS) as world:
        await world.result(await world.delegate("warns", "Go."))
    assert heard(world) == [("text", "A "), ("text", "SECRET")]


MISSION = """
for how in ("warn", "sanitize"):
    plan = {"plan": {"steps": [{"id": "write", "action": "reasoning", "description": "Write.", "phase": "deliver"}]}}
    policies = {"guardrails": {"output": ["quiet"], "onViolation": how}}
    app.mission({"name": how, "goalTemplate": "Write.", "plannerConfig": plan, "policyConfig": policies})
"""


@pytest.mark.parametrize(("mission", "texts"), [("warn", ["A SECRET"]), ("sanitize", [])])
async def test_a_missions_guardrail_holds_the_text_of_its_steps(server, tmp_path, mission, texts):
    server.script = ["A SECRET"]
    async with world_of(tmp_path, server, AGENTS + MISSION) as world:
        await world.result(world.start_mission(mission, {}))
    assert streamed(world) == texts and bool([event for event in world.said if event.text]) == bool(texts)


SDK = """
import asyncio
import agents

@agents.output_guardrail
async def quiet(context, agent, output):
    return agents.GuardrailFunctionOutput(None, "SECRET" in output)

app.openai_agent(agents.Agent("desk", instructions="You are desk.", output_guardrails=[quiet]), model="default")

@agents.input_guardrail(run_in_parallel=True)
async def screen(context, agent, input):
    await asyncio.sleep(0.05)  # Time enough for a model call to overtake it.
    return agents.GuardrailFunctionOutput(None, "SECRET" in str(input))

app.openai_agent(agents.Agent("gate", instructions="You are gate.", input_guardrails=[screen]), model="default")
"""


@pytest.mark.xdist_group("agents_sdk")
async def test_an_sdk_input_guardrail_ends_first_and_so_holds_nothing(server, tmp_path):
    server.script = [ScriptedReply(pieces=["Come ", "in."])]
    async with world_of(tmp_path, server, SDK) as world:
        assert (await world.outcome(await world.delegate("gate", "A SECRET."))).error.code == "guardrail"
        assert not server.requests
        await world.result(await world.delegate("gate", "Hello."))
    assert heard(world) == [("text", "Come "), ("text", "in.")]


@pytest.mark.xdist_group("agents_sdk")
async def test_an_sdk_guardrail_holds_text_and_keeps_it_out_of_the_thread(server, tmp_path):
    server.script = ["A SECRET.", "Nothing to hide."]
    async with world_of(tmp_path, server, SDK) as world:
        assert (await world.outcome(await world.post("desk", "Tell."))).error.code == "guardrail"
        await world.result(await world.post("desk", "Hello."))
    assert heard(world) == [("text", "Nothing to hide.")] and streamed(world) == ["Nothing to hide."]
    assert "SECRET" not in str(server.requests[1].body)


async def test_a_tool_reports_progress(server, tmp_path):
    async with world_of(tmp_path, server, AGENTS) as world:
        await world.result(await world.delegate("coded", "count"))
        assert (await world.outcome(await world.delegate("coded", "flood"))).error.code == "oversized"
    assert heard(world)[:3] == [("tool_call", "count"), ("progress", "count"), ("tool_result", "count")]
    assert [bytes(event.value) for event in world.said if event.type == "progress"] == [b'{"done":1}', b'"fine"']


def test_a_reader_ends_with_the_record_whatever_it_misses():
    for seed in range(500):
        read_with_losses(seed)


def read_with_losses(seed):
    """Attempts die in mid-reply and talk on after that, live events are lost, and the record is read at any time."""
    chance, merger, read = random.Random(seed), Merger("s"), defaultdict(str)
    record, known, attempt, late = [], 0, 1, []

    def show(events):
        for event in events:
            assert event.type != "text" or event.offset == len(read[event.reply]), "a gap or a repeat"
            read[event.reply] = read[event.reply] + event.text if event.type == "text" else ""

    def catch_up():
        nonlocal known
        for text in record[known:]:
            show(merger.recorded(StreamEvent("s", 1, 0, "text", text)))
        known = len(record)

    for reply in range(1, 6):
        for is_kept in [*[False] * chance.choice((0, 0, 1, 2)), reply < 5]:
            pieces = [chance.choice(("a", "b", "ab")) for _ in range(chance.randint(1, 4))]
            for at, piece in enumerate(pieces):
                late.append(StreamEvent("s", 1, attempt, "text", piece, reply, len("".join(pieces[:at]))))
                while late and chance.random() < 0.7:
                    event = late.pop(0 if chance.random() < 0.9 else -1)
                    if merger.is_behind(event) or chance.random() < 0.1:
                        catch_up()
                    show(merger.live(event) if chance.random() < 0.85 else ())
            record += ["".join(pieces)] * is_kept
            attempt += not is_kept and chance.random() < 0.5
    catch_up()
    show(merger.end(Result("s", "aborted")))
    assert [text for _, text in sorted(read.items()) if text] == record, seed


CALL = StreamEvent("s", 1, 0, "tool_call", call=2, name="look")


async def first_call_told(meanwhile):
    """The record gets CALL just too late for the first read, during which `meanwhile` can announce events."""

    async def listen(_subject, take):
        bus.announce = lambda event: take(Mock(data=msgspec.json.encode(event)))

    async def read(request):
        if request.after is None:
            meanwhile(bus.announce)
        return TextPage([CALL] if request.after == "before" else [], "after" if request.after else "before", False)

    bus = Mock(listen=listen, unsubscribe=AsyncMock())
    events = stream.follow(bus, "s", read, lambda _: asyncio.Event().wait())
    async with asyncio.timeout(30), contextlib.aclosing(events):
        return await anext(event async for event in events if event.type != "progress")


async def test_a_call_that_is_announced_during_a_read_needs_no_poll(monkeypatch):
    monkeypatch.setattr(stream, "FIRST_POLL", 3600)
    assert await first_call_told(lambda announce: announce(CALL)) == CALL


async def test_progress_does_not_put_off_the_poll_that_finds_a_missed_call(monkeypatch):
    def report_for_ever(announce):
        announce(StreamEvent("s", 2, 1, "progress", call=2, name="look", value=1))
        if not told.done():
            asyncio.get_running_loop().call_soon(report_for_ever, announce)

    monkeypatch.setattr(stream, "FIRST_POLL", 0.2)
    told = asyncio.create_task(first_call_told(report_for_ever))
    assert await told == CALL
