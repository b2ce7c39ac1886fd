"""Whether there is room for new requests. They are refused while running work still has room to commit."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from retinue_core.bus.backlog import command_backlog
from retinue_core.bus.connection import TRANSIENT, is_full_store
from retinue_core.bus.storage import BrokerStorage, Space
from retinue_core.bus.stores import Stores
from retinue_core.config.settings import Settings
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Lease

MAKE_ROOM = "Run `retinue prune`, or give the broker more storage."
# What a request is taken to add to the store: it and its result are copied to COMMANDS, COMMITS and SQLite.
COPIES, SESSION_BYTES = 8, 4096
PROMISE_HALF_LIFE = 2.0
PAUSE = 0.1
_UNSEEN_LIMIT = Space("the broker's store", 0, -1)


@dataclass(frozen=True)
class Pressure:
    space: Space | None = None  # The one with the least to spare.
    backlog: int = 0
    is_behind: bool = False

    @property
    def is_short_of_space(self) -> bool:
        return self.space is not None and self.space.spare < 0

    @property
    def refusal(self) -> str | None:
        if self.is_short_of_space:
            state = self.space if self.space and self.space.size else "the broker's store is full"
            return f"New requests are refused: {state}. {MAKE_ROOM} Then send this one again."
        if self.is_behind:
            return (
                f"New requests are refused: the scheduler is {self.backlog:,} batches of commands behind. "
                "Check it with `retinue doctor`, and send this one again later."
            )
        return None


class Admission:
    def __init__(self, stores: Stores, settings: Settings) -> None:
        self._stores = stores
        self._broker_storage = BrokerStorage(stores.bus, settings.broker_disk)
        self._most_backlog = settings.max_backlog
        self._promised = self._promised_at = 0.0  # Bytes that admitted requests may be about to write.
        self.pressure = Pressure()
        self.was_asked = False  # Since the last `look`.

    async def admit(self, size: int = 0) -> None:
        """Raises `overloaded`, by what the last `look` saw. If the store is nearly full, the caller may wait."""
        if refusal := await self._refusal(size):
            raise RetinueError("overloaded", refusal)

    async def wait_for_room(self, size: int) -> None:
        """For a request that was already accepted."""
        while await self._refusal(size):
            await asyncio.sleep(PAUSE)

    async def _refusal(self, size: int) -> str | None:
        """A nearly full store paces requests, so that the next `look` sees what those just admitted have written."""
        self.was_asked = True
        while not (refusal := self.pressure.refusal):
            now, space = time.monotonic(), self.pressure.space
            self._promised *= 0.5 ** ((now - self._promised_at) / PROMISE_HALF_LIFE)
            self._promised_at = now
            if space is None or self._promised <= space.spare + space.reserve / 8:
                self._promised += COPIES * size + SESSION_BYTES
                break
            self.was_asked = True
            await asyncio.sleep(PAUSE)
        return refusal

    async def look(self) -> Pressure:
        """Measure the free space and the backlog. If the broker does not answer, the last measurement stands."""
        self.was_asked = False
        with contextlib.suppress(*TRANSIENT):
            space = min(await self._broker_storage.spaces(), key=lambda each: each.spare, default=None)
            if (space is None or space.spare >= 0) and await self._refuses_writes(space):
                space = _UNSEEN_LIMIT
            backlog = await command_backlog(self._stores, exact_from=self._most_backlog)
            self.pressure = Pressure(space, backlog, backlog >= self._most_backlog)
        return self.pressure

    async def _refuses_writes(self, seen: Space | None) -> bool:
        """A limit that cannot be seen shows only when a write meets it."""
        if seen is not None and not self._stores.bus.met_full_store:
            return False
        try:
            await self._stores.leases.write("room", Lease(""))
        except TRANSIENT as error:
            if not is_full_store(error):
                raise
            return True
        self._stores.bus.met_full_store = False
        return False
