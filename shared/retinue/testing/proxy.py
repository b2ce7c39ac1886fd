"""A TCP proxy on loopback that can delay or cut what passes through it. The benchmarks and the chaos run use it."""

import asyncio
from collections import deque
from typing import Self, cast

HOST = "127.0.0.1"


class Proxy:
    """Use it in an `async with` block. It forwards its own `port` to `target`, another port of this machine."""

    def __init__(self, target: int, port: int = 0) -> None:
        self.port = port
        self.delay = 0.0  # In seconds, each way.
        self.is_cut = False
        self._target = target
        self._ends: set[_End] = set()
        self._dialling: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.get_running_loop().create_server(self._accept, HOST, self.port)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        for task in self._dialling:
            task.cancel()
        await asyncio.gather(*self._dialling, return_exceptions=True)
        self.reset()

    def cut(self) -> None:
        """Pass nothing until `heal`, and tell neither side, as when a network drops every packet."""
        self.is_cut = True

    def heal(self) -> None:
        """What was held arrives late and in order, as TCP would send it again."""
        self.is_cut = False
        for end in list(self._ends):
            end.flush()

    def reset(self) -> None:
        """Break every connection. What is on its way is lost."""
        for end in list(self._ends):
            end.abort()

    def _accept(self) -> "_End":
        near, far = _End(self, self._ends), _End(self, self._ends)
        near.other, far.other = far, near
        self._dialling.add(task := asyncio.create_task(self._dial(near, far)))
        task.add_done_callback(self._dialling.discard)
        return near

    async def _dial(self, near: "_End", far: "_End") -> None:
        try:
            await asyncio.get_running_loop().create_connection(lambda: far, HOST, self._target)
        except OSError:
            near.queue(None)


class _End(asyncio.Protocol):
    """One of a connection's two sockets, and what waits to be written to it."""

    other: "_End"

    def __init__(self, proxy: Proxy, open_ends: set["_End"]) -> None:
        self._proxy, self._open_ends = proxy, open_ends
        self._transport: asyncio.Transport | None = None
        self._waiting: deque[tuple[float, bytes | None]] = deque()  # Each with when it is due. None closes.
        self._timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._open_ends.add(self)
        self.flush()

    def data_received(self, data: bytes) -> None:
        self.other.queue(data)

    def connection_lost(self, _: Exception | None) -> None:
        self._open_ends.discard(self)
        self.other.queue(None)

    def queue(self, data: bytes | None) -> None:
        self._waiting.append((self._loop.time() + self._proxy.delay, data))
        if self._timer is None:
            self.flush()

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._waiting and self._transport and not self._transport.is_closing() and not self._proxy.is_cut:
            due, data = self._waiting[0]
            if due > self._loop.time():
                self._timer = self._loop.call_at(due, self.flush)
                return
            self._waiting.popleft()
            if data is None:
                self._transport.close()
            else:
                self._transport.write(data)

    def abort(self) -> None:
        assert self._transport
        self._transport.abort()
