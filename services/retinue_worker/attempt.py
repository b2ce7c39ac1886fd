"""One worker's hold on one task, from its claim until the task waits, ends or is taken away."""

import asyncio
import functools
import itertools
import time
from typing import Any, TypeVar

from retinue_core.bus.commands import Asked
from retinue_core.formats.values import from_json, to_json
from retinue_proto import codec, limits
from retinue_proto.base import Outcome, RetinueError, Value
from retinue_proto.catalog import Agent, Catalog
from retinue_proto.commands import Claim, Grant, Release, ReleaseCause, Step, Verdict
from retinue_proto.tasks import Entry, Prior
from retinue_proto.work import AttemptId, HistoryQuery, TaskHistory
from retinue_worker import metrics
from retinue_worker.journal import Journal, recall
from retinue_worker.reuse import EarlierRun, EarlierRuns, signed
from retinue_worker.runtime import Runtime

# An abort gives a `once` call this long to end by itself, so that its real result is usually recorded.
ONCE_GRACE = 1.0
# Steps that follow one another faster than this do not each ask for a verdict, since a later one covers them.
VERDICT_PERIOD = 0.1

T = TypeVar("T")
_TAKEN_AS_READ = Verdict()
_claims = itertools.count()


class Interrupted(BaseException):
    """The attempt must start nothing more. It is no Exception, so that no handler of failures takes it for one."""


class Attempt:
    grant: Grant
    catalog: Catalog
    # Of a job: the agent that it started on, the one that speaks for it now, and the agents down to that one.
    agent: Agent | None = None
    speaker: Agent | None = None
    path: tuple[str, ...] = ()

    def __init__(self, runtime: Runtime, id: AttemptId) -> None:
        self.runtime = runtime
        self.id = id
        self.task: asyncio.Task[None] | None = None
        self.is_held = False
        self.in_once_call = False
        self._claim = Claim(id.session, id.task, id.attempt, f"{runtime.name}-{next(_claims)}", runtime.name)
        self._is_stopping = False
        self._is_paused = False
        self._journal: Journal | None = None
        self._transcript: asyncio.Future[TaskHistory] | None = None
        self._probe: asyncio.Future[Verdict] | None = None  # The verdict of a step that did not wait for it.
        self._objection: Verdict | None = None  # Such a verdict, if it was not `ok`.
        self._steps = self._committed = self._refused = 0
        self._seq = 0
        self._confirmed_at = self._step_began = time.monotonic()

    def claim(self) -> Asked:
        if self.id.attempt > 1 and (self.id.session, self.id.task) not in self.runtime.journals:
            # No step can be recorded between an offer and its claim, so the two may be asked for side by side.
            self._transcript = asyncio.ensure_future(self.recall(transcript=True))
        return self.runtime.commands.ask(self._claim)

    async def begin(self, verdict: Verdict) -> None:
        self.is_held = verdict.grant is not None
        self._obey(verdict)
        assert verdict.grant
        self.grant = verdict.grant
        self._steps = self._committed = verdict.grant.steps
        self.catalog = await self.runtime.catalogs.pinned(self.grant.catalog)
        spec, self.path = self.grant.spec, self.grant.path
        if spec.kind == "agent":
            self.agent = await self.unpack(spec.definition, Agent) or self.catalog.agents[spec.name]
            self.speaker = self.agent if self.path[-1] == spec.name else self.catalog.agents[self.path[-1]]
        self._step_began = time.monotonic()

    @property
    def _must_hand_back(self) -> bool:
        return self._is_paused or self.runtime.is_draining

    @property
    def needs_confirming(self) -> bool:
        return (
            not self.is_held
            or self._must_hand_back
            or self._objection is not None
            or self._steps - self._committed >= limits.STEPS_AHEAD
            or self.runtime.heart.has_lapsed_since(self._confirmed_at)
        )

    async def confirm(self) -> None:
        """Call it before starting anything. After a stall, the last verdict may no longer be true."""
        if self.needs_confirming and not self._must_hand_back:
            await self._settle(self._claim)
        if self._must_hand_back:
            raise Interrupted

    async def commit(self, **fields: Any) -> Verdict:
        """Record a Step with these fields. A refusal raises RetinueError, and leaves the attempt as it was."""
        if spawns := fields.get("spawns"):
            fields["spawns"] = tuple(map(signed, spawns))
            if self._journal and self._journal.earlier:
                fields["spawns"] = self._journal.earlier.reuse(fields["spawns"])
        step = Step(self.id.session, self.id.task, self.id.attempt, self._steps, refused=self._refused, **fields)
        verdict = await self._settle(step)
        self.is_held = step.wait is None and step.outcome is None
        self._note(step, verdict)
        self._committed = self._steps
        self._time_step()
        if step.handoff:
            self.speaker, self.path = self.catalog.agents[step.handoff.agent], (*self.path, step.handoff.agent)
        if self._journal and step.wait:
            self._park(self._journal)
        return verdict

    async def record(self, entries: tuple[Entry, ...]) -> None:
        """Make results durable, and go on without waiting for the scheduler.

        An attempt is only ever taken away through COMMANDS. So once COMMANDS has a step, it will be committed
        whatever crashes, unless the attempt was already lost, which `confirm` looks out for. Whatever must not
        happen twice, or spends a budget, waits for its verdict with `commit`.
        """
        step = Step(self.id.session, self.id.task, self.id.attempt, self._steps, entries, refused=self._refused)
        self._note(step, _TAKEN_AS_READ)
        is_due = (
            self._steps - self._committed >= limits.STEPS_AHEAD // 2
            or time.monotonic() - self._confirmed_at > VERDICT_PERIOD
        )
        if is_due and not self._probe:
            asked = self.runtime.commands.ask(step)
            self._probe = asked.verdict
            self._probe.add_done_callback(functools.partial(self._hear, self._steps, time.monotonic()))
            await asked.stored
        else:
            await self.runtime.commands.tell(step, is_urgent=False)
        self._time_step()

    async def finish(self, outcome: Outcome) -> None:
        await self.commit(outcome=outcome)

    def release(self, cause: ReleaseCause, reason: str = "") -> None:
        self.is_held = False
        self.runtime.commands.tell(Release(self.id.session, self.id.task, self.id.attempt, cause, reason))

    def stop(self, aborting: bool) -> None:
        """A stale `once` call is left to finish: its late result spares a person the question."""
        if self.task and self.is_held and not self._is_stopping and (aborting or not self.in_once_call):
            self._is_stopping = True
            asyncio.get_running_loop().call_later(ONCE_GRACE if self.in_once_call else 0, self.task.cancel)

    def close(self) -> None:
        self._drop_probe()
        self.task = None
        if self._transcript and not self._transcript.cancel() and not self._transcript.cancelled():
            self._transcript.exception()  # Marks it as seen, in case it was not needed.
        if self._journal:
            self._journal.discard()

    async def journal(self) -> Journal:
        """Everything recorded so far, with the outcomes of the wait that has just ended."""
        cached = self.runtime.journals.pop((self.id.session, self.id.task), None)
        if cached and cached.steps != self._steps:
            cached.discard()  # Another worker has moved the task on.
            cached = None
        journal = self._journal = cached or Journal(self._steps)
        journal.learn(TaskHistory(outcomes=self.grant.outcomes))
        if self._steps and not cached:
            metrics.RECALLS.inc()
            # An abort may have ended children since the offer, and on a cluster an early answer can be stale.
            early = await self._transcript if self._transcript and not self.grant.aborting else None
            journal.learn(early if early and early.steps == self._steps else await self.recall(transcript=True))
        elif missing := tuple(
            task for task in self.grant.first_ended or journal.awaited if task not in journal.outcomes
        ):
            journal.learn(await self.recall(outcomes_of=missing))
        if self.grant.spec.priors and not journal.earlier:
            runs = [await self._earlier_run(prior) for prior in self.grant.spec.priors]
            journal.earlier = EarlierRuns(runs, journal.children.values())
        return journal

    async def unpack(self, stored: Value | None, shape: type[T]) -> T | None:
        """A checkpoint or a definition."""
        return None if stored is None else codec.unpack(await self.runtime.stores.blobs.read(stored), shape)

    async def pack(self, record: object) -> Value:
        return await self.runtime.stores.blobs.value(codec.pack(record))

    async def recall(self, task: int | None = None, **what: Any) -> TaskHistory:
        return await recall(
            self.runtime.stores.bus, HistoryQuery(self.id.session, task or self.id.task, self._seq, **what)
        )

    async def load(self, value: Value) -> Any:
        return from_json(value if isinstance(value, bytes) else await self.runtime.stores.blobs.get(value))

    async def store(self, value: object, what: str) -> Value:
        return await self.runtime.stores.blobs.value(to_json(value, what))

    async def _earlier_run(self, prior: Prior) -> EarlierRun:
        seq = self._seq if prior.session == self.id.session else 0
        asked = HistoryQuery(prior.session, prior.task, seq, transcript=True)
        return EarlierRun(prior.session, await recall(self.runtime.stores.bus, asked))

    def _note(self, step: Step, verdict: Verdict) -> None:
        self._steps += 1
        if self._journal:
            self._journal.record(step, verdict)

    def _time_step(self) -> None:
        began, self._step_began = self._step_began, time.monotonic()
        metrics.step_seconds(self.grant.spec.kind).observe(self._step_began - began)

    async def _settle(self, command: Claim | Step) -> Verdict:
        """Commands are decided in order, so this one's verdict covers the steps before it."""
        asked_at, steps = time.monotonic(), self._steps
        verdict = await self.runtime.commands.ask(command).verdict
        self._drop_probe()
        # A claim is granted again even if a step before it was lost, which only that step's verdict tells.
        self._obey(self._objection if self._objection and command is self._claim else verdict)
        self._confirmed_at, self._committed = asked_at, steps
        return verdict

    def _hear(self, steps: int, asked_at: float, probe: asyncio.Future[Verdict]) -> None:
        if probe is self._probe:
            self._probe, verdict = None, probe.result()
            if verdict.status == "ok":
                self._seq, self._is_paused = verdict.seq, verdict.paused
                self._confirmed_at, self._committed = asked_at, steps
            else:
                self._objection = verdict

    def _drop_probe(self) -> None:
        if probe := self._probe:
            self._probe = None
            probe.cancel()

    def _park(self, journal: Journal) -> None:
        key, self._journal = (self.id.session, self.id.task), None
        if older := self.runtime.journals.pop(key, None):
            older.discard()
        self.runtime.journals[key] = journal

    def _obey(self, verdict: Verdict) -> None:
        self._seq, self._is_paused = verdict.seq, verdict.paused
        if verdict.problem:
            self._refused += verdict.problem.code != "busy"  # Such a step is sent again as it was.
            raise RetinueError(verdict.problem.code, verdict.problem.message)
        if verdict.status != "ok":
            self.is_held = self.is_held and verdict.status == "aborting"
            raise Interrupted
