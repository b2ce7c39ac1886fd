"""uvicorn, inside an event loop that has other work. It is slow to import, so import this where it is used."""

import asyncio
import contextlib
import math
import socket
from collections.abc import AsyncIterator, Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from retinue_core.bus.waits import wait_at_most

_PLAIN: dict[str, Any] = {
    "interface": "asgi3",
    "http": "h11",
    "ws": "none",
    "lifespan": "off",
    "log_config": None,
    "server_header": False,
    "proxy_headers": False,
}


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, stopping: asyncio.Event, **options: Any) -> None:
        super().__init__(uvicorn.Config(app, **_PLAIN, **options))
        self._stopping = stopping

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process has its own handlers."""
        yield

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second. A tick of 0 renews the Date header."""
        while not self._stopping.is_set():
            await self.on_tick(0)
            await wait_at_most(1, self._stopping)


class _AbruptServer(HttpServer):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Open connections are cut, so that a request that is never answered holds up neither side."""
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()


@contextlib.asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket) -> AsyncIterator[None]:
    """Serve `app` for the length of the block. An idle connection stays open, as closing it races with its reuse."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a body waits 40 ms behind its headers.
    stopping = asyncio.Event()
    server = _AbruptServer(app, stopping, timeout_keep_alive=math.inf, backlog=socket.SOMAXCONN)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        stopping.set()
        await running
