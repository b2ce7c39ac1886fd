"""Asks the broker whether it is ready, and answers over HTTP for a system that has no console to do so."""

import asyncio
import socket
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


def serving_health(health: SystemHealth, address: Address) -> AbstractAsyncContextManager[None]:
    from starlette.responses import JSONResponse  # With a console, these slow imports are not needed.
    from starlette.types import Receive, Scope, Send

    from retinue_core.service.http import serving

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        status, content = await health.answer(scope["path"])
        await JSONResponse(content, status)(scope, receive, send)

    return serving(app, socket.create_server((address.host, address.port)))
