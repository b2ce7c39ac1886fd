"""Follow a session's task graph with no gap and no repeat."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Self

import msgspec
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from retinue_core.bus.connection import Assembly, Bus
from retinue_proto import limits, verbs
from retinue_proto.api import WatchRequest

SILENCE = 3 * limits.WATCH_HEARTBEAT


@dataclass(frozen=True)
class Frame:
    """A session's graph of live tasks after one change."""

    seq: int  # The number of the session's commit that made the change.
    value: dict[str, Any]  # The whole graph, as `{"tasks": {id: node}}`.
    ops: list[dict[str, Any]]  # The JSON Patch (RFC 6902) that leads here from the previous frame's `value`.


class Watch:
    """Follows a session's graph. Enter it with `async with`, read `value`, then take each `Frame` with `async for`.

    The iteration ends when the session closes. A reader that falls behind, or is cut off for a while, gets one frame
    that replaces the whole graph.
    """

    def __init__(self, bus: Bus, session: str, start: Callable[[WatchRequest], Awaitable[bytes]]) -> None:
        self.seq: int = 0  # The number of the commit at which `value` stands.
        self.value: dict[str, Any] = {"tasks": {}}  # The graph as of the latest frame.
        self._bus = bus
        self._session = session
        self._start = start
        self._subscription: Subscription | None = None
        # A message and where to acknowledge it. None says that messages may have been lost.
        self._arrived: asyncio.Queue[tuple[dict[str, Any], str] | None] = asyncio.Queue()
        self._has_ended = False

    async def __aenter__(self) -> Self:
        try:
            await self._open()
        except BaseException:
            await self._close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frame:
        while not self._has_ended:
            try:
                async with asyncio.timeout(SILENCE):
                    item = await self._arrived.get()
            except TimeoutError:
                item = None
            message, reply = item or ({}, "")
            if message.get("end") and not self.value["tasks"]:
                self._has_ended = True
            elif message.get("sent") == self.seq:
                await self._bus.publish(reply, b"")
            elif message.get("prev") == self.seq:
                await self._bus.publish(reply, b"")
                self.seq, self.value = message["seq"], _patched(self.value, message["ops"])
                return Frame(self.seq, self.value, message["ops"])
            elif frame := await self._watch_again():
                return frame
        raise StopAsyncIteration

    async def _watch_again(self) -> Frame | None:
        known = self.seq
        await self._close()
        await self._bus.persist(self._open)
        self._has_ended = self.seq > 0 and not self.value["tasks"]
        replace_root = {"op": "replace", "path": "", "value": self.value}
        return Frame(self.seq, self.value, [replace_root]) if self.seq != known else None

    async def _open(self) -> None:
        """A new inbox each time, so that nothing from an earlier watch can be mistaken for this one's."""
        await self._close()
        arrived: asyncio.Queue[tuple[dict[str, Any], str] | None] = asyncio.Queue()
        assembly = Assembly()

        def take(message: Msg) -> None:
            if (body := assembly.add(message)) is not None:
                arrived.put_nowait((msgspec.json.decode(body), message.reply))

        self._arrived = arrived
        self._subscription = await self._bus.listen(self._bus.nats.new_inbox(), take)
        self._bus.on_reconnect.add(self._note_reconnect)
        reply = await self._start(WatchRequest(self._session, self._subscription.subject))
        start = msgspec.json.decode(reply)
        self.seq, self.value = start["seq"], start["value"]

    async def _close(self) -> None:
        self._bus.on_reconnect.discard(self._note_reconnect)
        if subscription := self._subscription:
            self._subscription = None
            await self._bus.unsubscribe(subscription)
            if not self._has_ended:
                request = msgspec.json.encode(WatchRequest(self._session, subscription.subject))
                await self._bus.publish(verbs.GRAPH_UNWATCH.subject(self._bus.names), request)

    def _note_reconnect(self) -> None:
        self._arrived.put_nowait(None)


def _patched(graph: dict[str, Any], ops: list[dict[str, Any]]) -> dict[str, Any]:
    """Every operation is on the root or on a whole node. Earlier values are left as they were."""
    tasks = dict(graph["tasks"])
    for op in ops:
        if not op["path"]:
            tasks = dict(op["value"]["tasks"])
        elif op["op"] == "remove":
            del tasks[op["path"].removeprefix("/tasks/")]
        else:
            tasks[op["path"].removeprefix("/tasks/")] = op["value"]
    return {"tasks": tasks}
