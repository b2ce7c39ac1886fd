"""Prune again and again under the faults, as `retinue prune` does."""

import asyncio

from retinue_core.bus.connection import TRANSIENT
from retinue_core.bus.stores import Stores
from retinue_core.retention.pruning import prune
from retinue_proto.limits import DEFAULT_PARTITIONS

PERIOD_SECONDS = 10
# A prune waits ten minutes for a checkpoint whose service has died meanwhile. An operator would stop it, as is safe.
PATIENCE_SECONDS = 25


class Pruner:
    def __init__(self, bus, verdict, retention, say):
        self._bus, self._verdict, self._retention, self._say = bus, verdict, retention, say

    async def run(self):
        while True:
            await asyncio.sleep(PERIOD_SECONDS)
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._prune()
            except TRANSIENT as error:
                self._verdict.counts["prunes that a fault cut off"] += 1
                self._say(f"a prune was cut off: {error!r}")

    async def finish(self):
        """With the faults over, a prune must succeed."""
        await self._prune()

    async def _prune(self):
        stores = await self._bus.persist(lambda: Stores.open(self._bus, DEFAULT_PARTITIONS))
        trim = stores.trim

        async def trim_what_was_checked(*arguments):
            """The verdict has no checkpoint to start again from."""
            await self._verdict.catch_up(stores)
            await trim(*arguments)

        stores.trim = trim_what_was_checked
        report = await prune(stores, self._retention)
        self._verdict.counts.update(
            {"prunes": 1, "pruned sessions": report.sessions, "pruned large values": report.values}
        )
