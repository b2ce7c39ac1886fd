"""Choose the one replica that does a job. A lease gives liveness only: a fence on its writes gives safety."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from retinue_core.bus.connection import TRANSIENT
from retinue_core.bus.presence import be_present, is_absent
from retinue_core.bus.stores import Fenced, Stores
from retinue_core.bus.ticks import next_tick
from retinue_proto import limits
from retinue_proto.catalog import Lease

RENEW_PERIOD = limits.PARTITION_LEASE / 5
POLL_PERIOD = 0.25
ABSENCES = 3  # Polls in a row, which gives a holder time to reconnect.
STAND_IN_SECONDS = 30.0

log = logging.getLogger(__name__)


class _HandingOver(Exception):
    """Ends the job, so that its lease can be given up."""


class ReplicaLease:
    def __init__(self, stores: Stores, key: str, holder: str, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """While `is_wanted` is false, this replica hands the lease on, and takes it only if no other does."""
        self._is_wanted = is_wanted
        self._stores = stores
        self._key = key
        self._holder = holder
        self._revision: int | None = None  # Of this replica's last write, if it knows that that got through.
        self.is_elsewhere = False

    async def hold_for(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run `job` whenever this replica has the lease, for ever. The job raises Fenced if it meets a rival."""
        await be_present(self._stores.bus, f"{self._key} {self._holder}")
        while True:
            await self._acquire()
            try:
                await self._until_lost(job)
            finally:
                await self._give_up()
            await asyncio.sleep(RENEW_PERIOD)

    async def _acquire(self) -> None:
        """A lease has lapsed when its holder has left the broker, or when its revision stands still."""
        seen, seen_at, absences = -1, 0.0, 0
        while True:
            try:
                lease, revision = await self._stores.leases.read(self._key)
                if revision != seen:
                    seen, seen_at = revision, time.monotonic()
                is_free = lease is None or lease.holder in ("", self._holder)
                is_left = lease and not is_free and await is_absent(self._stores.bus, f"{self._key} {lease.holder}")
                absences = absences + 1 if is_left else 0
                has_lapsed = absences >= ABSENCES or time.monotonic() - seen_at > limits.PARTITION_LEASE
                if (is_free and self._is_wanted()) or has_lapsed:
                    self._revision = await self._stores.leases.swap(self._key, Lease(self._holder), revision)
                    self.is_elsewhere = False
                    return
                self.is_elsewhere = True
            except Fenced:
                pass
            except TRANSIENT:
                # The holder could not renew either, and gets a turn.
                absences = 0
                seen_at = max(seen_at, time.monotonic() + 2 * RENEW_PERIOD - limits.PARTITION_LEASE)
            await asyncio.sleep(POLL_PERIOD)

    async def _until_lost(self, job: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Each task takes its own loss: a task group that raises drops a cancellation, such as a service's stop."""
        lost = asyncio.Event()

        async def run(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
            try:
                await work()
            except* _HandingOver:
                log.info("handing a lease over", extra={"lease": self._key})
                lost.set()
            except* Fenced:
                log.warning("another replica took a lease", extra={"lease": self._key})
                lost.set()

        async with asyncio.TaskGroup() as tasks:
            running = [tasks.create_task(run(work)) for work in (self._keep, job)]
            await lost.wait()
            for task in running:
                task.cancel()

    async def _keep(self) -> None:
        """Renew until another replica has taken the lease, then raise Fenced."""
        # One that had to step in keeps the lease a while, or it would pass to and fro.
        keep_until = 0.0 if self._is_wanted() else time.monotonic() + STAND_IN_SECONDS
        while True:
            await next_tick(RENEW_PERIOD)
            if not self._is_wanted() and time.monotonic() > keep_until:
                raise _HandingOver
            with contextlib.suppress(*TRANSIENT):
                if not await self._replace_with(self._holder):
                    raise Fenced

    async def _give_up(self) -> None:
        with contextlib.suppress(*TRANSIENT, Fenced):
            async with asyncio.timeout(1):
                await self._replace_with("")

    async def _replace_with(self, holder: str) -> bool:
        revision, self._revision = self._revision, None
        if revision is None:
            lease, revision = await self._stores.leases.read(self._key)
            if lease != Lease(self._holder):
                return False
        self._revision = await self._stores.leases.swap(self._key, Lease(holder), revision)
        return True
