"""What a list of sessions finds and shows, with the real kernel and projection in one process."""

import json
from types import SimpleNamespace

import pytest

from retinue_core.formats.money import dollars
from retinue_core.formats.values import from_json
from retinue_projection.live import LiveViews
from retinue_projection.presence import Presence
from retinue_projection.sessions import Sessions
from retinue_projection.threads import LAST_POSITION
from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.reports import ListRequest
from support.scripts import calls

AGENTS = """
@app.tool(effect="read")
async def pay(amount: int) -> int:
    return amount

@app.agent
async def payer(ctx, brief):
    return await ctx.call(pay, amount=brief.data or 1)

@app.agent
async def sleeper(ctx, brief):
    await ctx.sleep(9000)

@app.agent(delegation={"allow": ["sleeper"]})
async def starter(ctx, brief):
    await ctx.delegate("sleeper", "Go on", background=True)

@app.agent
async def loud(ctx, brief):
    raise ValueError(brief.task[:500])
"""
DENY = "rules: [{tool: pay, when: {properties: {amount: {minimum: 500}}}, action: deny}]\n"
STEP = {"id": "a", "phase": "deliver", "action": "tool_call", "toolName": "pay", "args": {"amount": 900}}
BILL = json.dumps({"goalTemplate": "Pay", "plannerConfig": {"plan": {"steps": [STEP]}}})


async def rows(world, limit=100, **filters):
    """Every page of it, by id."""
    projector = SimpleNamespace(views=LiveViews(world.history), read_once=world.blobs.get)
    sessions, found, before = Sessions(projector, world.history, None, Presence(), None), {}, LAST_POSITION
    while page := await sessions.matching(ListRequest(**filters), before, limit):
        found |= {row.session: row for row in await sessions.summaries(page)}
        before = page[-1].position
    return found


async def test_open_has_a_completed_root_with_background_work_and_live_does_not(project):
    async with project(AGENTS) as world:
        _, behind, live = [await world.delegate(agent, "Go") for agent in ("payer", "starter", "sleeper")]
        await world.settle()
        assert list(await rows(world, status="live")) == [live]
        assert list(await rows(world, status="open", limit=1)) == [live, behind]
        assert list(await rows(world, status="open", name="starter")) == [behind]
        world.abort(behind)
        assert [row.aborting for row in (await rows(world)).values()] == [False, True, False]
        await world.settle()
        assert list(await rows(world, status="open")) == [live]
        assert not any(row.aborting for row in (await rows(world)).values())


async def test_search_finds_a_part_of_an_id_a_name_or_words(project):
    async with project(AGENTS) as world:
        first = await world.delegate("payer", "Pay order A-1001", labels={"tier": "a"})
        second = await world.delegate("sleeper", f"After {first} the payer rests")
        await world.settle()
        for filters, expected in [
            ({"search": f" {second[1:].upper()} "}, [second]),
            ({"search": first}, [second, first]),
            ({"search": "payer"}, [second, first]),
            ({"search": "a-1001 ORDER"}, [first]),
            ({"search": "payer", "labels": {"tier": "a"}}, [first]),
            ({"search": "payer", "status": "open", "text": "rests"}, [second]),
            ({"search": '%"'}, []),
        ]:
            assert list(await rows(world, limit=1, **filters)) == expected, filters
        with pytest.raises(RetinueError, match="fewer words"):
            await rows(world, search="x" * (limits.QUERY_CHARACTERS + 1))


async def test_a_row_has_the_beginning_of_its_brief_and_of_its_error(project):
    large = "é" * limits.INLINE_VALUE_BYTES
    async with project(AGENTS, missions_bill=BILL) as world:
        fine, failed = await world.delegate("payer", "Pay"), await world.delegate("loud", large)
        mission, bare = world.start_mission("bill", {"order": 7}), world.start_mission("bill", {})
        await world.settle()
        found = await rows(world)
    assert (found[fine].brief, found[fine].error) == ("Pay", None)
    assert found[failed].brief == large[: limits.PREVIEW_CHARACTERS] + "…"
    assert found[failed].error.message == f"ValueError: {large}"[: limits.PREVIEW_CHARACTERS] + "…"
    assert (found[mission].brief, found[bare].brief) == ('{"order":7}', None)


async def test_a_refused_call_is_recorded_with_its_arguments(project, server):
    server.script = lambda request: "Done." if request.turn else calls(("pay", {"amount": 700}), ("pya", {"to": "x"}))
    files = {"project": DENY, "missions_bill": BILL, "agents_clerk": "{prompt: Pay., tools: [pay]}"}
    async with project(AGENTS, **files) as world:
        await world.outcome(await world.delegate("payer", {"task": "Pay", "data": 600}))
        await world.outcome(await world.delegate("clerk", "Pay"))
        await world.outcome(world.start_mission("bill", {}))
        asked = [from_json(event.spec.input) for event in world.events(ev.TaskRefused)]
    assert asked == [{"amount": 600}, {"amount": 700}, {"to": "x"}, {"amount": 900}]


def test_no_cost_reads_as_nothing():
    amounts = 0, 3e-6, 3.456e-7, 0.002, 0.01234, 12.5
    assert " ".join(map(dollars, amounts)) == "$0.0000 $0.000003 $0.000000346 $0.0020 $0.0123 $12.5000"
