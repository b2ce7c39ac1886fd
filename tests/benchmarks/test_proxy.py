"""The proxy that the count of round trips and the chaos run's network faults rest on."""

import asyncio
import contextlib
import time

import pytest

from retinue.testing.proxy import HOST, Proxy
from support.waiting import until


@pytest.fixture
async def link():
    """A proxy, a connection through it, and the lines that the echo server behind it has heard."""
    heard = []

    async def echo(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while line := await reader.readline():
                heard.append(line)
                writer.write(line)

    async with await asyncio.start_server(echo, HOST) as server, Proxy(server.sockets[0].getsockname()[1]) as proxy:
        reader, writer = await asyncio.open_connection(HOST, proxy.port)
        with contextlib.closing(writer):
            writer.write(b"hello\n")
            assert await reader.readline() == heard.pop()
            yield proxy, reader, writer, heard


async def test_a_delay_counts_each_way(link):
    proxy, reader, writer, _ = link
    proxy.delay, began = 0.05, time.monotonic()
    writer.write(b"one\n")
    assert await reader.readline() == b"one\n"
    assert time.monotonic() - began >= 0.099


@pytest.mark.parametrize(("resets", "echoed"), [(False, b"one\n"), (True, b"")])
async def test_what_a_cut_held_arrives_unless_the_connection_is_reset(link, resets, echoed):
    proxy, reader, writer, heard = link
    proxy.cut()
    writer.write(b"one\n")
    await until(lambda: any(end._waiting for end in proxy._ends))
    assert not heard
    if resets:
        proxy.reset()
    proxy.heal()
    assert (await reader.readline(), b"".join(heard)) == (echoed, echoed)
