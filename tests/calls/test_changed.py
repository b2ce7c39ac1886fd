"""`ctx.changed`: sessions of the old code and of the new finish on one worker."""

import itertools

import pytest

from retinue_proto import events as ev
from retinue_proto.commands import Step

OLD = """
def note(name):
    ran.append(name)
    return name

@app.agent
async def shipper(ctx, brief):
    seen = [await ctx.step(note, "ordered"), await ctx.receive("paid")]
    # new
    seen += [await ctx.step(note, "packed"), await ctx.receive("sent")]
    # later
    return seen
"""
CHECK = "seen.append(await ctx.call(check))"
TOOL = '\n@app.tool(effect="read")\ndef check():\n    return "checked"\n'
GUARDED = OLD.replace("# new", f'if ctx.changed("fraud"):\n        {CHECK}') + TOOL
GUARDED = GUARDED.replace("# later", 'seen.append(ctx.changed("fraud"))')
UNGUARDED = OLD.replace("# new", CHECK) + TOOL


def upgrade(world, load, code):
    world.catalog, world.registry = load(code)
    world.kill_worker()


async def waiting_after(world, *signals):
    session = await world.delegate("shipper", "Go")
    for name in signals:
        world.signal(session, name, name)
    await world.settle()
    return session


async def test_old_and_new_sessions_finish_on_the_new_code(project, load):
    async with project(OLD) as world:
        before, beyond = await waiting_after(world), await waiting_after(world, "paid")
        upgrade(world, load, GUARDED)
        new = await waiting_after(world, "paid")
        world.signal(before, "paid", "paid")
        await world.settle()
        world.kill_worker()
        for session in (before, beyond, new):
            world.signal(session, "sent", "sent")
        checked = ["ordered", "paid", "checked", "packed", "sent", True]
        assert await world.result(beyond) == ["ordered", "paid", "packed", "sent", False]
        assert [await world.result(before), await world.result(new)] == [checked, checked]


async def test_the_same_change_with_no_guard_blocks(project, load):
    async with project(OLD) as world:
        session = await waiting_after(world, "paid")
        upgrade(world, load, UNGUARDED)
        world.signal(session, "sent")
        await world.settle()
        assert "departs from its record" in world.events(ev.TaskReleased)[-1].reason


async def test_the_guard_can_go_once_no_old_session_is_left(project, load):
    async with project(GUARDED) as world:
        session = await waiting_after(world, "paid")
        upgrade(world, load, UNGUARDED)
        world.signal(session, "sent", "sent")
        assert await world.result(session) == ["ordered", "paid", "checked", "packed", "sent"]


LOOP = """
@app.agent
async def looper(ctx, brief):
    seen = []
    for _ in range(2):
        seen += [ctx.changed("one"), await ctx.step(len, seen), ctx.changed("two")]
        await ctx.sleep(1)
    return seen
"""


async def test_the_answer_holds_wherever_the_worker_dies(project):
    async with project(LOOP) as world:
        for deadly in itertools.count():
            steps = itertools.count()
            world.before_command = lambda command, steps=steps, deadly=deadly: (
                isinstance(command, Step) and next(steps) == deadly and world.kill_worker()
            )
            assert await world.result(await world.delegate("looper", "Go")) == [True, 0, True, True, 3, True]
            if next(steps) <= deadly:
                break
        assert deadly > 4


RATE = """
@app.agent
async def biller(ctx, brief):
    total = await ctx.step(abs, RATE)
    return total / int(os.environ["DIVISOR"])
"""


async def test_a_retry_takes_over_no_step_from_the_other_branch(project, load, monkeypatch):
    monkeypatch.setenv("DIVISOR", "0")
    async with project(RATE.replace("RATE", "1")) as world:
        failed = await world.delegate("biller", "Go")
        assert (await world.outcome(failed)).status == "failed"
        monkeypatch.setenv("DIVISOR", "1")
        upgrade(world, load, RATE.replace("RATE", '2 if ctx.changed("rate") else 1'))
        assert await world.result(world.retry(failed)) == 2


@pytest.mark.parametrize(
    ("call", "advice"),
    [('await ctx.step(ctx.changed, "x")', "only from the agent's own coroutine"), ("ctx.changed(3)", "a short name")],
)
async def test_a_wrong_use_is_explained(project, call, advice):
    async with project(f"@app.agent\nasync def wrong(ctx, brief):\n    {call}") as world:
        assert advice in (await world.outcome(await world.delegate("wrong", "Go"))).error.message
