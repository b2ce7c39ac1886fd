"""What a task has recorded so far. The projection has it all; a worker keeps a bounded cache."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cachetools import LRUCache

from retinue_core.bus.connection import Bus
from retinue_proto import codec, limits
from retinue_proto.base import Outcome, RetinueError, size_of
from retinue_proto.commands import Step, Verdict
from retinue_proto.tasks import Entry
from retinue_proto.work import Child, HistoryQuery, TaskHistory
from retinue_worker.reuse import EarlierRuns

CACHE_BYTES = 128 * limits.MIB
# Stands for what cannot be measured, such as a suspended coroutine. It caps the cache at 2,048 tasks.
JOURNAL_BYTES = 64 * limits.KIB
# Short at first, in case the projection died with the request. Then long enough for the longest transcript.
FIRST_RECALL_SECONDS = (3.0, 10.0)
LAST_RECALL_SECONDS = 30.0


@dataclass(slots=True)
class Journal:
    steps: int = 0
    entries: dict[int, Entry] = field(default_factory=dict)  # By index.
    children: dict[int, Child] = field(default_factory=dict)  # By call.
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # By task id.
    awaited: tuple[int, ...] = ()
    size: int = JOURNAL_BYTES
    earlier: EarlierRuns | None = None  # In a retry.
    # Whatever the task's kind has derived from the rest and would rather not derive again.
    derived: Any = None
    on_discard: Callable[[], None] | None = None

    def learn(self, found: TaskHistory) -> None:
        for entry in found.entries:
            self._add(entry)
        self.children |= {child.call: child for child in found.children}
        self.outcomes |= found.outcomes
        self.size += sum(size_of(outcome.result) for outcome in found.outcomes.values())

    def record(self, step: Step, verdict: Verdict) -> None:
        first_child = verdict.first_child
        self.steps += 1
        for entry in step.entries:
            self._add(entry)
        for child, spec in enumerate(step.spawns, first_child):
            if spec.call is not None:
                self.children[spec.call] = Child(spec.call, spec.signature, child, verdict.refusals.get(child))
        wait = step.wait
        self.awaited = (*wait.on, *(first_child + place for place in wait.on_spawned)) if wait else ()

    def outcome_of(self, call: int) -> Outcome | None:
        child = self.children.get(call)
        return self.outcomes.get(child.id) if child else None

    def discard(self) -> None:
        """It lets go of what refers back to it, which would otherwise wait for the garbage collector."""
        on_discard, self.on_discard, self.derived = self.on_discard, None, None
        if on_discard:
            on_discard()

    def _add(self, entry: Entry) -> None:
        self.entries[entry.index] = entry
        self.size += size_of(entry.value)


class JournalCache(LRUCache[tuple[str, int], Journal]):
    """Of tasks that wait. Nothing depends on it: a task that was dropped is read back and replayed."""

    def __init__(self) -> None:
        super().__init__(CACHE_BYTES, getsizeof=lambda journal: min(journal.size, CACHE_BYTES // 4))

    def popitem(self) -> tuple[tuple[str, int], Journal]:
        key, journal = super().popitem()
        journal.discard()
        return key, journal


async def recall(bus: Bus, request: HistoryQuery) -> TaskHistory:
    body, patience = codec.pack(request), itertools.chain(FIRST_RECALL_SECONDS, itertools.repeat(LAST_RECALL_SECONDS))
    reply = await bus.persist(lambda: bus.request(bus.names.recall, body, timeout=next(patience)))
    found = codec.unpack(reply, TaskHistory)
    if found.is_pruned:
        raise RetinueError(
            "pruned", f"Session {request.session} was pruned, so nobody knows which of its work was done."
        )
    return found
