"""An attempt that claims the one child that it waits for and, if it is a call that came so, its parent as it ends.

    one append      the parent's spawn and wait, with a relay to the call
    the next        the call's outcome, with a relay to the parent; and the parent's next step

The parent goes on before it has heard that its relay holds. Until then it may compute and send steps, which the
scheduler takes only if the relay did hold, but it starts nothing.
"""

import asyncio
import time
from collections.abc import Awaitable
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from retinue_proto.base import Outcome, Value
from retinue_proto.commands import Claim, Relay, Step, Verdict
from retinue_proto.doubts import is_guarded
from retinue_proto.tasks import TaskSpec
from retinue_proto.work import AttemptId, HistoryQuery, TaskHistory
from retinue_worker.durable.attempt import Attempt, Interrupted, new_claim
from retinue_worker.durable.runtime import Runtime

_STALE = Verdict("stale")


class Host(Protocol):
    """The worker's slots."""

    def has_room_for(self, route: str) -> bool: ...

    def __contains__(self, attempt: AttemptId) -> bool: ...

    def start(self, attempt: "RelayingAttempt") -> None: ...


class _Caller(NamedTuple):
    """A parent that waits for one call, as its next grant would have it."""

    id: AttemptId
    spec: TaskSpec
    phase: str
    created: float
    steps: int
    checkpoint: Value | None


class RelayingAttempt(Attempt):
    def __init__(self, runtime: Runtime, id: AttemptId, host: Host, claim: str = "") -> None:
        super().__init__(runtime, id, claim)
        self.is_relaying = False  # The scheduler may have given this worker a task that it has not heard of.
        self.is_presumed = False  # It went ahead of a relay, which is not known to hold.
        self.stands_for_once = False  # The scheduler may take it for a `once` call, or the call that it relays to.
        self.may_relay = True
        self._host = host
        self._caller: _Caller | None = None
        self._relay_heard: asyncio.Event | None = None

    @property
    def needs_confirming(self) -> bool:
        return self.is_presumed or super().needs_confirming

    async def confirm(self) -> None:
        if self.is_presumed:
            await self._hear_of_relay()
        await super().confirm()

    async def history(self, query: HistoryQuery) -> TaskHistory:
        if self.is_presumed:
            await self._hear_of_relay()
            query = replace(query, seq=self.seq) if query.session == self.id.session else query
        return await super().history(query)

    def stop(self, aborting: bool) -> None:
        if not self.is_relaying:  # Otherwise the verdict says as much, and somebody must hear it.
            super().stop(aborting)

    def _ask(self, command: Claim | Step) -> Awaitable[Verdict]:
        if type(command) is Step and self._can_relay(command):
            relay = Relay(new_claim(self.runtime), self.runtime.name)
            return self._relay(replace(command, relay=relay), relay)
        return super()._ask(command)

    async def _relay(self, step: Step, relay: Relay) -> Verdict:
        self.is_relaying = True
        try:
            return await (self._to_parent(step, step.outcome, relay) if step.outcome else self._to_child(step, relay))
        finally:
            self.is_relaying = False

    def _obey(self, verdict: Verdict) -> None:
        self.is_presumed &= verdict.status == "stale"
        super()._obey(verdict)

    def _can_relay(self, step: Step) -> bool:
        host, wait, caller = self._host, step.wait, self._caller
        if self._must_hand_back or not self.may_relay:
            return False
        if wait and len(step.spawns) == 1 and wait.on_spawned and not (wait.on or wait.until_first):
            return host.has_room_for(step.spawns[0].route)
        if not (step.outcome and caller) or caller.id in host:
            return False
        return (caller.id.session, caller.id.task) in self.runtime.journals and host.has_room_for(caller.spec.route)

    async def _to_child(self, step: Step, relay: Relay) -> Verdict:
        id, grant, asked_at = self.id, self.grant, time.monotonic()
        self.stands_for_once |= step.spawns[0].once
        verdict = await super()._ask(step)
        if verdict.grant:
            child = self._successor(AttemptId(id.session, verdict.relayed, 1), relay, asked_at)
            child.stands_for_once = verdict.grant.spec.once
            child.begin(Verdict(grant=verdict.grant, paused=verdict.paused, seq=verdict.seq))
            if verdict.grant.spec.kind == "tool" and verdict.status == "ok":
                child._caller = _Caller(
                    AttemptId(id.session, id.task, id.attempt + 1),
                    grant.spec,
                    step.phase or self._phase or grant.phase,
                    grant.created,
                    self._steps + 1,
                    step.checkpoint or self._checkpoint or grant.checkpoint,
                )
        return verdict

    async def _to_parent(self, step: Step, outcome: Outcome, relay: Relay) -> Verdict:
        assert self._caller
        id, spec, phase, created, steps, checkpoint = self._caller
        # What the parent does next may end the process, and must not take the result of a `once` call with it.
        is_once, asked_at = is_guarded(self.grant.spec), time.monotonic()
        asked = self._link.ask(step, expects_more=not is_once)
        if is_once:
            await asked.stored
            if id in self._host:  # It was offered meanwhile, so the relay has failed.
                return await self._verdict_of(asked)
        # A call is in its parent's job, so the rest of its grant is the parent's too.
        grant = replace(
            self.grant,
            spec=spec,
            phase=phase,
            created=created,
            steps=steps,
            checkpoint=checkpoint,
            outcomes={self.id.task: outcome},
            awaited=(self.id.task,),
            until_first=False,
            fallback=0,
            lost_request=False,
        )
        parent, verdict = self._successor(id, relay, asked_at), _STALE
        parent.begin(Verdict(grant=grant, seq=self.seq))
        parent.is_presumed, parent._proof = True, relay.claim
        try:
            verdict = await self._verdict_of(asked)
            return verdict
        finally:
            parent._take_relay(verdict)

    def _successor(self, id: AttemptId, relay: Relay, asked_at: float) -> "RelayingAttempt":
        attempt = RelayingAttempt(self.runtime, id, self._host, relay.claim)
        attempt._confirmed_at = asked_at
        self._host.start(attempt)
        return attempt

    def _take_relay(self, verdict: Verdict) -> None:
        if self.is_presumed and verdict.relayed:
            self.is_presumed, self.seq, self._is_paused = False, verdict.seq, verdict.paused
        elif self.is_presumed:
            self._objection = _STALE
            self.stop(aborting=False)
        if self._relay_heard:
            self._relay_heard.set()

    async def _hear_of_relay(self) -> None:
        if self._objection is None:
            self._relay_heard = self._relay_heard or asyncio.Event()
            self._link.hurry(self.id.session)
            await self._relay_heard.wait()
        if self.is_presumed:
            raise Interrupted
