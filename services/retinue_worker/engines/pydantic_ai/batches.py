"""Start a reply's parallel tool calls in one step, since a job that has begun to wait can start no more."""

import asyncio
import contextlib

from retinue_worker.durable.named_replay import NamedReplay
from retinue_worker.durable.replay import Spawn

# How long a call lets its siblings' hooks run before it starts without them. One of those may be waiting for it.
SIBLINGS_SECONDS = 1.0


class Batches:
    def __init__(self, replay: NamedReplay) -> None:
        self._replay = replay
        self._expected: set[str] = set()  # The ids of calls that are still in their hooks.
        self._batch: list[Spawn] = []
        self._started = asyncio.Event()

    def expect(self, call_id: str) -> None:
        self._expected.add(call_id)

    def arrive(self, call_id: str) -> None:
        """The call has left its hooks: either it has joined the batch, or a hook has answered it."""
        self._expected.discard(call_id)
        if not self._expected:
            self._start()

    async def wait_for(self, call_id: str, spawn: Spawn) -> None:
        await asyncio.sleep(0)  # Its siblings have been started too, and get as far as `expect`.
        if self._replay.journal.outcome_of(spawn.call):
            return self.arrive(call_id)
        batch, started = self._batch, self._started
        batch.append(spawn)
        self.arrive(call_id)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SIBLINGS_SECONDS):
                await started.wait()
        if batch is self._batch:
            self._start()
        return await self._replay.wait([each.call for each in batch], "allSettled")

    def _start(self) -> None:
        for spawn in self._batch:
            self._replay.spawn(spawn)
        self._started.set()
        self._batch, self._started = [], asyncio.Event()
