"""Every replica folds every commit, and one of them broadcasts."""

import asyncio
import time
from collections import deque

from retinue_core.bus.connection import Bus
from retinue_proto import limits

# Long enough to cover all that a dead broadcaster left unsent before its lease lapsed.
STANDBY_SECONDS = 2 * limits.PARTITION_LEASE
STANDBY_BYTES = 64 * limits.MIB


class Broadcaster:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._is_leading = False
        self._unsent: deque[tuple[float, str, bytes]] = deque()
        self._unsent_bytes = 0

    def add(self, subject: str, body: bytes) -> None:
        self._unsent.append((time.monotonic(), subject, body))
        self._unsent_bytes += len(body)

    async def flush(self) -> None:
        while self._unsent and self._is_leading:
            await self._bus.publish(*self._take())
        too_old = time.monotonic() - STANDBY_SECONDS
        while self._unsent and (self._unsent[0][0] < too_old or self._unsent_bytes > STANDBY_BYTES):
            self._take()

    async def lead(self) -> None:
        """Run it under the lease. It begins with the latest broadcasts, which may or may not have been sent."""
        await self.flush()
        self._is_leading = True
        try:
            await self.flush()
            await asyncio.Event().wait()
        finally:
            self._is_leading = False

    def _take(self) -> tuple[str, bytes]:
        _, subject, body = self._unsent.popleft()
        self._unsent_bytes -= len(body)
        return subject, body
