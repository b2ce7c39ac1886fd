"""Served watches. A watcher's frames are never queued here, so a slow one costs the same as a fast one."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections import deque
from dataclasses import dataclass, field

import msgspec
from nats.aio.msg import Msg

from retinue_core.bus.connection import Bus
from retinue_projection import metrics
from retinue_projection.views import SessionView
from retinue_proto import codec, limits
from retinue_proto.api import Acknowledgement
from retinue_proto.base import RetinueError
from retinue_proto.graph import PatchOp, WatchEnd, WatchHeartbeat, WireFrame
from retinue_proto.work import WatchMoved

_encode = msgspec.json.Encoder().encode

# Subject, body and reply subject. Messages are made in order while folding, and sent afterwards.
Outgoing = tuple[str, bytes, str]


@dataclass(slots=True)
class _Watch:
    id: int
    session: str
    inbox: str
    sent: int
    heard: float = field(default_factory=time.monotonic)
    waiting: deque[int] = field(default_factory=deque)  # Sent, and not acknowledged.
    # Once too many frames wait, none is sent until the watcher has caught up. It then gets this whole graph.
    collapsed: SessionView | None = None


class Watches:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._outbox: deque[Outgoing] = deque()
        self._server = secrets.token_hex(6)  # Acknowledgements come back to the process that sent the frame.
        self._ids = itertools.count(1)
        self._by_id: dict[int, _Watch] = {}
        self._by_session: dict[str, dict[str, _Watch]] = {}
        self._has_mail = asyncio.Event()
        metrics.WATCHERS.set_function(lambda: len(self._by_id))

    def open(self, view: SessionView, inbox: str) -> None:
        """The watcher must be given `view`'s graph as it is now."""
        self._drop(view.id, inbox)
        if len(self._by_id) >= limits.WATCHES:
            raise RetinueError("unavailable", f"There are {limits.WATCHES} watches, the limit. Close some.")
        watch = _Watch(next(self._ids), view.id, inbox, view.frame_seq)
        self._by_id[watch.id] = self._by_session.setdefault(view.id, {})[inbox] = watch

    def tell_replicas(self, session: str, inbox: str, is_over: bool) -> None:
        """A watcher's calls may each reach another replica."""
        self._outbox.append(
            (self._bus.names.watch_moved, codec.pack(WatchMoved(self._server, session, inbox, is_over)), "")
        )
        self._has_mail.set()

    async def _hear_from_replica(self, message: Msg) -> None:
        moved = codec.unpack(message.data, WatchMoved)
        if moved.server != self._server:
            (self.end if moved.is_over else self._drop)(moved.session, moved.inbox)

    def _drop(self, session: str, inbox: str) -> None:
        watches = self._by_session.get(session, {})
        if watch := watches.pop(inbox, None):
            del self._by_id[watch.id]
            if not watches:
                del self._by_session[session]

    def send_frame(self, view: SessionView, body: bytes) -> None:
        watches = self._by_session.get(view.id, {})
        for watch in watches.values():
            if (
                len(watch.waiting) >= min(limits.WAITING_FRAMES, limits.SESSION_WAITING_FRAMES // len(watches))
                and not watch.collapsed
            ):
                watch.collapsed = view
                metrics.COLLAPSES.inc()
            if not watch.collapsed:
                self._send(watch, view.frame_seq, body)

    def end(self, session: str, inbox: str | None = None) -> None:
        """End one watch of a session, or all of them."""
        for watch in list(self._by_session.get(session, {}).values()):
            if inbox in (None, watch.inbox):
                self._send_whole_graph(watch)
                self._outbox.append((watch.inbox, _encode(WatchEnd()), ""))
                self._drop(session, watch.inbox)
                self._has_mail.set()

    async def run(self) -> None:
        await self._bus.subscribe(self._bus.names.watch_ack(self._server, "*", "*"), self._take_acknowledgement)
        await self._bus.subscribe(self._bus.names.watch_moved, self._hear_from_replica)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._send_after_replies())
            while True:
                await asyncio.sleep(limits.WATCH_HEARTBEAT)
                self.beat(time.monotonic())
                await self.flush()

    async def _send_after_replies(self) -> None:
        """A call cannot send what it has queued, because its own reply must go first."""
        while True:
            await self._has_mail.wait()
            self._has_mail.clear()
            await self.flush()

    def beat(self, now: float) -> None:
        for watch in list(self._by_id.values()):
            if now - watch.heard > limits.WATCH_SILENCE:
                self._drop(watch.session, watch.inbox)
            else:
                latest = watch.collapsed.frame_seq if watch.collapsed else watch.sent
                self._post(watch, _encode(WatchHeartbeat(watch.session, latest, watch.sent)))

    async def flush(self) -> None:
        while self._outbox:
            await self._bus.publish(*self._outbox.popleft())

    async def _take_acknowledgement(self, message: Msg) -> None:
        """Any reply acknowledges the message that it answers. One that names a `seq` acknowledges that instead."""
        try:
            watch_id, seq = map(int, message.subject.split(".")[-2:])
            watch = self._by_id[watch_id]
        except (ValueError, KeyError):
            return
        if message.data.lstrip().startswith(b"{"):
            with contextlib.suppress(ValueError, RecursionError):
                seq = msgspec.json.decode(message.data, type=Acknowledgement).seq
        watch.heard = time.monotonic()
        while watch.waiting and watch.waiting[0] <= seq:
            watch.waiting.popleft()
        if not watch.waiting:
            self._send_whole_graph(watch)
            await self.flush()

    def _send_whole_graph(self, watch: _Watch) -> None:
        if view := watch.collapsed:
            watch.collapsed = None
            replace_root = PatchOp("replace", "", view.graph())
            frame = WireFrame(view.id, view.frame_seq, watch.sent, [replace_root], view.value_for_frame())
            self._send(watch, view.frame_seq, _encode(frame))

    def _send(self, watch: _Watch, seq: int, body: bytes) -> None:
        watch.sent = seq
        watch.waiting.append(seq)
        self._post(watch, body)

    def _post(self, watch: _Watch, body: bytes) -> None:
        self._outbox.append((watch.inbox, body, self._bus.names.watch_ack(self._server, watch.id, watch.sent)))
