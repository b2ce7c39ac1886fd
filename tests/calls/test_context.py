"""`ctx.first`, `as_type`, what a replay cannot repeat, and rules on built-in tools."""

import itertools
import textwrap

import pytest

from retinue_proto import events as ev
from retinue_proto.commands import Step
from support.scripts import calls, codes, delegate

RACE = """
hangs, fails = [], []

@app.tool(effect="read")
async def work(name: str):
    ran.append(name)
    await asyncio.sleep(60 * (name in hangs))
    return name

def stamp():
    ran.append("stamp")
    return 1 / (not fails.pop()) if fails else "stamped"

@app.agent
async def racer(ctx, brief):
    slow = ctx.call(work, "slow")
    index, outcome = await ctx.first([slow, ctx.sleep("1m") if brief.task == "timer" else ctx.call(work, "quick")])
    [loser] = await ctx.join([slow])
    return [index, outcome.result, loser.status, await ctx.step(stamp), await ctx.step(stamp)]
"""


async def run_race(world, session):
    await world.run_until(lambda: "slow" in world.ran)
    world.pass_time(world.now + 60)
    return await world.outcome(session)


async def test_the_first_wins_and_the_rest_are_aborted_whenever_the_worker_dies(project):
    async with project(RACE) as world:
        world.app["hangs"].append("slow")
        for deadly in itertools.count():
            steps = itertools.count()
            world.after_command = lambda command, steps=steps, deadly=deadly: (
                isinstance(command, Step) and next(steps) == deadly and world.kill_worker()
            )
            result = await world.result(await world.delegate("racer", "hedge"))
            assert result == [1, "quick", "aborted", "stamped", "stamped"]
            if next(steps) <= deadly:
                break
        assert deadly > 5


async def test_a_call_that_beats_its_timer_wins(project):
    async with project(RACE) as world:
        assert (await world.result(await world.delegate("racer", "timer")))[:3] == [0, "slow", "completed"]
        assert world.now == world.commits[0].at


async def test_a_retry_runs_a_race_that_timed_out_again(project):
    async with project(RACE) as world:
        world.app["hangs"].append("slow")
        world.app["fails"].append(True)
        first = await world.delegate("racer", "timer")
        assert (await run_race(world, first)).error.code == "exception"
        world.app["hangs"].clear()
        assert (await world.result(world.retry(first)))[:3] == [0, "slow", "completed"]


async def test_a_retry_keeps_a_race_that_was_won_and_the_steps_after_it(project):
    async with project(RACE) as world:
        world.app["hangs"].append("slow")
        world.app["fails"] += [True, False]
        first = await world.delegate("racer", "hedge")
        assert (await world.outcome(first)).error.code == "exception"
        world.ran.clear()
        assert await world.result(world.retry(first)) == [1, "quick", "aborted", 1.0, "stamped"]
        assert world.ran == ["stamp"]


async def test_a_retry_runs_a_loser_again_unless_it_takes_over_that_race(project):
    code = RACE + textwrap.dedent("""
    @app.agent
    async def fallback(ctx, brief):
        with contextlib.suppress(retinue.TaskFailed):
            await ctx.step(stamp)
            return await ctx.call(work, "slow")
        await ctx.first([ctx.call(work, "slow"), ctx.call(work, "quick")])
        raise ValueError
    """)
    async with project("import contextlib" + code) as world:
        world.app["hangs"].append("slow")
        world.app["fails"].append(True)
        first = await world.delegate("fallback", "Go")
        assert (await world.outcome(first)).error.code == "exception"
        world.app["hangs"].clear()
        assert await world.result(world.retry(first)) == "slow"


async def test_races_that_run_side_by_side_are_all_watched(project):
    code = """
    @app.tool(effect="once", approval=True)
    def pay(): ...

    @app.agent
    async def racer(ctx, brief):
        await asyncio.gather(ctx.first([ctx.sleep("2h")]), ctx.first([ctx.call(pay), ctx.sleep("1s")]))
    """
    async with project(code) as world:
        session = await world.delegate("racer", "Go")
        await world.run_until(lambda: world.requests)
        await world.settle()
        world.pass_time(world.now + 60)
        await world.settle()
        assert [event.closure for event in world.events(ev.RequestClosed)] == ["withdrawn"]
        assert (await world.outcome(session)).status == "completed"


async def test_of_calls_that_had_all_ended_the_earliest_wins(project):
    code = """
    @app.agent
    async def late(ctx, brief):
        timers = [ctx.sleep("2m"), ctx.sleep("1m")]
        await ctx.sleep("1h")
        return (await ctx.first(timers))[0]
    """
    async with project(code) as world:
        assert await world.result(await world.delegate("late", "Go")) == 1


@pytest.mark.parametrize(
    "body",
    [
        "async with asyncio.timeout(0.01): await ctx.sleep('1h')",
        "await asyncio.wait_for(ctx.sleep('1h'), 0.01)",
        "await asyncio.wait_for(ctx.step(asyncio.sleep, 60), 0.01)",
    ],
)
@pytest.mark.parametrize("then", ["return 'timed out'", "await ctx.step(ran.append, 'went on')", "raise"])
async def test_an_asyncio_timeout_is_an_error_that_points_to_first(project, body, then):
    code = f"""
    @app.agent
    async def hasty(ctx, brief):
        try:
            {body}
        except TimeoutError:
            ran.append("timed out")
            {then}
    """
    async with project(code) as world:
        session = await world.delegate("hasty", "Go")
        await world.run_until(lambda: world.ran)
        error = (await world.outcome(session)).error
        assert (error.code, "ctx.first" in error.message, world.ran) == ("not_durable", True, ["timed out"])


async def test_an_error_inside_a_task_group_is_told_with_its_advice(project):
    code = """
    @app.agent
    async def grouped(ctx, brief):
        async def branch():
            await ctx.step(time.time)

        async with asyncio.TaskGroup() as group:
            group.create_task(branch())
            group.create_task(ctx.step(asyncio.sleep, 60))
    """
    async with project(code) as world:
        assert "`await ctx.join(calls)`" in (await world.outcome(await world.delegate("grouped", "Go"))).error.message


async def test_a_result_is_read_as_a_type(project):
    code = """
    import dataclasses, datetime, pydantic

    class Order(pydantic.BaseModel):
        placed_on: datetime.date = pydantic.Field(alias="placedOn")

    @dataclasses.dataclass
    class File:
        content: bytes

    ORDERS, FILE = [Order(placedOn=datetime.date(2030, 1, 2))], File(b"\\xff\\xfe")

    @app.tool(effect="read")
    def orders() -> list[Order]:
        return ORDERS

    @app.agent
    async def by_alias(ctx, brief):
        return {"placedOn": "2030-01-02"}

    @app.agent(delegation={"allow": ["by_alias"]})
    async def typed(ctx, brief):
        assert await ctx.call(orders).as_type(list[Order]) == ORDERS
        assert await ctx.delegate("by_alias", "Go").as_type(Order) == ORDERS[0]
        assert await ctx.step(lambda: FILE).as_type(File) == FILE
        fits, misfits = await ctx.join([ctx.call(orders).as_type(list[Order]), ctx.call(orders).as_type(int)])
        assert (fits.result, misfits.error.code) == (ORDERS, "invalid")
        await ctx.call(orders).as_type(list[File])
    """
    async with project(code) as world:
        error = (await world.outcome(await world.delegate("typed", "Go"))).error
        assert (error.code, "[0].content: Field required" in error.message) == ("invalid", True)


@pytest.mark.parametrize("value", ["float('inf')", "[None, {'a': float('nan')}]"])
async def test_a_result_that_json_would_change_is_refused(project, value):
    async with project(f"@app.agent\nasync def odd(ctx, brief):\n    await ctx.step(lambda: {value})") as world:
        assert "no infinity" in (await world.outcome(await world.delegate("odd", "Go"))).error.message


@pytest.mark.parametrize(
    ("rule", "denied"),
    [
        ("{tool: delegate, action: deny}", ["a", "b"]),
        ("{tool: delegate, action: deny, when: {properties: {agent: {const: b}}}}", ["b"]),
        ("{tool: delegate, action: deny, agent: a}", []),
        ("{tool: '*', action: deny}", []),
    ],
)
async def test_a_rule_covers_a_built_in_tool_that_it_names(project, server, rule, denied):
    code = """
    async def idle(ctx, brief): ...
    app.agent("a")(idle), app.agent("b")(idle)

    @app.agent(delegation={"allow": ["a", "b"]})
    async def coded(ctx, brief):
        await ctx.join([ctx.delegate("a", "Go"), ctx.delegate("b", "Go")])
    """
    server.script = [calls(delegate("a"), delegate("b")), "Done"]
    files = {"agents_modelled": "prompt: Lead.\ndelegation: {allow: [a, b]}", "project": f"rules: [{rule}]"}
    async with project(code, **files) as world:
        for lead in ("coded", "modelled"):
            await world.result(await world.delegate(lead, "Go"))
        assert [(e.spec.name, e.problem.code) for e in world.events(ev.TaskRefused)] == [
            (n, "denied") for n in denied
        ] * 2


async def test_a_rule_can_deny_every_built_in_tool(project, server):
    asked = {
        "ask_user": {"question": "Why?"},
        "ask_colleague": {"agent": "other", "question": "Why?"},
        "board_post": {"text": "Note"},
        "board_read": {},
        "handoff": {"agent": "other"},
    }
    rules = ", ".join(f"{{tool: {name}, action: deny}}" for name in asked)
    lead = "prompt: Lead.\nhandoffs: [other]\ndelegation: {allow: [other]}"
    server.script = [calls(*asked.items()), "Done"]
    async with project("", agents_lead=lead, agents_other="prompt: Help.", project=f"rules: [{rules}]") as world:
        await world.result(await world.delegate("lead", "Go"))
    assert codes(server.requests[-1]) == ["denied"] * len(asked)
