"""Conversations that outgrow their model's window. The scripted model server refuses a call that has no result."""

import json
import random
import re
import threading

import pytest

from model_agents.worlds import transcript, world_of
from retinue.testing import ScriptedFailure, ScriptedModelServer, ScriptedReply
from retinue_proto import events as ev
from retinue_proto.conversation import Reply, Summary, ToolResult, ToolUse, UserMessage
from retinue_worker.llm import summaries
from retinue_worker.llm.conversation import Conversation
from retinue_worker.llm.view import View
from support.scripts import calls, told, who
from support.system import BreakableSystem
from support.waiting import until

APP = """
@app.tool(effect="read")
async def read(page: int, size: int, filler: str = "word ") -> str:
    return f"<start {page}> {filler * (size // len(filler.encode()))} <end {page}>"

app.model_agent("reader", "You are reader.", tools=[read], limits={"max_requests": 200})
app.model_agent("rigid", "You are reader.", tools=[read], compaction=False)
app.model_agent("frugal", "You are reader.", tools=[read], limits={"max_requests": 3})
"""
CUT = "[Cut to fit the context window"


def is_summary(request):
    return request.instructions == summaries.INSTRUCTIONS


def marks(request, which="start"):
    text = " ".join([request.user_text, *told(request)])
    return sorted({int(page) for page in re.findall(rf"<{which} (\d+)>", text)})


def reading(*turns, filler="word ", limit=None):
    """A model that reads pages of these sizes, turn by turn, and answers with those whose start and end it knows of."""
    numbered, number = [], iter(range(1000))
    for sizes in turns:
        numbered.append([{"page": next(number), "size": size, "filler": filler} for size in sizes])

    def script(request):
        if limit and len(json.dumps(request.body, ensure_ascii=False).encode()) > limit:
            return ScriptedFailure(413, "Too large.")  # It states no window.
        if is_summary(request):
            return " ".join(f"<{which} {page}>" for which in ("start", "end") for page in marks(request, which))
        known = marks(request)
        if due := next((turn for turn in numbered if turn[-1]["page"] > max(known, default=-1)), None):
            return calls(*(("read", args) for args in due))
        return json.dumps(sorted(set(known) & set(marks(request, "end"))))

    return script


@pytest.fixture
def server():
    with ScriptedModelServer(context_bytes=32_000) as running:
        yield running


@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic"])
async def test_100_kb_of_results_pass_through_32_kb(server, tmp_path, provider):
    server.script = reading(*[[10_000]] * 10)
    brief = {"task": "Read them all.", "constraints": ["Miss none."]}
    async with world_of(tmp_path, server, APP, provider) as world:
        session = await world.delegate("reader", brief)
        assert json.loads(await world.result(session)) == list(range(10))
        entries = await transcript(world, session)
        counted = sum(event.usage.requests for event in world.events(ev.Spent))
    assert [len(entry["content"]) > 10_000 for entry in entries if entry["type"] == "result"] == [True] * 10
    assert sum(entry["type"] == "summary" for entry in entries) == sum(map(is_summary, server.requests)) > 0
    assert server.refused == 1
    assert counted == len(server.requests) <= 17
    assert all("Read them all.\n\nConstraints:\n- Miss none." in request.user_text for request in server.requests)


async def test_a_known_window_is_never_passed_and_leaves_room_to_answer(server, tmp_path):
    server.script = reading(*[[7_000]] * 8)
    async with world_of(tmp_path, server, APP, context_window=8000, max_tokens=8000) as world:
        assert json.loads(await world.result(await world.delegate("reader", "Read."))) == list(range(8))
    assert server.refused == 0
    for request in server.requests:
        assert 1000 < request.max_tokens <= 8000 - len(json.dumps(request.body)) // 4


@pytest.mark.parametrize("states_window", [True, False])
async def test_a_result_that_is_too_large_alone_is_cut(server, tmp_path, states_window):
    server.context_bytes = 32_000 if states_window else None
    server.script = reading([60_000], limit=32_000)
    async with world_of(tmp_path, server, APP) as world:
        assert await world.result(await world.delegate("reader", "Read.")) == "[0]"
    [result] = told(server.requests[-1])
    assert CUT in result
    assert len(result) > 14_000
    assert not any(map(is_summary, server.requests))


async def test_results_of_one_turn_that_fit_only_singly_are_all_read(server, tmp_path):
    server.script = reading([10_000] * 10)
    async with world_of(tmp_path, server, APP) as world:
        assert json.loads(await world.result(await world.delegate("reader", "Read."))) == list(range(10))
    assert not any(CUT in json.dumps(request.body) for request in server.requests)
    assert len(told(server.requests[-1])) == 10


async def test_any_conversation_ends_whatever_the_window(server, tmp_path):
    server.context_bytes = None
    async with world_of(tmp_path, server, APP) as world:
        for seed in range(12):
            dice = random.Random(seed)
            sizes = [0, 200, 3000, 20_000, 70_000]
            turns = [dice.choices(sizes, k=dice.choice([1, 1, 2, 6])) for _ in range(dice.randint(1, 5))]
            limit, filler = dice.choice([8000, 16_000, 50_000]), dice.choice(["word ", "語", '"\n', "\x01"])
            server.script = reading(*turns, filler=filler, limit=limit)
            task = "Read. " * dice.choice([1, limit // 20])
            outcome = await world.outcome(await world.delegate("reader", task))
            assert outcome.status == "completed", (seed, outcome)
            assert task in server.requests[-1].user_text


async def test_a_summary_that_runs_on_is_cut_and_used(server, tmp_path):
    script = reading(*[[12_000]] * 4)
    server.script = lambda request: script(request) + " and so on" * 9000 if is_summary(request) else script(request)
    async with world_of(tmp_path, server, APP) as world:
        assert json.loads(await world.result(await world.delegate("reader", "Read."))) == [0, 1, 2, 3]


@pytest.mark.parametrize("settings", [{}, {"context_window": 4000}], ids=["refused", "stated"])
async def test_a_brief_that_does_not_fit_fails_with_advice(server, tmp_path, settings):
    server.context_bytes, server.script = None if settings else 32_000, ["Unreached."]
    async with world_of(tmp_path, server, APP, **settings) as world:
        error = (await world.outcome(await world.delegate("reader", "Read. " * 8000))).error
    assert error.code == "model_request"
    assert "these alone do not fit" in error.message
    assert len(server.requests) <= (0 if settings else 2)


async def test_it_can_be_switched_off(server, tmp_path):
    server.script = reading([60_000])
    async with world_of(tmp_path, server, APP, context_window=8000) as world:
        error = (await world.outcome(await world.delegate("rigid", "Read."))).error
    assert (error.code, len(server.requests)) == ("model_request", 2)
    assert "`compaction: false`" in error.message


async def test_a_summary_needs_budget(server, tmp_path):
    server.script = reading(*[[10_000]] * 4)
    async with world_of(tmp_path, server, APP, context_window=8000) as world:
        assert (await world.outcome(await world.delegate("frugal", "Read."))).error.code == "budget"
    assert len(server.requests) == 3


async def test_a_hand_off_takes_the_summary_along_and_fits_its_own_model(server, tmp_path):
    code = f"""{APP}
app.model_agent("closer", "You are closer.", model="small")
app.model_agent("opener", "You are reader.", tools=[read], handoffs=["closer"], delegation={{"allow": ["closer"]}})
"""
    script = reading(*[[10_000]] * 4)

    def handing_off(request):
        reply = script(request)
        return calls(("handoff", {"agent": "closer"})) if who(request) == "reader" and isinstance(reply, str) else reply

    server.script = handing_off
    small = {"small": {"model": "small", "context_window": 2000}}
    async with world_of(tmp_path, server, code, models=small) as world:
        assert json.loads(await world.result(await world.delegate("opener", "Read."))) == [0, 1, 2, 3]
    assert max(len(json.dumps(request.body)) for request in server.requests if request.model == "small") < 8000


async def test_a_colleague_is_answered_from_a_transcript_that_no_longer_fits(server, tmp_path):
    code = f"""{APP}
app.model_agent("asker", "You are asker.")
app.model_agent("lead", "You are reader.", tools=[read], delegation={{"allow": ["asker"]}})
"""
    script = reading(*[[9000]] * 3)

    def team(request):
        if who(request) == "asker":
            question = {"agent": "parent", "question": "Which pages? " * 500}
            return told(request)[0] if request.turn else calls(("ask_colleague", question))
        reply = script(request)
        if "delegate" not in request.tools or not isinstance(reply, str):
            return reply
        asked = [result.content for result in request.tool_results if result.name == "delegate"]
        return asked[0] if asked else calls(("delegate", {"agent": "asker", "task": "Ask."}))

    server.script = team
    async with world_of(tmp_path, server, code) as world:
        session = await world.delegate("lead", "Read.")
        assert await world.result(session) == "[0, 1, 2]"
    assert any(map(is_summary, server.requests))


async def test_results_in_a_missions_prompt_and_before_a_judge_are_cut(server, tmp_path):
    steps = [
        {
            "id": "long",
            "action": "tool_call",
            "phase": "gather",
            "toolName": "read",
            "args": {"page": 0, "size": 60_000},
        },
        {"id": "short", "action": "tool_call", "phase": "gather", "toolName": "read", "args": {"page": 1, "size": 900}},
        {"id": "think", "action": "reasoning", "phase": "deliver", "tools": [], "description": "Weigh {{steps.long}}."},
    ]
    mission = {"goalTemplate": "Report", "plannerConfig": {"strategy": "tree-of-thought", "plan": {"steps": steps}}}
    server.script = lambda r: (
        '{"scores": [1, 3, 2]}' if "candidate-1" in r.user_text else f"{marks(r, 'end')}{' so' * 4000}"
    )
    async with world_of(tmp_path, server, f"{APP}\napp.mission({mission!r}, name='report')", max_tokens=4000) as world:
        server.context_bytes = 54_000
        assert (await world.result(world.start_mission("report", {}))).startswith("[0, 1]")
    judged = server.requests[-1].user_text
    assert CUT in judged
    assert f"<start 1> {'word ' * 180} <end 1>" in judged
    assert "Weigh [the data" in judged


async def test_thinking_counts_in_the_next_bound_and_a_fallbacks_count_does_not(server, tmp_path):
    def script(request):
        if request.model == "scripted" and request.turn == 1:
            return ScriptedFailure(404)
        if request.turn == 2:
            return "Done."
        thought = {"thinking": "Hm.", "output_tokens": 3000, "input_tokens": 5000}
        usage = {"input_tokens": 10} if request.turn else thought
        return ScriptedReply(calls=[("read", {"page": 0, "size": 0})], **usage)

    server.script = script
    async with world_of(tmp_path, server, APP, models={"other": {"model": "other"}}, fallback=["other"]) as world:
        await world.result(await world.delegate("reader", "Read."))
        _, second, _, third = (event.usage.input_tokens for event in world.events(ev.Reserved))
    assert 8000 < second < third


def test_the_view_only_grows_between_compactions():
    """So a late request translates only the turns that are new."""
    turns = Conversation([UserMessage(("Read.",))])

    def exchange(id):
        turns.extend([Reply(tool_calls=(ToolUse(id, "read", "{}"),)), ToolResult(id, "read", "Text.")])

    view = View(turns)
    exchange("a")
    assert view.for_model() is turns
    view.add(Summary("So far.", 3, 3))
    shown = view.for_model()
    exchange("b")
    assert view.for_model() is shown
    assert shown[1:] == turns[3:]
    assert shown.tally().call_ids == {"a", "b"}


@pytest.mark.slow
async def test_a_worker_is_killed_while_a_summary_is_being_written(server, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "app.py").write_text(f"import retinue\napp = retinue.App()\n{APP}")
    (project / "retinue.yaml").write_text(json.dumps({"models": {"default": server.model_config()}}))
    script, is_killed = reading(*[[10_000]] * 10), threading.Event()

    def stalling(request):
        if is_summary(request) and sum(map(is_summary, server.requests)) == 2:
            is_killed.wait(60)
        return script(request)

    server.script = stalling
    with BreakableSystem(project) as system:
        async with system.client() as client:
            session = await client.delegate("reader", "Read.")
            await until(lambda: sum(map(is_summary, server.requests)) == 2)
            await system.kill("worker")
            is_killed.set()
            result = await client.result(session)
            entries = (await client.transcript(session, 1)).entries
    assert json.loads(result.result) == list(range(10))
    assert result.usage.tool_calls == 10
    written = [entry for entry in entries if entry.label == "compaction" and entry.value["type"] == "summary"]
    assert sum(map(is_summary, server.requests)) == len(written) + 1
