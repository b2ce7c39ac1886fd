"""The bus, when the broker stalls, drops a connection or has lost part of a value."""

import asyncio
import os

import pytest

from retinue import RetinueError
from retinue_core.bus import blobs
from retinue_core.bus.connection import Bus
from retinue_core.bus.nats_client import EARLY_WRITE
from retinue_core.config.settings import Settings
from retinue_core.service.lifecycle import new_event_loop
from support.waiting import until


async def test_a_value_whose_chunks_are_gone_is_reported_and_the_next_writer_repairs_it(system, monkeypatch):
    monkeypatch.setattr(blobs, "DAMAGED_COPIES", 2)
    content = os.urandom(300_000)
    async with system.stores() as first, system.stores() as second, system.stores() as reader:
        blob = await first.blobs.put(content)
        info, _ = await first.blobs._describe(blob.digest)
        await first.jetstream.purge_stream("OBJ_blobs", subject=f"$O.blobs.C.{info.nuid}")
        with pytest.raises(RetinueError, match="lost_value"):
            await reader.blobs.get(blob)
        await second.blobs.put(content)
        assert await reader.blobs.get(blob) == content


def test_a_burst_on_a_connection_that_has_just_dropped_raises_nothing(system):
    async def burst():
        bus, reconnected = await Bus.connect(Settings(nats_url=system.runtime.nats_url), "test"), asyncio.Event()
        bus.on_reconnect.add(reconnected.set)
        bus.nats._transport._io_writer.transport.abort()
        for _ in range(2 * EARLY_WRITE):
            await bus.publish("retinue.api.nothing", b"")
        await reconnected.wait()
        is_connected = bus.is_connected
        await bus.close()
        return is_connected

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        assert runner.run(burst())


@pytest.mark.slow
async def test_a_broker_that_hangs_is_given_up_although_writes_are_buffered(own_system):
    async with own_system.stores() as stores:
        bus, dropped = stores.bus, []
        bus.on_disconnect.add(lambda: dropped.append(True))
        with own_system.paused("nats"):
            writing = asyncio.gather(*(bus.publish("nothing", bytes(bus.max_body)) for _ in range(4)))
            await until(lambda: dropped)
        await until(lambda: bus.is_connected)
        writing.cancel()


async def test_a_refusal_has_the_headers_of_a_nats_service(plain):
    reply = await plain.nats.request("retinue.api.session.get", b"{", timeout=10)
    assert reply.headers == {"Nats-Service-Error": "invalid", "Nats-Service-Error-Code": "400"}


@pytest.mark.parametrize("way", ["listen", "subscribe"])
async def test_a_message_that_nats_py_cannot_parse_is_delivered_and_reading_goes_on(system, name, way):
    heard = asyncio.Queue()
    async with system.stores() as stores:
        bus = stores.bus
        await getattr(bus, way)(f"{name}.*", heard.put_nowait if way == "listen" else heard.put)
        for subject, head in [(b"\xff", b"NATS/1.0\r\nA: b\r\n\r\n"), (b"a", b"NATS/1.0 \xff\xff\xff\r\n\r\n")]:
            line = b"HPUB %s.%s \xfe %d %d\r\n" % (name.encode(), subject, len(head), len(head) + 2)
            await bus.nats._send_command(line + head + b"hi\r\n")
        await bus.publish(f"{name}.last", b"")
        messages = [await heard.get() for _ in range(3)]
    assert [(m.subject.removeprefix(f"{name}."), m.reply, m.headers, m.data) for m in messages] == [
        ("\ufffd", "\ufffd", {"A": "b"}, b"hi"),
        ("a", "\ufffd", None, b"hi"),
        ("last", "", None, b""),
    ]


async def test_closing_a_connection_that_has_just_begun_to_reconnect_raises_nothing(system):
    bus = await Bus.connect(Settings(nats_url=system.runtime.nats_url), "test")

    async def close():
        await bus.nats.force_reconnect()
        await asyncio.sleep(0)  # The reconnection now waits for its old socket to close.
        await bus.close()

    assert await asyncio.gather(close(), return_exceptions=True) == [None]
    assert bus.closed.is_set()
