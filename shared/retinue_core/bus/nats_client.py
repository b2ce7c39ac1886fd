"""nats-py's client, mended where a service could not live with it.

The mends override private methods, so pyproject.toml pins its minor version.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import ParseResult, urlparse

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.aio.transport import WebSocketTransport
from nats.errors import Error
from nats.protocol.command import pub_cmd

from retinue_proto import limits

EARLY_WRITE = 64

T = TypeVar("T")


class NatsClient(Client):
    def __init__(self) -> None:
        super().__init__()
        self._listeners: dict[int, Callable[[Msg], None]] = {}
        self._is_write_due = False
        self._unrelieved = 0  # Bytes sent since the last `relieve`.

    @property
    def is_clustered(self) -> bool:
        return bool(self._server_info.get("cluster"))

    @property
    def unsent_bytes(self) -> int:
        writer = getattr(self._transport, "_io_writer", None)
        return self._pending_data_size + (writer.transport.get_write_buffer_size() if writer else 0)

    @property
    def server(self) -> str | None:
        return self._with_credentials(self.connected_url) if self.connected_url else None

    @property
    def other_servers(self) -> list[str]:
        """The URLs of the other servers: both those that this client was given and those that the cluster named."""
        return [self._with_credentials(uri) for uri in self.servers if uri != self.connected_url]

    def _with_credentials(self, uri: ParseResult) -> str:
        """A server that the cluster named gets the credentials of one that this client was given."""
        user, at, _ = next((each for each in (uri, *self.servers) if each.username), uri).netloc.rpartition("@")
        return uri._replace(netloc=user + at + uri.netloc.rpartition("@")[2]).geturl()

    async def move_to(self, url: str) -> None:
        """It needs `dont_randomize`, with which a reconnection tries the pool in order."""
        wanted = urlparse(url)
        self._server_pool.sort(key=lambda each: (each.uri.hostname, each.uri.port) != (wanted.hostname, wanted.port))
        await self.force_reconnect()

    async def round_trip(self, timeout: int = 10) -> float | None:
        """The seconds of a ping, or None if it fails. On success, the server has all that was published before."""
        with contextlib.suppress(Error, TimeoutError, OSError):
            async with asyncio.timeout(timeout):
                await self._flush_pending(force_flush=True)  # Or the ping overtakes that.
                return await _cancellable(self.rtt(timeout))
        return None

    def discard_unsent(self) -> None:
        """nats-py waits for what is buffered to be written, which a broker that hangs never lets happen."""
        if writer := getattr(self._transport, "_io_writer", None):
            writer.transport.abort()

    async def listen(self, subject: str, take: Callable[[Msg], None]) -> Subscription:
        """`take` is called as a message is parsed, which spares it a queue and a task of its own."""
        self._listeners[self._sid + 1] = take  # First, since a message may come before `subscribe` returns.
        return await self.subscribe(subject)

    def send(self, subject: str, body: bytes, reply: str) -> bool:
        """Publish with no headers. nats-py's `publish` takes five coroutines and another task's turn for that.

        It is written once the tasks that are ready have run. If this returns true, await `relieve` before sending more.
        """
        self._pending.append(command := pub_cmd(subject, reply, body))
        self._pending_data_size += len(command)
        self.stats["out_msgs"] += 1
        self.stats["out_bytes"] += len(body)
        if not self._is_write_due:
            self._is_write_due = True
            asyncio.get_running_loop().call_soon(self._write_when_due)
        self._unrelieved += len(command)
        return len(self._pending) >= EARLY_WRITE or self._unrelieved >= limits.MIB

    async def relieve(self) -> None:
        """In a burst, the receiver can begin on what there is so far. It waits while the broker is behind."""
        self._unrelieved = 0
        if self._write() and self._transport:
            with contextlib.suppress(OSError, RuntimeError):
                await self._transport.drain()  # type: ignore[no-untyped-call]

    def _write_when_due(self) -> None:
        self._is_write_due = False
        self._write()

    def _write(self) -> bool:
        if not (self._pending and self._transport and self.is_connected):
            return False
        if isinstance(self._transport, WebSocketTransport):  # It sends only as it drains, which the flusher does.
            with contextlib.suppress(asyncio.QueueFull):
                self._flush_queue.put_nowait(asyncio.Future())  # type: ignore[union-attr]
            return False
        with contextlib.suppress(OSError, RuntimeError):  # The read loop meets it too, and reconnects.
            self._transport.write(b"".join(self._pending))
            self._pending, self._pending_data_size = [], 0
        return True

    async def _attempt_reconnect(self) -> None:
        self.discard_unsent()
        await super()._attempt_reconnect()

    def _remove_sub(self, sid: int, max_msgs: int = 0) -> None:
        self._listeners.pop(sid, None)
        super()._remove_sub(sid, max_msgs)

    async def _process_msg(self, sid: int, subject: bytes, reply: bytes, data: bytes, headers: bytes) -> None:
        """nats-py ends its read loop for good on a subject or header that it cannot parse, and anyone can send one."""
        name, reply_to = subject.decode(errors="replace"), reply.decode(errors="replace")
        headers = headers if len(headers or b"") <= limits.HEADER_BYTES else b""  # Megabytes take seconds to parse.
        try:
            parsed = await self._process_headers(headers) if headers else None
        except (IndexError, UnicodeDecodeError):
            parsed, headers = None, b""
        if (take := self._listeners.get(sid)) is None:
            return await super()._process_msg(sid, name.encode(), reply_to.encode(), data, headers)
        try:
            take(Msg(self, name, reply_to, data, parsed, _sid=sid))
        except Exception as error:
            await self._error_cb(error)
        return None

    # In nats-py these two can swallow a cancellation, and a job that outlives its lease would then never stop.

    async def request(self, *args: Any, **options: Any) -> Msg:
        return await _cancellable(super().request(*args, **options))

    async def _flush_pending(self, force_flush: bool = False) -> Any:
        return await _cancellable(super()._flush_pending(force_flush))


async def _cancellable(call: Awaitable[T]) -> T:
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    try:
        return await call
    finally:
        if task.cancelling() > before:
            raise asyncio.CancelledError
