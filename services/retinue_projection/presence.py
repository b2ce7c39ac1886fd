"""Which code the live workers have, so that a task that none of them can run is visibly blocked."""

import time

from nats.aio.msg import Msg

from retinue_projection.views import SessionView, TaskRecord
from retinue_proto import codec, limits
from retinue_proto.work import Heartbeat


class Presence:
    def __init__(self) -> None:
        self._heard: dict[str, float] = {}  # By route.
        self._sure_from = time.monotonic() + 3 * limits.HEARTBEAT_PERIOD

    async def hear(self, message: Msg) -> None:
        self._heard |= dict.fromkeys(codec.unpack(message.data, Heartbeat).routes, time.monotonic())

    def why_blocked(self, view: SessionView, record: TaskRecord) -> str | None:
        node, now = view.nodes.get(record.id), time.monotonic()
        if record.blocked or node is None or not record.route or now < self._sure_from:
            return record.blocked
        if (
            view.needs_worker(node)
            and now - self._heard.get(record.route, -limits.ATTEMPT_LEASE) > limits.ATTEMPT_LEASE
        ):
            return (
                f"No live worker has the {record.kind} {record.name} at the version that this session pinned. "
                "Start one that does, or abort the session."
            )
        return None
