"""Take over the finished work of the sessions that this one retries."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Container, Iterable

import msgspec
from msgspec.structs import replace

from retinue_proto.base import Outcome
from retinue_proto.tasks import Prior, TaskSpec
from retinue_proto.work import Child, TaskHistory

IN_DOUBT = "In session {} this call was cut off, and it may have taken effect. Approve to run it again."


def signed(spec: TaskSpec) -> TaskSpec:
    """Two children are the same work if they have the same signature. A kind may give its own."""
    if spec.signature or spec.call is None:
        return spec
    asked = msgspec.msgpack.encode((spec.input, spec.question, spec.evidence))
    return replace(spec, signature=f"{spec.call} {spec.kind} {spec.name} #{hashlib.sha256(asked).hexdigest()[:12]}")


class EarlierRun:
    """What one task recorded in one earlier session."""

    def __init__(self, session: str, record: TaskHistory) -> None:
        self.entries = {entry.index: entry for entry in record.entries}
        self._session = session
        # A node's earlier attempt may have left background work running, which must not start again.
        self._outcomes = {child.id: Outcome("completed") for child in record.children} | record.outcomes
        self.children = {child.call: child for child in record.children}
        # Each child is taken over once. Of equal calls, those that completed go first. Then comes the latest that
        # failed, which as a retry has the work of those before it.
        self._unclaimed: defaultdict[str, deque[Child]] = defaultdict(deque)
        for child in sorted(record.children, key=lambda c: (0, c.id) if self._has_completed(c) else (1, -c.id)):
            self._unclaimed[child.signature].append(child)

    def completed(self, call: int, signature: str) -> bool:
        if entry := self.entries.get(call):
            return call >= 0 and entry.signature == signature and entry.error is None
        child = self.children.get(call)
        return child is not None and child.signature == signature and self._has_completed(child)

    def claim(self, signature: str) -> tuple[Prior, Outcome] | None:
        child = unclaimed.popleft() if (unclaimed := self._unclaimed.get(signature)) else None
        return None if child is None or child.refusal else (Prior(self._session, child.id), self._outcomes[child.id])

    def _has_completed(self, child: Child) -> bool:
        return self._outcomes[child.id].error is None


class EarlierRuns:
    """All of a task's counterparts, newest first: a retry that failed early knows less than the session before it."""

    def __init__(self, runs: list[EarlierRun], own_children: Iterable[Child]) -> None:
        self.runs = runs
        # The kinds whose failures are not tried again, because a model was told of them and went on.
        self.settled_kinds: Container[str] = ()
        for child in own_children:
            self._claim(child.signature)

    def reuse(self, spawns: Iterable[TaskSpec]) -> tuple[TaskSpec, ...]:
        return tuple(spec if spec.call is None else self._continued(spec) for spec in spawns)

    def _continued(self, spec: TaskSpec) -> TaskSpec:
        counterparts = self._claim(spec.signature)
        keeps_failures = spec.kind in self.settled_kinds
        for prior, outcome in counterparts:
            if outcome.error is None or keeps_failures:
                return replace(spec, priors=(prior,), reused=outcome, gated=False)
        for prior, outcome in counterparts:
            if spec.once and outcome.error and outcome.error.code in ("unknown_outcome", "timeout"):
                # A timeout that was meant for the call would not leave the person time to decide.
                return replace(spec, gated=True, question=IN_DOUBT.format(prior.session), timeout=None)
        return replace(spec, priors=(*spec.priors, *(prior for prior, _ in counterparts)))

    def _claim(self, signature: str) -> list[tuple[Prior, Outcome]]:
        return [counterpart for run in self.runs if (counterpart := run.claim(signature))]
