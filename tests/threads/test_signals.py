"""`ctx.receive`, in process."""

from model_agents.worlds import world_of
from retinue_proto import events as ev

APP = """
from dataclasses import dataclass

@dataclass
class Scan:
    depot: str

@app.agent(delegation={"allow": ["listener"]})
async def lead(ctx, brief):
    first, second = await ctx.receive("scan"), await ctx.delegate("listener", "Go")
    return [first, second, (await ctx.receive("scan").as_type(Scan)).depot]

@app.agent
async def listener(ctx, brief):
    return await ctx.receive("scan")

@app.agent
async def impatient(ctx, brief):
    try:
        return await ctx.receive(brief.task, timeout="1h")
    except retinue.TaskFailed as error:
        return error.code

@app.agent
async def racer(ctx, brief):
    place, _ = await ctx.first([ctx.receive("a"), ctx.receive("b")])
    await ctx.sleep(1)
    return [place, await ctx.receive("b"), await ctx.receive("b")]

failures = [ValueError("once")]

def fail_once():
    if failures:
        raise failures.pop()

@app.agent
async def shaky(ctx, brief):
    first = await ctx.receive("scan")
    await ctx.step(fail_once)
    return [first, await ctx.receive("scan")]
"""


async def test_each_signal_goes_to_one_job_in_order(server, tmp_path):
    async with world_of(tmp_path, server, APP) as world:
        session = await world.delegate("lead", "Go")
        world.signal(session, "other", 0)
        world.signal(session, "scan", "early")
        await world.settle()
        world.kill_worker()
        world.signal(session, "scan", "second")
        world.signal(session, "scan", {"depot": "Oslo"})
        assert await world.result(session) == ["early", "second", "Oslo"]
        assert [event.spec.kind for event in world.events(ev.TaskCreated)].count("signal") == 3


async def test_a_wait_ends_with_its_timeout_or_a_bad_name(server, tmp_path):
    async with world_of(tmp_path, server, APP) as world:
        began = world.now
        assert await world.result(await world.delegate("impatient", "scan")) == "timeout"
        assert world.now == began + 3600
        assert await world.result(await world.delegate("impatient", "two\nlines")) == "invalid"


async def test_a_signal_that_loses_a_race_is_not_lost(server, tmp_path):
    async with world_of(tmp_path, server, APP) as world:
        session = await world.delegate("racer", "Go")
        for name, value in [("a", 1), ("b", 2), ("b", 3)]:
            world.signal(session, name, value)
        await world.settle()
        world.kill_worker()
        assert await world.result(session) == [0, 2, 3]


async def test_a_retry_keeps_the_signals_that_were_read_and_those_that_were_not(server, tmp_path):
    async with world_of(tmp_path, server, APP) as world:
        session = await world.delegate("shaky", "Go")
        world.signal(session, "scan", 1)
        world.signal(session, "scan", 2)
        assert (await world.outcome(session)).status == "failed"
        assert await world.result(world.retry(session)) == [1, 2]
