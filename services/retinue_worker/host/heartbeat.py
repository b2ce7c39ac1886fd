"""Tell the scheduler which attempts this worker holds.

It has its own thread, event loop and connection, so the user's code cannot silence it by blocking.
"""

import asyncio
import threading
import time
from collections.abc import Callable

from retinue_core.bus.connection import Bus
from retinue_core.bus.ticks import next_tick
from retinue_core.config.settings import Settings
from retinue_proto import codec, limits
from retinue_proto.base import RetinueError
from retinue_proto.work import Heartbeat

# After a gap this long, the scheduler may be about to give this worker's attempts to another.
LAPSE = limits.ATTEMPT_LEASE / 2


class HeartbeatSender:
    def __init__(self, settings: Settings, describe: Callable[[], Heartbeat]) -> None:
        self._settings = settings
        self._describe = describe
        self._last_beat = time.monotonic()
        self._recovered_at = 0.0

    def start(self) -> None:
        threading.Thread(target=lambda: asyncio.run(self._run()), name="heartbeat", daemon=True).start()

    def has_lapsed_since(self, moment: float) -> bool:
        # In this order: the thread records a recovery before the beat that ends the gap.
        return time.monotonic() - self._last_beat > LAPSE or self._recovered_at > moment

    async def _run(self) -> None:
        while True:
            try:
                await self._beat(await Bus.connect(self._settings, "heartbeat"))
            except RetinueError:
                await asyncio.sleep(limits.HEARTBEAT_PERIOD)

    async def _beat(self, bus: Bus) -> None:
        while not bus.closed.is_set():
            beat = self._describe()
            if bus.is_connected:
                await bus.publish(bus.names.heartbeat, codec.pack(beat))
                now = time.monotonic()
                if now - self._last_beat > LAPSE:
                    self._recovered_at = now
                self._last_beat = now
            await next_tick(limits.HEARTBEAT_PERIOD * (1 if beat.attempts else 2))
