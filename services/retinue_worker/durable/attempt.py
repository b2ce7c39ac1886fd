"""One worker's hold on one task, from its claim until the task waits, ends or is taken away."""

import asyncio
import functools
import itertools
import time
from collections.abc import Awaitable

from msgspec.structs import replace

from retinue_proto import limits
from retinue_proto.base import Outcome, RetinueError, Usage, Value
from retinue_proto.commands import Claim, Grant, Release, ReleaseCause, Step, Verdict
from retinue_proto.tasks import Entry, Prior
from retinue_proto.work import AttemptId, HistoryQuery, TaskHistory
from retinue_worker import metrics
from retinue_worker.durable.journal import Journal
from retinue_worker.durable.narrator import Narrator
from retinue_worker.durable.reuse import EarlierRun, EarlierWork, signed
from retinue_worker.durable.runtime import Pending, Runtime

# An abort gives a `once` call this long to end by itself, so that its real result is usually recorded.
ONCE_GRACE = 1.0
# Steps that follow one another faster than this do not each ask for a verdict, since a later one covers them.
VERDICT_PERIOD = 0.1

_TAKEN_AS_READ = Verdict()
_claims = itertools.count()


class Interrupted(BaseException):
    """The attempt must start nothing more. It is no Exception, so that no handler of failures takes it for one."""


def new_claim(runtime: Runtime) -> str:
    return f"{runtime.name}-{next(_claims)}"


class Attempt:
    # For the same reason as `Job`'s.
    __slots__ = (
        "_checkpoint", "_claim", "_committed", "_confirmed_at", "_is_paused", "_is_stopping", "_journal", "_link",
        "_objection", "_phase", "_probe", "_proof", "_refused", "_step_began", "_steps", "_transcript", "_verdict_due",
        "deadline", "grant", "id", "in_once_call", "is_held", "narrator", "runtime", "seq", "spent", "steers", "task",
    )  # fmt: skip

    grant: Grant

    def __init__(self, runtime: Runtime, id: AttemptId, claim: str = "") -> None:
        self.runtime = runtime
        self.id = id
        self.task: asyncio.Task[None] | None = None
        self.is_held = False
        self.in_once_call = False
        self.deadline: float | None = None  # By the monotonic clock. See `Job.set_deadline`.
        self.spent: Usage | None = None  # Settles the task's reservation, with the next step.
        self.seq = 0  # The session's latest commit that this attempt knows of.
        self.steers: tuple[str, ...] = ()  # Of the latest verdict.
        self.narrator = Narrator(id, runtime.link.announce)
        self._link = runtime.link
        self._claim = Claim(id.session, id.task, id.attempt, claim or new_claim(runtime), runtime.name)
        self._proof = ""  # Its claim, if the attempt's number may have gone to another.
        self._phase: str | None = None  # This and the checkpoint are as its own steps have left them.
        self._checkpoint: Value | None = None
        self._is_stopping = False
        self._is_paused = False
        self._journal: Journal | None = None
        self._transcript: asyncio.Future[TaskHistory] | None = None
        self._probe: asyncio.Future[Verdict] | None = None  # The verdict of a step that did not wait for it.
        self._verdict_due: asyncio.Future[Verdict] | None = None  # Of a command that is being waited for.
        self._objection: Verdict | None = None  # Such a verdict, if it was not `ok`.
        self._steps = self._committed = self._refused = 0
        self._confirmed_at = self._step_began = time.monotonic()

    def claim(self) -> Pending:
        if self.id.attempt > 1 and (self.id.session, self.id.task) not in self.runtime.journals:
            # No step can be recorded between an offer and its claim, so the two may be asked for side by side.
            self._transcript = asyncio.ensure_future(self._record_of(Prior(self.id.session, self.id.task)))
        return self._link.ask(self._claim)

    @property
    def has_begun(self) -> bool:
        return hasattr(self, "grant")

    def begin(self, verdict: Verdict) -> None:
        self.is_held = verdict.grant is not None
        self._obey(verdict)
        assert verdict.grant
        self.grant = verdict.grant
        self._steps = self._committed = verdict.grant.steps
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
            or self._link.has_lapsed_since(self._confirmed_at)
        )

    async def confirm(self) -> None:
        if self.needs_confirming and not self._must_hand_back:
            await self._settle(self._claim)
        self.hand_back_if_asked()

    def hand_back_if_asked(self) -> None:
        if self._must_hand_back:
            raise Interrupted

    async def between_steps(self) -> None:
        while self._verdict_due:
            await asyncio.wait([self._verdict_due])
            await asyncio.sleep(0)  # Lets whoever asked for it take it in.

    def next_step(self, entries: tuple[Entry, ...]) -> Step:
        id, spent, refused = self.id, self.spent, self._refused
        return Step(
            id.session, id.task, id.attempt, self._steps, entries, spent=spent, refused=refused, claim=self._proof
        )

    async def commit(self, step: Step) -> Verdict:
        if step.spawns:
            spawns, earlier = tuple(map(signed, step.spawns)), self._journal.earlier if self._journal else None
            step = replace(step, spawns=earlier.children(spawns) if earlier else spawns)
        verdict = await self._settle(step)
        self.is_held = step.wait is None and step.outcome is None and not verdict.is_queued
        self._note(step, verdict)
        self.narrator.note_calls(step, verdict.first_child)
        self._phase, self._checkpoint = step.phase or self._phase, step.checkpoint or self._checkpoint
        self._committed = self._steps
        self._time_step()
        # A suspended coroutine would be in the middle of the request, and could not be made to ask again.
        if self._journal and (step.wait or (verdict.is_queued and not self._journal.on_discard)):
            self._park(self._journal)
        return verdict

    async def record(self, entries: tuple[Entry, ...]) -> None:
        """An attempt is only ever taken away through COMMANDS. So once COMMANDS has a step, it will be committed
        whatever crashes, unless the attempt was already lost, which `confirm` looks out for.
        """
        step = self.next_step(entries)
        self._note(step, _TAKEN_AS_READ)
        is_due = (
            self._steps - self._committed >= limits.STEPS_AHEAD // 2
            or time.monotonic() - self._confirmed_at > VERDICT_PERIOD
        )
        if is_due and not self._probe:
            asked = self._link.ask(step)
            self._probe = asked.verdict
            self._probe.add_done_callback(functools.partial(self._hear, self._steps, time.monotonic()))
            await asked.stored
        else:
            await self._link.tell(step, is_urgent=step.spent is not None)  # Others may wait for what it gives back.
        self._time_step()

    def finish(self, outcome: Outcome) -> Awaitable[object]:
        return self.commit(replace(self.next_step(()), outcome=outcome))

    def release(self, cause: ReleaseCause, reason: str = "") -> None:
        self.is_held = False
        self._link.tell(Release(self.id.session, self.id.task, self.id.attempt, cause, reason, self._proof))

    def stop(self, aborting: bool) -> None:
        """A stale `once` call is left to finish: its late result spares a person the question."""
        if self.task and self.is_held and not self._is_stopping and (aborting or not self.in_once_call):
            self._is_stopping = True
            asyncio.get_running_loop().call_later(ONCE_GRACE if self.in_once_call else 0, self.task.cancel)

    def close(self) -> None:
        if self.is_held:
            self.release("silent" if self.in_once_call else "yielded")
        self.narrator.reset()
        self._drop_probe()
        self.task = None
        if self._transcript and not self._transcript.cancel() and not self._transcript.cancelled():
            self._transcript.exception()  # Marks it as seen, in case it was not needed.
        if self._journal:
            self._journal.discard()

    async def open_journal(self) -> Journal:
        """Everything recorded so far, with the outcomes of the wait that has just ended."""
        session, task, grant = self.id.session, self.id.task, self.grant
        cached = self.runtime.journals.pop((session, task), None)
        if cached and cached.steps != self._steps:
            cached.discard()  # Another worker has moved the task on.
            cached = None
        journal = self._journal = cached or Journal(self._steps)
        journal.learn(TaskHistory(outcomes=grant.outcomes))
        if self._steps and not cached:
            metrics.TRANSCRIPT_READS.inc()
            # An abort may have ended children since the offer, and on a cluster an early answer can be stale.
            early = await self._transcript if self._transcript and not grant.aborting else None
            is_current = early and early.steps == self._steps
            journal.learn(early if early and is_current else await self._record_of(Prior(session, task)))
        elif missing := tuple(other for other in grant.awaited if other not in journal.outcomes):
            journal.learn(await self.history(HistoryQuery(session, task, self.seq, outcomes_of=missing)))
        if grant.spec.priors and not journal.earlier:
            runs = [EarlierRun(prior, await self._record_of(prior)) for prior in grant.spec.priors]
            journal.earlier = EarlierWork(runs, journal.children.values())
        self.narrator.replies = journal.streamed
        self.narrator.reset(grant.lost_request and grant.spec.kind == "agent")
        for other in reversed(grant.awaited):
            if (outcome := journal.outcomes.get(other)) and (child := journal.calls.pop(other, None)):
                self.narrator.ended.append((child, outcome.status))
        return journal

    async def history(self, query: HistoryQuery) -> TaskHistory:
        history = await self._link.history(query)
        if history.is_pruned:
            message = f"Session {query.session} was pruned, so nobody knows which of its work was done."
            raise RetinueError("pruned", message)
        return history

    async def _record_of(self, task: Prior) -> TaskHistory:
        seq = self.seq if task.session == self.id.session else 0
        return await self.history(HistoryQuery(task.session, task.task, seq, transcript=True, cut=task.cut))

    def _note(self, step: Step, verdict: Verdict) -> None:
        self._steps += 1
        self.spent = None
        if self._journal:
            self._journal.record(step, verdict)
            self.narrator.note_entries(step)

    def _time_step(self) -> None:
        began, self._step_began = self._step_began, time.monotonic()
        metrics.STEP_SECONDS.observe(self.grant.spec.kind, self._step_began - began)

    async def _settle(self, command: Claim | Step) -> Verdict:
        """Commands are decided in order, so this one's verdict covers the steps before it."""
        asked_at, steps = time.monotonic(), self._steps
        verdict = await self._ask(command)
        self._drop_probe()
        # A claim is granted again even if a step before it was lost, which only that step's verdict tells.
        self._obey(self._objection if self._objection and command is self._claim else verdict)
        self._confirmed_at, self._committed = asked_at, steps
        return verdict

    def _ask(self, command: Claim | Step) -> Awaitable[Verdict]:
        return self._verdict_of(self._link.ask(command))

    async def _verdict_of(self, asked: Pending) -> Verdict:
        self._verdict_due = asked.verdict
        try:
            return await asked.verdict
        finally:
            self._verdict_due = None

    def _hear(self, steps: int, asked_at: float, probe: asyncio.Future[Verdict]) -> None:
        if probe is self._probe:
            self._probe, verdict = None, probe.result()
            if verdict.status == "ok":
                self.seq, self._is_paused = verdict.seq, verdict.paused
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
        self.seq, self._is_paused = verdict.seq, verdict.paused
        if verdict.problem:
            self.steers = verdict.steers
            self._refused += verdict.problem.code != "busy"  # Such a step is sent again as it was.
            raise RetinueError(verdict.problem.code, verdict.problem.message)
        if verdict.status != "ok":
            self.is_held = self.is_held and verdict.status == "aborting"
            raise Interrupted
