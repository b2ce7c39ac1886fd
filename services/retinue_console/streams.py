"""A session's frames as server-sent events."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator

import msgspec
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from retinue.watch import Watch
from retinue_console.gateway import Caller, Gateway
from retinue_console.metrics import STREAMS
from retinue_proto import limits
from retinue_proto.base import RetinueError

Write = Callable[[bytes], Awaitable[None]]
# The second keeps nginx from holding events back.
_HEADERS = [(b"content-type", b"text/event-stream"), (b"x-accel-buffering", b"no")]


class OpenStreams:
    def __init__(self) -> None:
        self._by_person: Counter[str] = Counter()
        self.stopping = asyncio.Event()

    @contextlib.contextmanager
    def admit(self, person: str) -> Iterator[None]:
        if self._by_person[person] >= limits.STREAMS_PER_PERSON:
            raise RetinueError("too_many", f"{person} has {limits.STREAMS_PER_PERSON} streams open. Close one.")
        if self._by_person.total() >= limits.CONSOLE_STREAMS:
            raise RetinueError("too_many", f"This console has {limits.CONSOLE_STREAMS} streams open. Try again later.")
        self._by_person[person] += 1
        try:
            with STREAMS.track_inprogress():
                yield
        finally:
            self._by_person[person] -= 1


class FrameStream(Response):
    """Nothing queues here. A slow reader stops the watch from being read, and then gets a root `replace`."""

    def __init__(self, gateway: Gateway, streams: OpenStreams, caller: Caller, session: str) -> None:
        self._gateway = gateway
        self._streams = streams
        self._caller = caller
        self._session = session

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(chunk: bytes, more: bool = True) -> None:
            async with asyncio.timeout(limits.WATCH_SILENCE):
                await send({"type": "http.response.body", "body": chunk, "more_body": more})

        with self._streams.admit(self._caller.person):
            async with self._gateway.watch(self._session) as watch:
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
                with contextlib.suppress(TimeoutError):
                    await write(_event("graph", {"seq": watch.seq, "value": watch.value}))
                    await write(await self._until_over(watch, receive, write), more=False)

    async def _until_over(self, watch: Watch, receive: Receive, write: Write) -> bytes:
        """The stream's last event."""
        endings = _relay(watch, write), self._check_token(write), _disconnect(receive), self._stop()
        tasks = list(map(asyncio.create_task, endings))
        try:
            return await next(asyncio.as_completed(tasks))
        except RetinueError as error:
            return _event("error", error.problem)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _check_token(self, write: Write) -> bytes:
        while True:
            await asyncio.sleep(limits.TOKEN_RECHECK)
            await self._gateway.identify(self._caller.token)
            await write(b": alive\n\n")

    async def _stop(self) -> bytes:
        await self._streams.stopping.wait()
        raise RetinueError("unavailable", "The console is stopping. Open the stream again.")


async def _relay(watch: Watch, write: Write) -> bytes:
    previous = watch.seq
    async for frame in watch:
        await write(_event("frame", {"seq": frame.seq, "prev": previous, "ops": frame.ops}))
        previous = frame.seq
    return _event("end", {"seq": previous})


async def _disconnect(receive: Receive) -> bytes:
    while (await receive())["type"] != "http.disconnect":
        pass
    return b""


def _event(name: str, data: object) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), msgspec.json.encode(data))
