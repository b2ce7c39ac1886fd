"""A link to the broker that is slow, or that dies in silence."""

import asyncio
import os
from urllib.parse import urlsplit

import nats
import pytest
from msgspec.structs import replace

from retinue.testing.proxy import Proxy
from retinue_core.bus import blobs, chunks
from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from support.plain import receive
from support.waiting import until

KIB = 1024


@pytest.fixture
async def proxy(system):
    async with Proxy(urlsplit(system.runtime.nats_url).port) as opened:
        yield opened


@pytest.fixture
async def far(system, proxy):
    """The stores, through the proxy."""
    settings = locate(Settings(data=str(system.data)), as_service=True)
    bus = await Bus.connect(replace(settings, nats_url=f"nats://127.0.0.1:{proxy.port}"), "test")
    yield await Stores.open(bus, 4)
    proxy.heal()
    await bus.close()


@pytest.fixture
def windows(far, monkeypatch):
    """How many chunks `far` asks for in each round trip. Values are written in chunks of 1 KiB."""
    monkeypatch.setattr(blobs, "CHUNK_BYTES", KIB)
    monkeypatch.setattr(chunks, "BRISK_SECONDS", 3600)
    get, widths, waiting = far.jetstream.get_msg, [], set()

    async def counted(stream, sequence, *args, **options):
        widths.append(widths.pop() + 1 if waiting else 1)
        waiting.add(sequence)
        try:
            return await get(stream, sequence, *args, **options)
        finally:
            waiting.remove(sequence)

    async def get_msg(stream, sequence=None, *args, **options):
        return await (counted if sequence else get)(stream, sequence, *args, **options)

    far.jetstream.get_msg = get_msg
    return widths


async def test_a_value_of_many_chunks_takes_few_round_trips(stores, far, windows):
    content = os.urandom(100 * KIB)
    assert await far.blobs.get(await stores.blobs.put(content)) == content
    assert len(windows) < 10


async def test_values_whose_chunks_are_interleaved_are_read_whole_and_with_little_waste(stores, far, windows):
    contents = [os.urandom(40 * KIB) for _ in range(5)]
    for blob, content in zip(await asyncio.gather(*map(stores.blobs.put, contents)), contents, strict=True):
        assert await far.blobs.get(blob) == content
    assert sum(windows) <= 3 * 5 * 40


@pytest.mark.slow
async def test_a_download_outlives_its_caller_and_a_lost_connection(stores, far, proxy, windows):
    content = os.urandom(100 * KIB)
    blob, proxy.delay = await stores.blobs.put(content), 0.03
    impatient = asyncio.create_task(far.blobs.get(blob))
    await until(lambda: sum(windows) > 30)
    impatient.cancel()
    proxy.reset()
    await until(lambda: blob.digest in far.blobs._cache)
    assert await far.blobs.get(blob) == content
    assert windows.count(1) < 5 and sum(windows) < 100 + 64


async def test_a_result_that_cannot_be_fetched_yet_holds_up_no_other(system, stores, client, plain, name):
    results = await plain.listen(f"retinue.result.{name}")
    await client.delegate("script", f"await ctx.step(gate, {name!r}); return me * 50_000", session=name)
    with system.paused("projection"):
        system.ledger.open_gate(name)
        digest = await blobs._digest_of(b'"%s"' % (name * 50_000).encode())
        info, _ = await until(lambda: stores.blobs._describe(digest))
        await stores.jetstream.purge_stream("OBJ_blobs", subject=chunks.chunks_subject(info))
    assert (await client.run("echo", "Next")).status == "completed"
    assert results.pending_msgs == 0
    await stores.blobs.put(b'"%s"' % (name * 50_000).encode())
    assert (await receive(results))["result"] == name * 50_000


async def test_a_message_in_parts_goes_by_its_own_connection_and_keeps_its_place(stores, far, name):
    heard = []
    await stores.bus.listen(name, lambda message: heard.append(len(message.data)))
    await stores.bus.nats.round_trip()
    sent_before, most = far.bus.nats.stats["out_bytes"], far.bus.max_body
    for size in (1, most + 2, 3):
        await far.bus.publish(name, bytes(size))
    await until(lambda: len(heard) == 4)
    assert heard == [1, most, 2, 3]
    assert far.bus.nats.stats["out_bytes"] - sent_before == 4


async def test_a_request_waits_for_as_long_as_parts_of_its_reply_arrive(stores, name):
    async def answer_slowly(message):
        for number in range(1, 31):
            await stores.bus.publish(message.reply, b"x", headers={"Retinue-Part": f"{number}/30"})
            await asyncio.sleep(0.05)

    await stores.bus.subscribe(name, answer_slowly)
    assert await stores.bus.request(name, b"", timeout=1) == b"x" * 30


@pytest.mark.slow
async def test_a_subscriber_that_dies_in_silence_soon_gets_no_more_calls(system, far, proxy, plain):
    async def swallow(message):
        pass

    async def are_all_answered():
        calls = (plain.nats.request("retinue.api.results.list", b'{"after": "?"}', timeout=1) for _ in range(30))
        replies = await asyncio.gather(*calls, return_exceptions=True)
        return not any(isinstance(each, nats.errors.Error) for each in replies)

    await far.bus.subscribe("retinue.api.results.list", swallow, queue="q")
    await far.last_sequence("COMMITS")
    proxy.cut()
    assert not await are_all_answered()
    await until(are_all_answered, seconds=30)


@pytest.mark.slow
async def test_a_worker_that_blocks_until_the_broker_drops_it_runs_its_call_once(own_system, name):
    log = own_system.data / "logs/worker.log"
    async with own_system.client() as client:
        result = await client.run("script", f"return await ctx.call(hog, {name!r}, 15)")
    assert (result.result, own_system.ledger.read(name)) == ("done", ["began"])
    assert "reconnected to NATS" in log.read_text()
