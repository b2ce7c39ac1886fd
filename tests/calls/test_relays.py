"""A Python agent that goes ahead of its call's commit."""

import pytest

from retinue_proto import events as ev
from retinue_proto.commands import Claim, Pause, Step

APP = """
@app.tool(effect="idempotent")
async def fetch(number: int) -> int:
    ran.append(f"fetch {number}")
    return number

@app.agent("caller")
async def caller(ctx, brief):
    total = 0
    for number in range(3):
        total += await ctx.call(fetch, number=number)
        await ctx.step(ran.append, f"step {number}")
    return total
"""
IN_ORDER = [f"{what} {number}" for number in range(3) for what in ("fetch", "step")]


async def test_only_the_first_attempt_of_a_chain_of_calls_is_claimed_by_an_offer(project):
    async with project(APP) as world:
        commands = []
        world.before_command = commands.append
        assert await world.result(await world.delegate("caller", "Go")) == 3
        assert [(command.task, command.attempt) for command in commands if isinstance(command, Claim)] == [(1, 1)]
        assert world.ran == IN_ORDER


@pytest.mark.parametrize("hindrance", ["pause", "abort"])
async def test_an_agent_whose_relay_is_refused_starts_nothing(project, hindrance):
    async with project(APP) as world:
        session = await world.delegate("caller", "Go")

        def hinder(command):
            if isinstance(command, Step) and command.outcome and command.task == 2:
                world.send(Pause(session, True)) if hindrance == "pause" else world.abort(session)

        world.before_command = hinder
        await world.settle()
        assert world.ran == ["fetch 0"] and len(world.events(ev.TaskCreated)) == 2
        if hindrance == "pause":
            world.send(Pause(session, False))
            assert (await world.result(session), world.ran) == (3, IN_ORDER)
        else:
            assert (await world.outcome(session)).status == "aborted"
