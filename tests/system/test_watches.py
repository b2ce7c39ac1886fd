"""Served watches."""

import asyncio

import jsonpatch
import pytest

from support.plain import EMPTY, PlainWatcher, connect, receive
from support.waiting import open_requests, until

# Each round makes more than 100 frames, and then waits for a person.
ROUNDS = "for _ in range({}):\n    for _ in range(60): await ctx.call(repeat, 'a', 1)\n    await ctx.ask_user('More?')"


async def next_round(client, session):
    await client.answer((await open_requests(client, session))[0].id, "Yes")


async def test_a_watch_opened_before_its_session_sees_every_frame_and_ends(client, plain, name):
    broadcasts = await plain.listen(f"retinue.graph.{name}")
    async with client.watch(name) as watch:
        assert (watch.seq, watch.value) == (0, EMPTY)
        await client.delegate("script", 'await ctx.join(ctx.delegate("echo", "Go") for _ in range(5))', session=name)
        graph = EMPTY
        async for frame in watch:
            broadcast = await receive(broadcasts)
            graph = jsonpatch.apply_patch(graph, frame.ops)
            assert (frame.seq, frame.ops, frame.value) == (broadcast["seq"], broadcast["ops"], graph)
    assert watch.seq == (await client.graph(name)).seq > 10


async def test_a_watch_of_a_closed_session_ends_at_once(client, plain, name):
    await client.run("echo", "Go", session=name)
    async with client.watch(name) as watch:
        assert [frame async for frame in watch] == []
    watcher = PlainWatcher(plain, name)
    await watcher.open()
    assert await receive(watcher.inbox) == {"end": True}


async def test_a_watch_ends_when_its_request_is_refused(client, plain, name):
    async with client.watch(name) as watch:
        await plain.publish("retinue.delegate.nobody", b"Go", {"Retinue-Session": name})
        assert [frame async for frame in watch] == []


async def test_frames_past_a_hundred_collapse_into_one_root_replace(client, plain, system, name):
    collapses = system.metric("projection", "retinue_watch_collapses_total")
    slow = PlainWatcher(plain, name)
    await slow.open()
    await client.delegate("script", ROUNDS.format(1), session=name)
    await open_requests(client, name)
    now = await plain.api("graph.get", session=name)
    assert system.metric("projection", "retinue_watch_collapses_total") == collapses + 1
    await slow.read_to(now["seq"])
    assert (slow.value, slow.root_replaces) == (now["value"], 1)

    await next_round(client, name)
    while not slow.ended:
        await slow.read_one()
    assert (slow.value, slow.root_replaces) == (EMPTY, 1)


async def test_heartbeats_carry_the_latest_seq_until_unwatch(client, plain, system, name):
    await client.delegate("script", "await ctx.ask_user('More?')", session=name)
    await open_requests(client, name)
    watcher = PlainWatcher(plain, name)
    await watcher.open()
    heartbeat = await receive(watcher.inbox)
    assert (heartbeat["heartbeat"], heartbeat["seq"]) == (True, watcher.seq)
    watchers = system.metric("projection", "retinue_watchers")
    await plain.api("graph.unwatch", session=name, inbox=watcher.inbox.subject)
    assert await receive(watcher.inbox) == {"end": True}
    assert system.metric("projection", "retinue_watchers") <= watchers - 1
    await client.abort(name)


async def consumers(system):
    async with system.stores() as stores:
        return {info.config.name: info.state.consumer_count for info in await stores.jetstream.streams_info()}


@pytest.mark.slow
async def test_watchers_stay_right_across_three_broker_restarts(own_system, name):
    system = own_system
    async with system.client() as client, connect(system.runtime.nats_url) as plain, client.watch(name) as slow:
        fast = PlainWatcher(plain, name)
        await fast.open()
        await client.delegate("script", ROUNDS.format(4), session=name)
        await open_requests(client, name)
        before = await consumers(system)
        for _ in range(3):
            reading = asyncio.create_task(fast.read_to(float("inf")))
            await next_round(client, name)
            await system.kill("nats")
            await open_requests(client, name)
            now = await client.graph(name)
            await until(lambda now=now: fast.seq == now.seq)
            reading.cancel()
            assert fast.value == now.value

        graph, replaces = slow.value, 0
        while slow.seq < now.seq:
            frame = await anext(slow)
            graph = jsonpatch.apply_patch(graph, frame.ops)
            replaces += frame.ops[0]["path"] == ""
        assert (graph, replaces) == (now.value, 1)

        async def none_leaked():
            return await consumers(system) == before

        await until(none_leaked)


@pytest.mark.slow
async def test_a_watch_goes_on_after_the_projection_dies(own_system, name):
    async with own_system.client() as client:
        await client.delegate("script", "await ctx.ask_user('One?'); await ctx.ask_user('Two?')", session=name)
        await open_requests(client, name)
        async with client.watch(name) as watch:
            graph, seq = watch.value, watch.seq
            await own_system.kill("projection")
            await next_round(client, name)
            async for frame in watch:
                assert frame.seq > seq
                graph, seq = jsonpatch.apply_patch(graph, frame.ops), frame.seq
                if "3" in graph["tasks"]:
                    await next_round(client, name)
        assert (graph, seq) == (EMPTY, (await client.graph(name)).seq)
