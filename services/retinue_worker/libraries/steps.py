"""The parts of a run that happen once: model requests, and the user's callbacks. A replay gets their records."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import Any

from retinue_proto.base import NULL, Message, Problem, RetinueError
from retinue_proto.codec import NewerFormat
from retinue_proto.tasks import Entry
from retinue_worker.durable import outcomes
from retinue_worker.durable.backoff import retry_timer
from retinue_worker.durable.job import Job, Progress
from retinue_worker.durable.named_replay import NamedReplay
from retinue_worker.durable.replay import Spawn
from retinue_worker.libraries.nested_runs import Meter, NestedRuns
from retinue_worker.libraries.user_context import Fields, UserContext
from retinue_worker.llm.call import retry_delay

MODEL = "model "  # Starts the name of a model request, which no call of an earlier turn can come after.
TOOL = "tool "


class Record(Message, frozen=True):
    """What a step stores: its result, its changes to the user's context, and the pause before another try."""

    result: Any = None
    context: Fields = {}
    retry_in: float | None = None


class Steps:
    def __init__(
        self, replay: NamedReplay, context: UserContext, nested_runs: NestedRuns, lock: asyncio.Lock | None = None
    ) -> None:
        """With a `lock`, one step runs at a time, and keeps the lock while it backs off."""
        self.replay = replay
        self.context = context
        self._meter = Meter(replay.on_behalf, replay.job.registry)
        self._nested_runs = nested_runs
        self._lock = lock or contextlib.nullcontext()

    async def name(self, name: str) -> tuple[int, str]:
        return await self.replay.name(name, after="" if name.startswith(MODEL) else MODEL)

    async def once(self, name: str, work: Callable[[], Awaitable[object]]) -> Any:
        """The JSON form of what `work` gives. If a model request in it may be retried, all of it runs again."""
        async with self._lock:
            tries = 0
            while True:
                tries += 1
                call, signature = await self.name(name)
                entry = await self.replay.step(call, functools.partial(self._perform, call, signature, work, tries))
                if entry.error and entry.value == NULL:
                    raise RetinueError(entry.error.code, entry.error.message)
                record = Record(**await self.replay.job.load(entry.value))
                self.context.apply(record.context, call)
                if record.retry_in is None:
                    return record.result
                await self.back_off(record.retry_in, entry.error.code if entry.error else "")

    async def hand_off(self, agent: str) -> Problem | None:
        """Ask the scheduler, once, for a hand-off to `agent`. Returns its refusal, or None if it consents."""
        call, signature = await self.name(f"handoff {agent}")

        async def errand(job: Job) -> None:
            try:
                await job.hand_off(agent, Progress((Entry(call, signature),)))
            except RetinueError as refusal:
                await job.record((Entry(call, signature, error=refusal.problem),))

        if call not in self.replay.journal.entries:
            await self.replay.on_behalf(errand)
        return self.replay.journal.entries[call].error

    async def _perform(self, call: int, signature: str, work: Callable[[], Awaitable[object]], tries: int) -> Entry:
        before, result, delay, problem = self.context.snapshot(), None, None, None
        try:
            with self._nested_runs(self._meter):
                result = await work()
        except RetinueError as error:
            delay, problem = retry_delay(error, tries), error.problem
        record = Record(result, self.context.changes_since(before), delay)
        return Entry(call, signature, await self.replay.job.store(record, "The result"), problem)

    async def back_off(self, seconds: float, cause: str) -> None:
        call, signature = await self.name("back-off")
        self.replay.spawn(Spawn(call, signature, "timer", "sleep", lambda _: retry_timer(seconds, cause)))
        await self.replay.wait((call,), "allSettled")


class FallibleSteps(Steps):
    """For a library that lets the user's code go on after a step has failed. A replay must then meet that failure."""

    async def _perform(self, call: int, signature: str, work: Callable[[], Awaitable[object]], tries: int) -> Entry:
        try:
            return await super()._perform(call, signature, work, tries)
        except NewerFormat:
            raise
        except Exception as error:
            return Entry(call, signature, error=outcomes.failed(self.replay.job, error).error)
