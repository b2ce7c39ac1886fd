"""Sessions that only wait leave the services' memory, and commands leave their stream. Nobody can tell."""

import asyncio

import pytest

from retinue_core.bus.backlog import oldest_waiting
from retinue_core.service.eviction import SMALLEST
from retinue_proto import limits
from retinue_scheduler import trimming
from retinue_scheduler.trimming import Trimmer
from support.waiting import open_requests, until

ASKS = "first = await ctx.step(str, me)\nreturn [first, await ctx.ask_user('Well?')]"


@pytest.mark.slow
async def test_they_go_on_where_they_were_and_stay_counted_across_a_restart(system):
    names = [f"idle-{number}" for number in range(5 * SMALLEST)]
    watched, aborted, *_, restarted = names

    def counts():
        tasks = system.metric("projection", "retinue_tasks", status="waiting")
        return tasks, system.metric("approvals", "retinue_inbox_open")

    async with system.client() as client:
        await client.delegate("script", ASKS, session=watched)
        await open_requests(client, watched)
        async with client.watch(watched) as watch:
            await asyncio.gather(*(client.delegate("script", ASKS, session=name) for name in names[1:]))
            await until(lambda: counts() == (2 * len(names), len(names)))
            await client.answer(f"{watched}-2", "Yes")
            frames = [frame async for frame in watch]
        assert all(op["path"] for frame in frames for op in frame.ops) and frames[-1].value == {"tasks": {}}
        assert (await client.result(watched)).result == [watched, "Yes"]
        await client.abort(aborted)
        assert (await client.result(aborted)).status == "aborted"

        await system.kill("scheduler", "projection", "approvals")
        await client.answer(f"{restarted}-2", "No")
        assert (await client.result(restarted)).result == [restarted, "No"]
        left = len(names) - 3
        assert (len(await client.inbox()), counts()) == (left, (2 * left, left))
        assert {summary.live_tasks for summary in (await client.sessions("live", limit=1000)).sessions} == {2}


@pytest.mark.slow
async def test_steps_run_only_so_far_ahead_of_the_scheduler_and_a_trim_keeps_them(system, name, monkeypatch):
    script = "await ctx.step(write, me, -1); await ctx.step(gate, me)\n"
    script += "return len([await ctx.step(write, me, n) for n in range(100)])"
    async with system.client() as client, system.stores() as stores:
        trimmer = Trimmer(stores)

        async def is_trimmed():
            await trimmer.trim()
            await trimmer.trim()
            return (await stores.jetstream.stream_info("COMMANDS")).state.messages <= stores.partitions

        async def has_asked_for_a_verdict():
            return b"Claim" in (await stores.jetstream.get_msg("COMMANDS", await stores.last_sequence("COMMANDS"))).data

        await client.delegate("script", script, session=name)
        await until(lambda: system.ledger.read(name))
        with system.paused("scheduler"):
            system.ledger.open_gate(name)
            await until(lambda: len(system.ledger.read(name)) > 1)
            await until(has_asked_for_a_verdict)
            assert len(system.ledger.read(name)) <= limits.STEPS_AHEAD
            assert not await is_trimmed()
        assert (await client.result(name)).result == 100
        assert system.ledger.read(name) == list(range(-1, 100))
        await until(is_trimmed)

        # Under load it is cut as a whole: never past a waiting command, nor within a file's length of one.
        monkeypatch.setattr(trimming, "QUIET_MESSAGES", 0)
        monkeypatch.setattr(trimming, "BLOCK_BYTES", 20_000)

        async def after_a_period(start):
            session = await start("echo", "x" * 30_000)
            await trimmer.trim()
            return session, (await stores.jetstream.stream_info("COMMANDS")).state

        with system.paused("scheduler"):
            (waiting, first), (_, _), (_, third) = [await after_a_period(client.delegate) for _ in range(3)]
        assert third.first_seq == first.first_seq
        assert (await client.result(waiting)).status == "completed"
        await until(lambda: has_caught_up(stores))
        _, cut = await after_a_period(client.run)
        assert first.last_seq <= cut.first_seq < third.last_seq


async def has_caught_up(stores):
    return await oldest_waiting(stores) is None
