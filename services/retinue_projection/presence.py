"""Which code the live workers have, so that a task that none of them can run is visibly blocked."""

import asyncio
import math
import time

from cachetools import TTLCache
from nats.aio.msg import Msg

from retinue_projection.records import TaskRecord
from retinue_projection.views import SessionView
from retinue_projection.waits import UNSURE, waits_in
from retinue_proto import codec, limits
from retinue_proto.work import Heartbeat


class Presence:
    def __init__(self) -> None:
        self._heard: dict[str, float] = {}  # By route.
        self._workers: TTLCache[str, Heartbeat] = TTLCache(math.inf, limits.ATTEMPT_LEASE)  # Their latest beats.
        self._sure_from = time.monotonic() + 3 * limits.HEARTBEAT_PERIOD

    async def hear(self, message: Msg) -> None:
        beat = codec.unpack(message.data, Heartbeat)
        self._heard |= dict.fromkeys(beat.routes, time.monotonic())
        self._workers[beat.worker] = beat

    async def until_sure(self) -> None:
        """Until every live worker has had the time to be heard."""
        await asyncio.sleep(self._sure_from - time.monotonic())

    def workers(self) -> list[Heartbeat]:
        self._workers.expire()
        beats = filter(None, map(self._workers.get, list(self._workers)))
        return sorted((beat for beat in beats if beat.state != "gone"), key=lambda beat: (beat.instance, beat.worker))

    def lacks(self, wants: str) -> bool:
        """Whether any of these routes, which spaces separate, is served by no live worker. UNSURE may be any route."""
        now = time.monotonic()
        ages = (now - self._heard.get(route, -limits.ATTEMPT_LEASE) for route in wants.split())
        return wants == UNSURE or (now >= self._sure_from and any(age > limits.ATTEMPT_LEASE for age in ages))

    def is_blocked(self, view: SessionView) -> bool:
        """Whether `why` calls any of its tasks blocked."""
        lacking = set(filter(self.lacks, {record.route for record in view.records.values()}))
        if not lacking and not any(record.blocked for record in view.records.values()):
            return False
        return any(wait.awaited == "blocked" or wait.route in lacking for wait in waits_in(view))

    def why_blocked(self, view: SessionView, record: TaskRecord) -> str | None:
        node = view.nodes.get(record.id)
        if record.blocked or node is None or not (view.needs_worker(node) and self.lacks(record.route)):
            return record.blocked
        return (
            f"No live worker has the {record.kind} {record.name} at the version that this session pinned. "
            "Start one that does, or abort the session."
        )
