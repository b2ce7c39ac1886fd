"""More than one of a service."""

import asyncio
import signal

import pytest

from support.plain import PlainWatcher, flush, receive
from support.waiting import open_requests, until


def partitions(system):
    return system.metric("scheduler", "retinue_partitions_owned")


@pytest.mark.slow
async def test_schedulers_share_partitions_and_250_jobs_survive_a_broker_restart_in_a_takeover(system, client, name):
    body = f"await ctx.step(gate, {name!r}); return await ctx.call(send, {name!r}, me)"
    with system.extra("scheduler") as second:
        await until(lambda: partitions(system) == 2)
        second.send_signal(signal.SIGTERM)
        await until(lambda: partitions(system) == 4)
    with system.extra("scheduler") as third:
        await until(lambda: partitions(system) == 2)
        sessions = await asyncio.gather(*(client.delegate("script", body) for _ in range(250)))
        await until(lambda: system.metric("projection", "retinue_tasks", status="running") == 250)
        third.kill()
    await system.kill("scheduler")
    system.ledger.open_gate(name)
    await system.kill("nats")
    results = await asyncio.gather(*map(client.result, sessions))
    assert [result.result for result in results] == [f"sent {session}" for session in sessions]
    assert sorted(system.ledger.read(name)) == sorted(sessions)


@pytest.mark.slow
async def test_of_two_projections_one_broadcasts_and_the_other_misses_nothing_when_it_dies(
    system, client, plain, name, tmp_path
):
    credentials = {
        "RETINUE_NATS_URL": system.runtime.nats_url,
        "RETINUE_NATS_USER": "service",
        "RETINUE_NATS_PASSWORD": (system.data / "service.password").read_text(),
    }
    with system.extra("projection", RETINUE_DATA=str(tmp_path), **credentials):
        async with system.stores() as stores:
            replies = await stores.bus.nats.subscribe(inbox := stores.bus.nats.new_inbox())

            async def both_serve():
                await stores.bus.publish("$SRV.PING.retinue-projection", b"", inbox)
                await flush(stores.bus.nats)
                while replies.pending_msgs:
                    serving.add((await receive(replies))["id"])
                return len(serving) == 2

            serving = set()
            await until(both_serve)
        frames, results = await plain.listen(f"retinue.graph.{name}"), await plain.listen(f"retinue.result.{name}")
        watcher = PlainWatcher(plain, name)
        await watcher.open()
        for _ in range(6):
            await plain.api("graph.watch", session=name, inbox=watcher.inbox.subject)
        await client.delegate("script", "return await ctx.ask_user('Well?')", session=name)
        [request] = await open_requests(client, name)
        seq = (await client.graph(name)).seq
        await watcher.read_to(seq)
        assert [(await receive(frames))["seq"] for _ in range(seq)] == list(range(1, seq + 1))
        assert (watcher.root_replaces, frames.pending_msgs) == (0, 0)

        with system.down("projection"):
            await client.answer(request.id, "Yes")
            assert (await receive(results))["result"] == "Yes"
