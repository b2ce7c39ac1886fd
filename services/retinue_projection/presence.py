"""Which code the live workers have, so that a task that none of them can run is visibly blocked."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Iterator

from cachetools import TTLCache
from nats.aio.msg import Msg

from retinue_projection.explanations import awaited_by
from retinue_projection.views import SessionView, TaskRecord
from retinue_proto import codec, limits
from retinue_proto.work import Heartbeat

UNSURE = "?"  # In place of routes: only a look at the session tells whether it is blocked.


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
        """Whether no live worker has one of these routes, which spaces separate."""
        now = time.monotonic()
        ages = (now - self._heard.get(route, -limits.ATTEMPT_LEASE) for route in wants.split())
        return wants == UNSURE or (now >= self._sure_from and any(age > limits.ATTEMPT_LEASE for age in ages))

    def is_blocked(self, view: SessionView) -> bool:
        """Whether `why` calls any of its tasks blocked."""
        lacking = set(filter(self.lacks, {record.route for record in view.records.values()}))
        suspects = [record for record in view.records.values() if record.blocked or record.route in lacking]
        return any(self.why_blocked(view, record) for record in _ready_among(view, suspects))

    def why_blocked(self, view: SessionView, record: TaskRecord) -> str | None:
        node = view.nodes.get(record.id)
        if record.blocked or node is None or not (view.needs_worker(node) and self.lacks(record.route)):
            return record.blocked
        return (
            f"No live worker has the {record.kind} {record.name} at the version that this session pinned. "
            "Start one that does, or abort the session."
        )


def wants_of(view: SessionView) -> str | None:
    """The routes whose absence would block the session. They are stored, and presence is not."""
    if len(view.nodes) > limits.FRAME_VALUE_TASKS:  # A flush must not cost what the whole graph does.
        return UNSURE
    nodes = view.nodes
    suspects = [record for task, record in view.records.items() if record.blocked or view.needs_worker(nodes[task])]
    routes = {UNSURE if record.blocked else record.route for record in _ready_among(view, suspects)}
    return UNSURE if UNSURE in routes else " ".join(sorted(routes - {""})) or None


def _ready_among(view: SessionView, records: list[TaskRecord]) -> Iterator[TaskRecord]:
    """Those that `why` would call blocked, given a reason."""
    if records:
        children = Counter(view.records[task].parent for task, node in view.nodes.items() if not node.background)
        yield from (r for r in records if awaited_by(view, view.nodes[r.id], "a reason", children, set()) == "blocked")
