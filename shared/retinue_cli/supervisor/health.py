"""Asks the broker whether it is ready, and answers health checks where no service can."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, closing, suppress

from retinue_core.service.system_health import Address, SystemHealth
from retinue_proto import limits


async def broker_answers(address: Address, name: str) -> bool:
    """A broker greets clients once JetStream is up. Its name shows that no other server took the port."""
    with suppress(OSError, ValueError):
        async with asyncio.timeout(limits.PROBE_TIMEOUT):
            reader, writer = await asyncio.open_connection(address.host, address.port)
            with closing(writer):
                return name.encode() in await reader.readline()
    return False


async def relay_health(host: str, port: int, target: Callable[[], Address]) -> asyncio.Server:
    """A retiring worker keeps its port, so the address that the console and Prometheus know leads to the newest."""

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError), closing(writer):
            async with asyncio.timeout(limits.SLOW_START):
                request = await reader.readuntil(b"\r\n\r\n")
                reply, onward = await asyncio.open_connection(target().host, target().port)
                with closing(onward):
                    onward.write(request)
                    writer.write(await reply.read())  # It speaks HTTP/1.0, so the reply ends with the connection.

    return await asyncio.start_server(relay, host, port)


def serving_health(health: SystemHealth, address: Address) -> AbstractAsyncContextManager[None]:
    from starlette.responses import JSONResponse  # With a console, these slow imports are not needed.
    from starlette.types import Receive, Scope, Send

    from retinue_core.service.http import serving

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        status, content = await health.answer(scope["path"])
        await JSONResponse(content, status)(scope, receive, send)

    return serving(app, socket.create_server((address.host, address.port)))
