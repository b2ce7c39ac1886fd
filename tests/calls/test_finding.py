"""Finding sessions and adding up their spend, with the real kernel and projection in one process."""

import contextlib
import itertools
import random
import sqlite3
from collections import Counter
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import astuple

from retinue.testing import ScriptedFailure, ScriptedReply
from retinue_core.service.database import Database
from retinue_projection.history import History
from retinue_projection.live import LiveViews
from retinue_projection.presence import Presence
from retinue_projection.receipts import spend_by_name
from retinue_projection.schema import SCHEMA
from retinue_projection.sessions import Sessions
from retinue_projection.threads import LAST_POSITION
from retinue_projection.views import SessionView
from retinue_proto import codec, limits
from retinue_proto import events as ev
from retinue_proto.base import NO_USAGE, RetinueError, Usage
from retinue_proto.finding import SpendRequest, Unpriced
from retinue_proto.reports import ListRequest
from retinue_proto.work import Heartbeat
from support.scripts import calls, delegate, who

AGENTS = """
@app.tool(effect="read")
async def look() -> int:
    return 1

@app.agent
async def quiet(ctx, brief):
    await ctx.call(look)

@app.agent
async def loud(ctx, brief):
    if brief.task == "fail":
        raise ValueError("No.")
    return brief.data and {"said": [brief.data[::-1]]}

@app.agent
async def asker(ctx, brief):
    await asyncio.gather(*(ctx.ask_user("Go on?") for _ in range(brief.data or 1)))
"""


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


async def found(world, presence=None, limit=100, history=None, **filters):
    """Every page of it."""
    history = history or world.history
    await history.search.catch_up(world.blobs.get)
    sessions = Sessions(SimpleNamespace(views=LiveViews(history)), history, None, presence or Presence(), None)
    ids, before = [], LAST_POSITION
    while page := await sessions.matching(ListRequest(**filters), before, limit):
        ids, before = ids + [view.id for view in page], page[-1].position
    return ids


async def spent(history, by, **period):
    report = await history.spend.report(SpendRequest(by, **period))
    assert astuple(sum((row.usage for row in report.rows), NO_USAGE)) == pytest.approx(astuple(report.total.usage))
    return {row.key: row for row in report.rows} | {"total": report.total}


@contextlib.asynccontextmanager
async def rebuilt(world, path):
    """With one flush, where the world had many."""
    database, views = await Database.open(path, SCHEMA), {}
    history = History(database)
    try:
        for position, commit in enumerate(world.commits, 1):
            view = views.setdefault(commit.session, SessionView(commit.session))
            history.record(view, commit, view.fold(commit, Counter()), position)
            database.advance(position)
        yield history
    finally:
        await database.close()


async def test_any_mix_of_filters_pages_through_what_a_plain_comparison_gives(project, tmp_path):
    choose, facts = random.Random(1), {}
    async with project(AGENTS) as world:
        began = world.now
        for _ in range(40):
            world.now = began + choose.randrange(10)  # Positions do not follow time.
            name, text, tier = choose.choice(["loud", "asker"]), choose.choice(["fail", "pass"]), choose.choice("ab")
            session = await world.delegate(name, text, labels={"tier": tier})
            status = "live" if name == "asker" else "failed" if text == "fail" else "completed"
            facts[session] = {"name": name, "text": text, "labels": {"tier": tier}, "status": status, "at": world.now}
            await (world.settle() if choose.random() < 0.5 else found(world))
        await world.settle()
        options = [
            [{"name": "loud"}, {"name": "nobody"}],
            [{"text": "fail"}],
            [{"labels": {"tier": "a"}}],
            [{"status": "live"}, {"status": "failed"}],
            [{"since": at(began + 3), "until": at(began + 7)}],
        ]
        async with rebuilt(world, tmp_path / "again.db") as again:
            for chosen in itertools.product(*([{}, *each] for each in options)):
                filters = {key: value for each in chosen for key, value in each.items()}
                expected = [
                    session
                    for session, fact in reversed(facts.items())
                    if all(fact[key] == filters[key] for key in fact.keys() & filters.keys())
                    and ("since" not in filters or began + 3 <= fact["at"] < began + 7)
                ]
                assert await found(world, limit=7, **filters) == expected, filters
                assert await found(world, history=again, **filters) == expected, filters
        assert await found(world, since=at(began + 10)) == []
        with pytest.raises(RetinueError, match="Swap them"):
            await found(world, since=at(began + 1), until=at(began))


TEXTS = {
    "Refund order A-1001 for Ann.Lee@Example.com": ["a-1001", "REFUND ann.lee@example.com", "#A-1001, & refund"],
    "Order 1001 is a B-10012, NOT near": ['"b-10012', "NOT", "near* order:", "NEAR(", "b_10012"],
    "Die Straße nach İzmir, ΟΔΟΣ, Привет": ["STRASSE", "izmir", "οδος", "пРИВЕТ"],
    "東京都の注文Ｘ９を返金 환불해주세요": ["東京", "京", "返金 x9", "환불"],
    "किताब वापस cafe\u0301 🔥": ["किताब", "CAFÉ", "🔥"],
}
ABSENT = ["a-100", "refund izmir", "refund OR izmir", "ref*", "ref%", "京東", "कि", "task", "secret", "tags:x", "quiet"]


async def test_words_are_found_as_people_type_them_and_are_never_syntax(project):
    async with project(AGENTS) as world:
        sessions = {text: await world.delegate("quiet", text, context={"key": "secret"}) for text in TEXTS}
        for text, queries in TEXTS.items():
            for query in queries:
                assert await found(world, text=query) == [sessions[text]], query
        for query in ABSENT:
            assert await found(world, text=query) == [], query
        for query, fix in ("", "Give a word"), ('" * -', "Give a word"), ("a " * limits.QUERY_CHARACTERS, "fewer"):
            with pytest.raises(RetinueError, match=fix):
                await found(world, text=query)


@pytest.mark.parametrize("padding", [limits.SEARCHED_CHARACTERS, limits.INLINE_VALUE_BYTES], ids=["inline", "stored"])
async def test_the_opening_of_an_input_and_of_a_result_is_searched(project, padding):
    async with project(AGENTS) as world:
        session = await world.delegate("loud", {"task": "Order 7", "data": f"early{' ' * padding}drawer"})
        assert (await found(world, text="7 early"), await found(world, text="reward")) == ([session], [])
        await world.settle()
        assert await found(world, text="early reward", status="completed") == [session]
        assert await found(world, text="drawer") == await found(world, text="ylrae") == []


async def test_a_thread_has_its_queued_turns_too(project, server):
    async with project("", agents_talker="{prompt: Talk.}") as world:
        turns = [await world.post("talker", "Hi", thread) for thread in ("one", "two", "one")]
        assert await found(world, thread="one") == [turns[2], turns[0]]


@pytest.mark.parametrize("questions", [1, limits.FRAME_VALUE_TASKS])
async def test_a_session_is_blocked_only_while_it_needs_code_that_no_worker_has(project, questions):
    async with project(AGENTS) as world:
        waiting = await world.delegate("asker", {"task": "Wait", "data": questions})
        answered = await world.delegate("asker", "Go", labels={"tier": "a"})
        await world.settle()
        world.decide(next(key for key in world.requests if key[0] == answered), "answer", answer="Yes")
        new = await world.delegate("quiet", "Go")
        presence = Presence()
        assert await found(world, presence, status="blocked") == []  # It has not listened for long enough.
        presence._sure_from = 0
        assert await found(world, presence, limit=1, status="blocked") == [new, answered]
        assert await found(world, presence, status="blocked", labels={"tier": "a"}) == [answered]
        beat = Heartbeat("worker", routes=(world.catalog.agents["quiet"].route,))
        await presence.hear(SimpleNamespace(data=codec.pack(beat)))
        assert await found(world, presence, status="blocked") == [answered]
        assert waiting in await found(world, presence, status="live")


async def test_a_session_whose_code_has_changed_is_blocked(project):
    code = """
    @app.agent
    async def fickle(ctx, brief):
        await (ctx.sleep(1) if ran else ctx.ask_user("Go on?"))
    """
    async with project(code) as world:
        session = await world.delegate("fickle", "Go")
        await world.settle()
        world.ran.append("changed")
        world.kill_worker()
        world.decide(next(iter(world.requests)), "answer", answer="Yes")
        await world.settle()
        assert await found(world, status="blocked") == [session]


async def test_spend_follows_fallbacks_refunds_hand_offs_and_delegation(project, server, tmp_path):
    def script(request):
        if request.model in ("default", "limited"):
            return ScriptedFailure(503 if request.model == "default" else 429)
        usage = {"input_tokens": 100, "output_tokens": 10}
        if who(request) != "lead":
            return ScriptedReply("Done", **usage)
        return calls(("handoff", {"agent": "closer"}) if request.turn else delegate("quiet"), **usage)

    server.script = script
    base = {"provider": "openai-compatible", "base_url": "http://127.0.0.1:9/v1", "patience": "0s"}
    price = {"price": {"input": 1000, "output": 0}}
    entries = {"default": price | {"fallback": ["limited", "paid"]}, "limited": {}, "paid": price, "free": {}}
    settings = {"models": {name: base | {"model": name} | entry for name, entry in entries.items()}}
    lead = "{prompt: You are lead., handoffs: [closer], delegation: {allow: [quiet, closer], max_depth: 2}}"
    files = {"agents_lead": lead, "agents_closer": "{prompt: You are closer., model: free}"}
    async with project(AGENTS, settings=settings, **files) as world:
        world.after_command = lambda _: world.history._queue_changed_rows()
        first = await world.delegate("lead", "Go", labels={"tenant": "acme", "agent": "007"})
        assert await world.result(first) == "Done"
        world.now += 60
        await world.result(await world.delegate("quiet", "Go"))

        by_model = await spent(world.history, "model")
        assert {key: row.usage for key, row in by_model.items()} == {
            "paid": Usage(2, 0, 200, 20, 220, 0.2),
            "free": Usage(1, 0, 100, 10, 110),
            "default": Usage(2),
            None: Usage(tool_calls=2),
            "total": sum((event.usage for event in world.events(ev.Spent)), NO_USAGE),
        }
        free = Unpriced(1, 110, ("free",))
        assert {key: row.unpriced for key, row in by_model.items() if row.unpriced.models} == {
            "free": free,
            "total": free,
        }
        by_agent = await spent(world.history, "agent", until=at(world.now))
        del by_agent["total"]
        assert {key: row.usage for key, row in by_agent.items()} == spend_by_name(await world.history.all_tasks(first))
        by_tenant = await spent(world.history, "tenant")
        assert (by_tenant["acme"].unpriced, by_tenant[None].usage) == (free, Usage(tool_calls=1))
        assert [*await spent(world.history, "label:agent")] == ["007", None, "total"]
        assert [*await spent(world.history, "tenant", since=at(world.now))] == [None, "total"]
        assert [*await spent(world.history, "tenant", since=at(world.now + 1))] == ["total"]
        async with rebuilt(world, tmp_path / "again.db") as again:
            for by in ("agent", "model", "tenant"):
                assert await spent(again, by) == await spent(world.history, by)
        with pytest.raises(RetinueError, match="agent, model or a label's key"):
            await spent(world.history, "label:")


async def test_a_report_is_cut_at_a_page_and_its_total_is_not(project, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_ITEMS", 2)
    async with project(AGENTS) as world:
        for user in "abc":
            await world.result(await world.delegate("quiet", "Go", labels={"user": user}))
        report = await world.history.spend.report(SpendRequest("user"))
        assert ([row.key for row in report.rows], report.is_cut, report.total.usage.tool_calls) == (["a", "b"], True, 3)


async def test_a_prune_leaves_nothing_of_a_session_in_the_index(project, tmp_path):
    async with project(AGENTS) as world:
        await world.result(await world.delegate("quiet", "zzforgotten"))
        await world.result(await world.delegate("quiet", "large " * 10_000))
        kept = await world.delegate("asker", "kept")
        assert await world.history.pruning.forget(world.now + 1) == 2
        with contextlib.closing(sqlite3.connect(tmp_path / "projection.db")) as file:
            counts = [file.execute(f"SELECT count(*) FROM {name}").fetchone() for name in ("search", "unread", "spend")]
            assert counts == [(1,), (0,), (0,)]
            assert not any(b"forgotten" in block for (block,) in file.execute("SELECT block FROM search_data"))
        assert await found(world, text="kept") == [kept]


async def test_a_read_waits_for_a_session_that_is_about_to_start():
    """JetStream acknowledges a published request a moment before its session starts."""
    view = SessionView("s1")

    async def fold_until(has_started):
        assert not has_started()
        view.seq = 1
        assert has_started()

    projector = SimpleNamespace(views=SimpleNamespace(find=AsyncMock(return_value=view)))
    reader = SimpleNamespace(catch_up=AsyncMock(), until=fold_until)
    assert (await Sessions(projector, None, reader, None, None).started("s1")).seq == 1
