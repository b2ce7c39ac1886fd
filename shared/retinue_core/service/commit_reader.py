"""Follow all of COMMITS from where a service's database left off."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from retinue_core.bus.coalescing import CoalescedRead
from retinue_core.bus.readers import expect_at_least, follow_log
from retinue_core.bus.stores import Stores
from retinue_core.bus.waits import wait_at_most
from retinue_core.retention import checkpoints
from retinue_core.service.database import Database
from retinue_proto import codec, subjects
from retinue_proto.base import RetinueError
from retinue_proto.events import Append

# A position in the log is an append's sequence, then this many bits for a place in the append. So every replica and
# every rebuild agrees on it.
PLACE_BITS = 24


class Folder(Protocol):
    async def prepare_for(self, append: Append) -> None:
        """Do the I/O that must come before `fold`, such as reading what it will need from the database."""

    def fold(self, append: Append, position: int) -> None:
        """It cannot wait, so no flush ever sees half an append. `position` is the append's first."""


class CommitReader:
    def __init__(self, stores: Stores, database: Database, rest: float = 0.0, only: bytes = b"") -> None:
        """A service that few commits concern can `rest` that long between reads, and is then woken far less.

        It is given `only` the appends that hold those bytes, such as the start of its events' tags.
        """
        self._only = only
        self._rest_seconds = rest
        self._callers = 0  # How many wait for a commit. Any keeps the reader from resting.
        self._called = asyncio.Event()
        self._stores = stores
        self._database = database
        self._end = CoalescedRead(lambda: stores.bus.persist(lambda: stores.last_sequence(subjects.COMMITS)))
        self._moved = asyncio.Event()
        self._backlog_end: int | None = None

    @property
    def has_caught_up(self) -> bool:
        """Whether it has read what was already in the log when it started."""
        return self._backlog_end is not None and self._database.position >= self._backlog_end

    def why_unready(self) -> str | None:
        return None if self.has_caught_up else "catching up with COMMITS"

    async def catch_up(self) -> None:
        """Wait for whatever was committed before this call, so that a caller reads its own writes."""
        end = await self._end.get()
        await self.until(lambda: self._database.position >= end)

    async def until(self, is_folded: Callable[[], bool]) -> None:
        self._callers += 1
        try:
            while not is_folded():
                self._called.set()
                await self._moved.wait()
        finally:
            self._callers -= 1

    async def run(self, folder: Folder, act: Callable[[], Awaitable[None]]) -> None:
        """`act` sends what a batch gave rise to."""
        stores, database = self._stores, self._database
        self._backlog_end = await expect_at_least(stores, subjects.COMMITS, database.position, self._end.get)
        rest = self._rest if self._rest_seconds else None
        async for batch in follow_log(stores, subjects.COMMITS, stores.names.commits("*"), database.position, rest):
            for delivery in batch:
                if delivery.sequence > database.position + 1:
                    await self._check_gap()
                if self._only in delivery.body or not codec.is_plain(delivery.body):
                    append = await stores.unpack(delivery.body, Append)
                    await folder.prepare_for(append)
                    folder.fold(append, delivery.sequence << PLACE_BITS)
                database.advance(delivery.sequence)
            await act()
            self._moved.set()
            self._moved.clear()
            await database.relieve()

    async def _check_gap(self) -> None:
        if (await checkpoints.pruning(self._stores)).floor > self._database.position:
            raise RetinueError("behind", "COMMITS was pruned past this replica. It restarts from the checkpoint.")

    async def _rest(self) -> None:
        if not self._callers:
            self._called.clear()
            await wait_at_most(self._rest_seconds, self._called)
