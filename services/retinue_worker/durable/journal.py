"""What a task has recorded so far. The projection has it all; a worker keeps a bounded cache."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache

from retinue_proto import limits
from retinue_proto.base import Outcome, size_of
from retinue_proto.commands import Step, Verdict
from retinue_proto.streams import is_call
from retinue_proto.tasks import Entry
from retinue_proto.work import Child, TaskHistory
from retinue_worker.durable.reuse import EarlierWork

CACHE_BYTES = 128 * limits.MIB
# Stands for what cannot be measured, such as a suspended coroutine. It caps the cache at 2,048 tasks.
JOURNAL_BYTES = 64 * limits.KIB


@dataclass(slots=True)
class Journal:
    steps: int = 0
    entries: dict[int, Entry] = field(default_factory=dict)  # By index.
    counts: Counter[str] = field(default_factory=Counter)  # Of the entries, by signature.
    children: dict[int, Child] = field(default_factory=dict)  # By call.
    calls: dict[int, Child] = field(default_factory=dict)  # By task id: those whose result the stream has yet to hear.
    streamed: int = 0  # How many of the entries are replies that were streamed.
    outcomes: dict[int, Outcome] = field(default_factory=dict)  # By task id.
    size: int = JOURNAL_BYTES
    earlier: EarlierWork | None = None  # In a retry.
    state: object = None  # See `Job.cached`.
    on_discard: Callable[[], None] | None = None

    def learn(self, history: TaskHistory) -> None:
        for entry in history.entries:
            self._add(entry)
        self.children |= {child.call: child for child in history.children}
        self.calls |= {child.id: child for child in history.children if child.name}
        self.outcomes |= history.outcomes
        self.size += sum(size_of(outcome.result) for outcome in history.outcomes.values())

    def record(self, step: Step, verdict: Verdict) -> None:
        first_child = verdict.first_child
        self.steps += 1
        for entry in step.entries:
            self._add(entry)
        for child, spec in enumerate(step.spawns, first_child):
            if spec.call is not None:
                self.children[spec.call] = Child(
                    spec.call, spec.signature, child, verdict.refusals.get(child), spec.name
                )
                if is_call(spec.kind, spec.call):
                    self.calls[child] = self.children[spec.call]

    def outcome_of(self, call: int) -> Outcome | None:
        child = self.children.get(call)
        return self.outcomes.get(child.id) if child else None

    def discard(self) -> None:
        """Drop the state that refers back to this journal, which would otherwise wait for the garbage collector."""
        on_discard, self.on_discard, self.state = self.on_discard, None, None
        if on_discard:
            on_discard()

    def _add(self, entry: Entry) -> None:
        self.entries[entry.index] = entry
        self.counts[entry.signature] += 1
        self.size += size_of(entry.value)
        self.streamed += entry.is_streamed


class JournalCache(LRUCache[tuple[str, int], Journal]):
    """The journals of tasks that wait. Nothing depends on it: a task that was dropped is read back and replayed."""

    def __init__(self) -> None:
        super().__init__(CACHE_BYTES, getsizeof=lambda journal: min(journal.size, CACHE_BYTES // 4))

    def popitem(self) -> tuple[tuple[str, int], Journal]:
        key, journal = super().popitem()
        journal.discard()
        return key, journal
