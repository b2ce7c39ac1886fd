"""Asks the broker whether it is ready, and answers over HTTP for a system that has no console to do so."""

import asyncio
import json
from contextlib import suppress

from retinue_core.service.system_health import NO_ANSWER, Address, SystemHealth, exchange
from retinue_proto import limits


async def broker_answers(address: Address, name: str) -> bool:
    """A broker greets clients once JetStream is up. Its name shows that no other server took the port."""
    return name.encode() in await exchange(address, b"", until=b"\r\n")


async def tell_health(health: SystemHealth, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # Python 3.11 logs a traceback for a connection handler that is cancelled.
    with suppress(*NO_ANSWER, ValueError, asyncio.CancelledError):
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), limits.PROBE_TIMEOUT)
        method, target, _ = head.decode().split(maxsplit=2)
        status, content = await health.answer(target.partition("?")[0])
        body = json.dumps(content).encode() + b"\n"
        writer.write(
            f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode()
            + (b"" if method == "HEAD" else body)
        )
    writer.close()
