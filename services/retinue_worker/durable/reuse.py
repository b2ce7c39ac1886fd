"""Take over the work of a task's counterparts: in the sessions that this one retries, or a node's earlier attempts.

A fork is the same, but for the projection leaving out of each record what the fork does not keep.

A child is the same work if it has the same signature. One that completed is never run again, for any engine, since
`Attempt.commit` passes every spawn through `children`.

An entry holds only for the path that led to it. So code takes entries over for as long as it `follows` an earlier run,
and a conversation is rewound to its last calls.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from retinue_proto.base import ABORTED, Message, Outcome
from retinue_proto.doubts import may_have_taken_effect
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import Entry, Prior, TaskSpec
from retinue_proto.work import Child, TaskHistory

RACE = "first of "  # Starts the signature of an entry that holds a Race.


class Race(Message, frozen=True):
    calls: tuple[int, ...]
    winner: int  # The call that ended first.


def signed(spec: TaskSpec) -> TaskSpec:
    """A child's signature, unless its engine gave it one."""
    if spec.signature or spec.call is None:
        return spec
    return replace(spec, signature=f"{spec.call} {spec.kind} {spec.name} #{spec.digest}")


class Counterpart(NamedTuple):
    prior: Prior
    outcome: Outcome
    stands: bool
    digest: str


class EarlierRun:
    """What one task recorded in one earlier session."""

    def __init__(self, prior: Prior, history: TaskHistory) -> None:
        self.entries = {entry.index: entry for entry in history.entries}
        self.children = {child.call: child for child in history.children}
        self._prior = prior
        # A node's earlier attempt may have left background work running, which must not start again.
        self._outcomes = {child.id: Outcome("completed") for child in history.children} | history.outcomes
        self._lost: set[int] = set()  # Children that were aborted only because another ended first.
        self._lost_again: set[int] = set()  # Those of them whose race the retry has taken over.
        for entry in history.entries:
            if race := _race_in(entry):
                self._note_race(race)
        # Each child is taken over once. Of equal calls, those that completed go first. Then comes the latest that
        # failed, which as a retry has the work of those before it.
        self._unclaimed: defaultdict[str, deque[Child]] = defaultdict(deque)
        for child in sorted(
            history.children, key=lambda c: (0, c.id) if self._went_well(c) or _is_timer(c) else (1, -c.id)
        ):
            self._unclaimed[child.signature].append(child)

    def completed(self, call: int, signature: str) -> bool:
        if entry := self.entries.get(call):
            return call >= 0 and entry.signature == signature and entry.error is None
        child = self.children.get(call)
        return child is not None and child.signature == signature and self._went_well(child)

    def take_over(self, call: int) -> None:
        if race := _race_in(self.entries.get(call)):
            self._lost_again |= self._lost.intersection(self.children[each].id for each in race.calls)

    def calls(self, prefix: str) -> list[int]:
        return [call for call, child in self.children.items() if child.signature.startswith(prefix)]

    def claim(self, signature: str) -> Counterpart | None:
        child = unclaimed.popleft() if (unclaimed := self._unclaimed.get(signature)) else None
        if child is None or child.refusal:
            return None
        outcome = self._outcomes[child.id]
        stands = outcome.error is None or child.id in self._lost_again
        stands = stands and not (_is_timer(child) and child.id in self._lost)
        return Counterpart(replace(self._prior, task=child.id), outcome, stands, child.digest)

    def _went_well(self, child: Child) -> bool:
        return self._outcomes[child.id].error is None or child.id in self._lost

    def _note_race(self, race: Race) -> None:
        """A race that a timer won has timed out, so it is run again in full, as any call that failed is."""
        winner = self.children[race.winner]
        if _is_timer(winner):
            self._outcomes[winner.id] = ABORTED
        elif self._went_well(winner):
            self._lost.update(self.children[call].id for call in race.calls if call != race.winner)


def _race_in(entry: Entry | None) -> Race | None:
    if entry and entry.signature.startswith(RACE) and isinstance(entry.value, bytes):
        return msgspec.json.decode(entry.value, type=Race)
    return None


def _is_timer(child: Child) -> bool:
    return child.signature.startswith("timer ")


class EarlierWork:
    """All of a task's counterparts, newest first: a retry that failed early knows less than the session before it."""

    def __init__(self, runs: list[EarlierRun], own_children: Iterable[Child]) -> None:
        self._runs = self._followed = runs
        self._was_heard: Callable[[TaskSpec], bool] = lambda _: False
        self._goes_by_names = False  # Signatures then do not say what was asked, and a fork may ask otherwise.
        self._former: dict[str, str] = {}
        self._own = list(own_children)  # Each has claimed its counterparts, in an earlier attempt.

    def also_known_as(self, signature: str, former: str) -> None:
        """`former` is how format 1 signed the same call."""
        self._former[signature] = former

    def children(self, spawns: Iterable[TaskSpec]) -> tuple[TaskSpec, ...]:
        while self._own:  # No sooner, since a replay must first have given their former signatures.
            self._claim(self._own.pop().signature)
        return tuple(spec if spec.call is None else self._continued(spec) for spec in spawns)

    def follows(self, call: int, signature: str) -> Entry | None:
        """Call it for every call, in order. Returns this call's entry, if an earlier run got here with no failure."""
        self._followed = [
            run for run in self._followed if any(run.completed(call, name) for name in self._names(signature))
        ]
        for run in self._followed:
            run.take_over(call)
        return self._followed[0].entries.get(call) if self._followed else None

    def follow_only_with(self, marker: str) -> None:
        """The code has taken a branch, and a run with no such entry took the other."""
        self._followed = [run for run in self._followed if any(e.signature == marker for e in run.entries.values())]

    def latest_entries(self) -> Iterable[Entry]:
        return next((run.entries.values() for run in self._runs if run.entries), ())

    def rewind(self, calls: str, replies: str) -> list[Entry]:
        """The entries before the latest run's last call. Each argument is the start of such signatures."""
        self._goes_by_names = True
        run = next((run for run in self._runs if run.entries and run.calls(calls)), None)
        if run is None:
            return []
        last_call = max(run.calls(calls))
        entries = [entry for entry in run.entries.values() if entry.index < last_call]
        last_reply = max((entry.index for entry in entries if entry.signature.startswith(replies)), default=0)
        heard = {child.signature for child in run.children.values() if child.call < last_reply}
        self.keep_failures(lambda spec: spec.signature in heard)
        return entries

    def keep_failures(self, was_heard: Callable[[TaskSpec], bool]) -> None:
        """A child that `was_heard` keeps its earlier outcome even if it failed, since a model went on from that."""
        self._was_heard = was_heard

    def most_children(self, prefix: str) -> int:
        """The most children that any one earlier run started with a signature that begins with `prefix`."""
        return max(len(run.calls(prefix)) for run in self._runs)

    def _continued(self, spec: TaskSpec) -> TaskSpec:
        counterparts = self._claim(spec.signature)
        if self._goes_by_names:
            counterparts = [each for each in counterparts if each.digest in ("", spec.digest)]
        for prior, outcome, stands, _ in counterparts:
            if stands or self._was_heard(spec):
                if spec.refusal and spec.refusal.code == "invalid":  # Format 1 let more values through.
                    spec = replace(spec, refusal=None, route=BUILT_IN_ROUTE)
                return replace(spec, priors=(prior,), reused=outcome, gated=False)
        # The kernel gates a repeat by its own record of doubts. Only this knows of a `once` declared since.
        doubts = (each.prior.session for each in counterparts if may_have_taken_effect(spec, each.outcome))
        doubted = next(doubts, spec.repeats)
        edits = (spec.edited_args, *(each.outcome.edited_args for each in counterparts))
        edited = next(filter(None, edits), None)
        priors = (*spec.priors, *(each.prior for each in counterparts))
        return replace(spec, priors=priors, repeats=doubted, edited_args=edited, gated=spec.gated or bool(edited))

    def _claim(self, signature: str) -> list[Counterpart]:
        found = (next(filter(None, map(run.claim, self._names(signature))), None) for run in self._runs)
        return [counterpart for counterpart in found if counterpart]

    def _names(self, signature: str) -> tuple[str, ...]:
        return (signature, self._former[signature]) if signature in self._former else (signature,)
