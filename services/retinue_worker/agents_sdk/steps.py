"""The parts of a run that happen once: model requests, and the user's callbacks. A replay gets their records."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from retinue_proto.base import Message, Problem, RetinueError
from retinue_proto.tasks import RETRY_TIMER, Entry, Handoff
from retinue_worker.agents_sdk.metering import Meter, nested_runs
from retinue_worker.agents_sdk.run_context import Fields, RunContext
from retinue_worker.model_loop import requests
from retinue_worker.models.conversation import ModelError
from retinue_worker.replay.execution import Spawn
from retinue_worker.replay.named_execution import NamedExecution
from retinue_worker.reuse import EarlierRuns

MODEL = "model "  # Starts the name of a model request, which no call of an earlier turn can come after.
TOOL = "tool "


class Record(Message, frozen=True):
    """The value of the entry of whatever ran once."""

    result: Any = None
    context: Fields = {}
    retry_in: float | None = None


class _EarlierTurns:
    """In a retry: what the earlier job recorded before its last tool calls, which leads this one to the same calls."""

    def __init__(self, retried: EarlierRuns | None) -> None:
        self._retried = retried
        self._entries: dict[str, Entry] = {}
        for run in retried.runs if retried else ():
            calls = [call for call, child in run.children.items() if child.signature.startswith(TOOL)]
            if calls:
                before = (entry for entry in run.entries.values() if entry.index < max(calls))
                self._entries = {entry.signature: entry for entry in before}
                break

    def take(self, signature: str) -> Entry | None:
        entry = self._entries.pop(signature, None)
        if self._retried:
            # A later reply answered those very results, failures included.
            has_later_reply = any(name.startswith(MODEL) for name in self._entries)
            self._retried.settled_kinds = ("tool", "question", "colleague", "agent", "best_of") * has_later_reply
        return entry


class Steps:
    """One runs at a time, back-off included, so the job never waits while another of its branches works."""

    def __init__(self, execution: NamedExecution, context: RunContext) -> None:
        self.execution = execution
        self.context = context
        self.meter = Meter(execution.on_behalf)
        self._turn = asyncio.Lock()
        self._earlier = _EarlierTurns(execution.journal.earlier)

    async def name(self, name: str) -> tuple[int, str]:
        return await self.execution.name(name, after="" if name.startswith(MODEL) else MODEL)

    async def once(self, name: str, work: Callable[[], Awaitable[Any]]) -> Any:
        """The JSON form of what `work` gives. If a model request in it may be retried, all of it runs again."""
        async with self._turn:
            tries = 0
            while True:
                tries += 1
                call, signature = await self.name(name)
                earlier, entry = self._earlier.take(signature), self.execution.journal.entries.get(call)
                if earlier and not entry:
                    await self.meter.commit(entries=(entry := replace(earlier, index=call),))
                entry = entry or await self._perform(call, signature, work, tries)
                record = Record(**await self.execution.attempt.load(entry.value))
                self.context.apply(record.context, call)
                if record.retry_in is None:
                    return record.result
                await self._back_off(record.retry_in, entry.error.code if entry.error else "")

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
        record = Record(result, self.context.changes_since(before), delay)
        entry = Entry(call, signature, await self.execution.attempt.store(record, "The result"), problem)
        await self.meter.commit(entries=(entry,))
        return entry

    async def _back_off(self, seconds: float, cause: str) -> None:
        call, signature = await self.name("back-off")
        self.execution.spawn(
            Spawn(call, signature, "timer", "sleep", lambda children: children.timer(seconds, f"{RETRY_TIMER} {cause}"))
        )
        await self.execution.wait((call,), "allSettled")
