"""Which scheduler runs a partition. A lease gives liveness only: the fence on COMMITS gives safety."""

import asyncio
import contextlib
import time

from retinue_core.bus.connection import TRANSIENT
from retinue_core.bus.stores import Fenced, Stores
from retinue_proto import limits
from retinue_proto.catalog import Lease

RENEW_PERIOD = limits.PARTITION_LEASE / 5
POLL_PERIOD = 0.25


class PartitionLease:
    def __init__(self, stores: Stores, partition: int, holder: str) -> None:
        self._stores = stores
        self._key = f"partition.{partition}"
        self._holder = holder
        self.is_elsewhere = False

    async def acquire(self) -> None:
        """A lease has lapsed when its revision stands still, which needs no agreement between clocks."""
        seen, seen_at = -1, 0.0
        while True:
            try:
                lease, revision = await self._stores.leases.read(self._key)
                if revision != seen:
                    seen, seen_at = revision, time.monotonic()
                if (
                    not lease
                    or lease.holder in ("", self._holder)
                    or time.monotonic() - seen_at > limits.PARTITION_LEASE
                ):
                    await self._stores.leases.swap(self._key, Lease(self._holder), revision)
                    self.is_elsewhere = False
                    return
                self.is_elsewhere = True
            except (Fenced, *TRANSIENT):
                seen = -1
            await asyncio.sleep(POLL_PERIOD)

    async def keep(self) -> None:
        """Renew until another scheduler has taken the lease, then raise Fenced."""
        while True:
            await asyncio.sleep(RENEW_PERIOD)
            with contextlib.suppress(*TRANSIENT):
                if not await self._replace_with(self._holder):
                    raise Fenced

    async def give_up(self) -> None:
        with contextlib.suppress(*TRANSIENT, Fenced):
            async with asyncio.timeout(1):
                await self._replace_with("")

    async def _replace_with(self, holder: str) -> bool:
        lease, revision = await self._stores.leases.read(self._key)
        if lease != Lease(self._holder):
            return False
        await self._stores.leases.swap(self._key, Lease(holder), revision)
        return True
