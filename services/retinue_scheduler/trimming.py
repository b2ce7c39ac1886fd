"""Delete the commands that COMMITS accounts for, which are never read again."""

import asyncio
import contextlib

from retinue_core.bus.backlog import consumed_by, oldest_waiting
from retinue_core.bus.connection import TRANSIENT
from retinue_core.bus.stores import Stores
from retinue_proto import limits, subjects
from retinue_proto.base import RetinueError

TRIM_PERIOD = 30.0
QUIET_MESSAGES = 300  # In one period.
BLOCK_BYTES = 8 * limits.MIB  # The largest file in which the broker keeps a stream's messages.


class Trimmer:
    """Deleting by subject is safe, but syncs for each message and holds appends up, so it waits for a quiet period.

    Cutting the whole stream is quick, but nats-server 2.10 then rewrites the first file that is left in place, and a
    crash meanwhile loses that file. So a cut leaves a whole file of consumed commands behind it.
    """

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._name = stores.names.store(subjects.COMMANDS)
        self._marks: list[tuple[int, int]] = []  # The stream's end and bytes at each period since it was trimmed.
        self._trimmed_at = 0

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TRIM_PERIOD)
            with contextlib.suppress(*TRANSIENT, RetinueError):
                await self.trim()

    async def trim(self) -> None:
        stores, marks, self._marks = self._stores, self._marks, []
        end, _ = await self._mark()
        if marks and end - marks[-1][0] < QUIET_MESSAGES:
            marks = []
            if end != self._trimmed_at:
                for partition in range(stores.partitions):
                    consumed = await consumed_by(stores, partition)
                    await stores.trim(subjects.COMMANDS, stores.names.commands(partition), consumed)
                self._trimmed_at = end if await oldest_waiting(stores) is None else 0
        # The latest mark is a period old, so not even a leader that was just deposed can hide a command below it.
        elif (cuts := [at for at, size in marks if marks[-1][1] - size > BLOCK_BYTES]) and (
            await oldest_waiting(stores) or end
        ) > marks[-1][0]:
            marks = []
            await stores.jetstream.purge_stream(self._name, max(cuts[-1], 2))  # Below 2 means no bound at all.
        self._marks = [*marks, await self._mark()]

    async def _mark(self) -> tuple[int, int]:
        state = (await self._stores.jetstream.stream_info(self._name)).state
        return state.last_seq, state.bytes
