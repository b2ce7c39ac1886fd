"""The parts of a run that happen once: model requests, and the user's callbacks. A replay gets their records."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from retinue_proto.base import Message, Problem, RetinueError
from retinue_proto.tasks import Entry, Handoff
from retinue_worker.agents_sdk.metering import Meter, nested_runs
from retinue_worker.agents_sdk.run_context import Fields, RunContext
from retinue_worker.model_loop import requests
from retinue_worker.models.conversation import ModelError
from retinue_worker.replay.execution import Spawn
from retinue_worker.replay.named_execution import NamedExecution

MODEL = "model "  # Starts the name of a model request, which no call of an earlier turn can come after.


class _Record(Message, frozen=True):
    result: Any = None
    context: Fields = {}
    retry_in: float | None = None


class Steps:
    """One runs at a time, back-off included, so the job never waits while another of its branches works."""

    def __init__(self, execution: NamedExecution, context: RunContext) -> None:
        self.execution = execution
        self.context = context
        self.meter = Meter(execution.on_behalf)
        self._turn = asyncio.Lock()

    async def name(self, name: str) -> tuple[int, str]:
        return await self.execution.name(name, after="" if name.startswith(MODEL) else MODEL)

    async def once(self, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
        """The JSON form of what `work` gives. If a model request in it may be retried, all of it runs again."""
        async with self._turn:
            tries = 0
            while True:
                tries += 1
                call, signature = await self.name(name)
                entry = self.execution.journal.entries.get(call) or await self._perform(call, signature, work, tries)
                record = _Record(**await self.execution.attempt.load(entry.value))
                self.context.apply(record.context, call)
                if record.retry_in is None:
                    return record.result
                await self._back_off(record.retry_in)

    async def hand_off(self, handoff: Handoff) -> Problem | None:
        """The scheduler's refusal, if any. Its consent shares a commit with the record, so it is counted once."""
        call, signature = await self.name(f"handoff {handoff.agent}")
        if call not in self.execution.journal.entries:
            try:
                await self.meter.commit(entries=(Entry(call, signature),), handoff=handoff)
            except RetinueError as refusal:
                await self.meter.commit(entries=(Entry(call, signature, error=refusal.problem),))
        return self.execution.journal.entries[call].error

    async def _perform(self, call: int, signature: str, work: Callable[[], Awaitable[Any]], tries: int) -> Entry:
        await self.execution.on_behalf(lambda attempt: attempt.confirm())
        before, result, delay, problem = self.context.snapshot(), None, None, None
        try:
            with nested_runs(self.meter):
                result = await work()
        except ModelError as error:
            delay, problem = requests.retry_delay(error, tries), requests.gave_up(error, tries).error
            assert problem
            if delay is None:
                await self.meter.commit()
                raise RetinueError(problem.code, problem.message) from None
        record = _Record(result, self.context.changes_since(before), delay)
        entry = Entry(call, signature, await self.execution.attempt.store(record, "The result"), problem)
        await self.meter.commit(entries=(entry,))
        return entry

    async def _back_off(self, seconds: float) -> None:
        call, signature = await self.name("back-off")
        self.execution.spawn(Spawn(call, signature, "timer", "sleep", lambda children: children.timer(seconds)))
        await self.execution.wait((call,), "allSettled")
