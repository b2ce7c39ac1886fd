"""Whose deadline and ladder are in force, on a real system."""

import asyncio
import time
from datetime import datetime

import pytest

import retinue
from support.waiting import open_requests, until

HOUR = 6  # In seconds, at the speed of the tests' catalog.


def seconds(moment):
    return datetime.fromisoformat(moment).timestamp()


@pytest.mark.parametrize(
    ("agent", "tool", "amount", "to", "deadline", "step"),
    [
        ("clerk", "refund", 5, ("support",), 24 * 3600, None),
        ("senior", "refund", 5, ("support",), 300 * HOUR, (30 * HOUR, "leads")),
        ("senior", "quiet", 5, (), 300 * HOUR, None),
        ("senior", "wire", 5, ("support",), 200 * HOUR, (20 * HOUR, "intern")),
        ("senior", "wire", 100, ("leads",), 100 * HOUR, (20 * HOUR, "intern")),
        ("senior", "wire", 1000, ("leads",), 100 * HOUR, (10 * HOUR, "manager")),
    ],
)
async def test_each_term_comes_from_a_rule_the_tool_or_the_agent(
    client, ask, name, agent, tool, amount, to, deadline, step
):
    request = await ask(name, tool, agent, amount=amount)
    opened, ahead = seconds(request.opened), request.next_escalation
    assert (request.to, round(seconds(request.deadline) - opened)) == (to, deadline)
    assert (ahead and (round(seconds(ahead.at) - opened), *ahead.to)) == step
    await client.abort(name)


async def test_a_step_lets_its_people_decide(system, client, ask, token_of, name):
    request = await ask(name, "urgent")
    async with system.client(await token_of("manager")) as manager, system.client(await token_of("intern")) as intern:
        [seen] = await open_requests(manager, name)
        assert (seen.to, seen.next_escalation.to) == (("support", "leads"), ("intern",))
        with pytest.raises(retinue.RetinueError, match="forbidden"):
            await intern.approve(request.id)
        await manager.approve(request.id)
    assert (await client.result(name)).result == 5


async def test_a_step_past_the_deadline_in_force_is_dropped(client, call, name):
    """The agent's steps are at 2m and 7m. The tool's deadline is 6m, and a question's timeout 5m."""
    await call(f"{name}-call", "brief", "hasty")
    await client.delegate("hasty", "Anyone?", session=f"{name}-question")
    for session, result, period in [(f"{name}-call", "expired", 0.6), (f"{name}-question", None, 0.5)]:
        assert (await client.result(session)).result == result
        opened, *steps, closed = (await client.audit(session)).entries
        assert seconds(opened.deadline) - seconds(opened.at) == pytest.approx(period, abs=0.01)
        # A scheduler that is held up past the deadline rightly skips the first step too.
        assert [step.to[-1] for step in steps] in (["leads"], [])
        assert (closed.event, "intern" in closed.to) == ("expired", False)


async def test_a_question_keeps_its_timeout_and_climbs_the_agents_ladder(client, name):
    await client.delegate("senior", "Anyone?", session=name)
    [request] = await open_requests(client, name)
    opened, ahead = seconds(request.opened), request.next_escalation
    assert round(seconds(request.deadline) - opened) == 24 * HOUR
    assert ahead is None  # Its step, at 30h, is within the agent's deadline but past the question's timeout.
    await client.delegate("patient", "Anyone?", session=f"{name}-patient")

    async def climbed():
        return [(r.to, r.next_escalation.to) for r in await client.inbox(f"{name}-patient") if r.to]

    assert await until(climbed) == [(("leads",), ("intern",))]


async def test_a_decision_that_races_the_deadline_has_one_outcome(client, call, name):
    """The first decision comes too late, and the last in good time. Those between may go either way."""

    async def race(session, tool, lead):
        await call(session, tool)

        async def entries():
            return (await client.audit(session)).entries

        opened = (await until(entries))[0]
        await asyncio.sleep(seconds(opened.deadline) - lead - time.time())
        try:
            told = (await client.approve(opened.id)).decision
        except retinue.RetinueError as error:
            told = error.code
        result = (await client.result(session)).result
        return told, result, *(entry.event for entry in await entries())

    races = [*(("brief", n**2 / 400 - 0.01) for n in range(12)), ("refund", 24 * 3600)]
    outcomes = await asyncio.gather(*(race(f"{name}-{n}", *each) for n, each in enumerate(races)))
    approved, expired = ("approve", 5, "opened", "decided"), ("expired", "expired", "opened", "expired")
    assert (outcomes[0], outcomes[-1], set(outcomes)) == (expired, approved, {approved, expired})
