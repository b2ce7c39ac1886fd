"""All that an engine, a model call or a tool call may do with the task that it runs.

A method that talks to the scheduler does not return if the task has been taken away. Its caller needs no clean-up for
that: whatever was not committed is as if it had not happened.
"""

import asyncio
import contextvars
import functools
import inspect
import random
import time
from collections.abc import Awaitable, Callable
from types import FunctionType
from typing import Any, NamedTuple, NoReturn, Self, TypeVar, cast

import msgspec
from msgspec.structs import replace

from retinue.context import Evidence
from retinue_core.auth.rules import judge_built_in
from retinue_core.catalog.briefs import Brief, Resolver, stored_brief
from retinue_core.formats.values import from_json, to_json
from retinue_proto import codec
from retinue_proto.base import Message, Outcome, RetinueError, Usage, Value
from retinue_proto.briefs import DelegationInput
from retinue_proto.capacity import Limit, Refusal
from retinue_proto.catalog import Agent, Catalog
from retinue_proto.commands import Grant
from retinue_proto.doubts import BEFORE_CALL, CALL, PREPARE
from retinue_proto.memory import MemoryNote, MemoryQuery
from retinue_proto.tasks import ROOT_TASK, Budget, Entry, Handoff, Note, Reservation, TaskSpec, Wait
from retinue_proto.work import AttemptId, HistoryQuery, Past
from retinue_worker.durable.attempt import Attempt, Interrupted
from retinue_worker.durable.journal import Journal
from retinue_worker.durable.turn import ThreadTurn

FIRST_BUSY_PAUSE, LAST_BUSY_PAUSE = 0.02, 1.0

T = TypeVar("T")


class Progress(NamedTuple):
    """What a task adds to its own record. A checkpoint always goes with the entries that it counts."""

    entries: tuple[Entry, ...] = ()
    checkpoint: Value | None = None


NO_PROGRESS = Progress()


class Handover(Message, frozen=True):
    """All that a child process needs to open the same job."""

    namespace: str
    attempt: AttemptId
    grant: Grant
    catalog: Catalog


class Job:
    # A cached task keeps its job and its attempt. At about 30 attributes, a dict would cost each of them 1.5 KiB.
    __slots__ = (
        "_attempt", "_phase", "_resolver", "_runtime", "agent", "agents_above", "attempt", "awaited_fallback", "blobs",
        "catalog", "created", "first_ended", "has_entered_call", "is_aborting", "is_in_thread", "journal", "labels",
        "log", "mission", "namespace", "narrator", "parent_agent", "path", "registry", "session", "speaker", "spec",
        "started_by", "task", "turn",
    )  # fmt: skip

    journal: Journal  # Only an agent, a mission or a best-of has one. Other tasks start over at each attempt.

    def __init__(self, attempt: Attempt, catalog: Catalog) -> None:
        self._attempt, self._runtime = attempt, attempt.runtime
        self._resolver: Resolver | None = None
        # Of an agent's task: the agent that it started on, and the one that speaks for it after any hand-offs.
        self.agent: Agent | None = None
        self.speaker: Agent | None = None
        grant, link = attempt.grant, attempt.runtime.link
        self.namespace, self.session, self.task = link.namespace, attempt.id.session, attempt.id.task
        self.attempt, self.spec, self.created = attempt.id.attempt, grant.spec, grant.created
        self.labels, self.started_by, self.narrator = grant.labels, grant.started_by, attempt.narrator
        self.mission = grant.mission  # The mission that is the session's root task, if any.
        self.is_in_thread = bool(grant.thread)
        is_turn = self.task == ROOT_TASK and (grant.thread or grant.spec.past_of)  # A fork of a turn is one too.
        self.turn = ThreadTurn(attempt, catalog) if is_turn else None
        # If its last wait was for the first of several tasks: those that have ended, in order.
        self.first_ended = grant.awaited if grant.until_first else ()
        self.awaited_fallback = grant.fallback  # The fallback model for whose permits it has just waited.
        self.has_entered_call = False
        self._phase = grant.phase
        self.path = grant.path  # The agents from the root down.
        self.parent_agent = grant.parent_agent
        self.agents_above = grant.agents_above  # How much of the path is not of its own job.
        self.is_aborting = grant.aborting  # This attempt is for the task's abort handler.
        self.catalog = catalog
        self.registry = attempt.runtime.registry
        self.blobs, self.log = link.blobs, link.log

    @classmethod
    async def open(cls, attempt: Attempt) -> Self:
        job = cls(attempt, await attempt.runtime.link.catalog(attempt.grant.catalog))
        spec, agents = job.spec, job.catalog.agents
        if spec.kind == "agent":
            job.agent = await job.unpack(spec.definition, Agent) or agents[spec.name]
            job.speaker = job.agent if job.path[-1] == spec.name else agents[job.path[-1]]
        if spec.kind in ("agent", "mission", "best_of"):
            job.journal = await attempt.open_journal()
        if job.turn and not job.journal.steps and (heir := await job.turn.resume(job.journal)):
            job.speaker, job.path = heir, (*job.path, heir.name)
        return job

    # Values

    async def load(self, value: Value) -> Any:
        return from_json(value if isinstance(value, bytes) else await self.blobs.get(value))

    def store(self, value: object, what: str) -> Awaitable[Value]:
        return self.blobs.value(to_json(value, what))

    async def pack(self, record: object) -> Value:
        """Encode a checkpoint or a definition in the stored format."""
        return await self.blobs.value(codec.pack(record))

    async def unpack(self, packed: Value | None, shape: type[T]) -> T | None:
        return None if packed is None else codec.unpack(await self.blobs.read(packed), shape)

    # What it can read

    @property
    def context(self) -> dict[str, Any]:
        """The context of the session's request. Each reader gets a copy of its own."""
        context: dict[str, Any] = from_json(self._attempt.grant.context or b"{}")
        return context

    def budgets(self) -> tuple[Budget, ...]:
        """Every limit that its model requests count towards: the session's, its own, and those of the agents above."""
        agents = (self.catalog.agents.get(name) for name in self.path)
        return self.catalog.limits, self.spec.budget, *(agent.limits for agent in agents if agent)

    def handover(self) -> bytes:
        grant = replace(self._attempt.grant, phase=self._phase)
        return msgspec.msgpack.encode(Handover(self.namespace, self._attempt.id, grant, self.catalog))

    async def checkpoint(self, shape: type[T]) -> T:
        """The checkpoint as the attempt found it. If none has been stored yet, `shape` with its defaults."""
        return await self.unpack(self._attempt.grant.checkpoint, shape) or shape()

    async def cached(self, kind: type[T], derive: Callable[[Self], Awaitable[T]]) -> T:
        """What `derive` makes of the journal. It is kept while the task waits, if the worker has room."""
        if not isinstance(state := self.journal.state, kind):
            state = self.journal.state = await derive(self)
        return state

    async def assignment(self, spec: TaskSpec | None = None) -> tuple[DelegationInput, tuple[Evidence, ...]]:
        """The brief and evidence of `spec`, which by default is this job's own task."""
        spec = spec or self.spec
        cited, read = spec.evidence, self.blobs.read
        evidence = [Evidence(each.source_id, each.revision, (await read(each.text)).decode()) for each in cited]
        return stored_brief(await read(spec.input)), tuple(evidence)

    async def resolve(self, agent: str, brief: Brief) -> TaskSpec:
        """The task of that agent, with its evidence pinned. One step reads each source once."""
        self.obey_rules("delegate", lambda: {"agent": agent, **from_json(to_json(brief.input))})
        self._resolver = self._resolver or Resolver(self.catalog, self.blobs, self._runtime.link.source)
        return await self._resolver.job(agent, brief, self.path)

    def obey_rules(self, built_in_tool: str, args: Callable[[], dict[str, Any]] = dict) -> None:
        judge_built_in(self.catalog, built_in_tool, args, self.path)

    async def entries_of(self, task: int) -> list[Entry]:
        return (await self._attempt.history(self._query(task, transcript=True))).entries

    async def past_of_root(self) -> Past:
        """The thread's earlier turns, for a task that speaks for the session's root job."""
        return (await self._attempt.history(replace(self._query(self.task), past="for_model"))).past

    async def board(self) -> list[Note]:
        return (await self._attempt.history(self._query(self.task, board=True))).board

    async def memories(self, query: MemoryQuery) -> list[str]:
        return (await self._attempt.history(self._query(self.task, memory=query))).memories

    def client(self, kind: type[T]) -> T:
        """The worker's one instance of that class."""
        return cast(T, self._runtime.client_of[kind])

    # Running the user's code

    @property
    def is_held(self) -> bool:
        """False once the task waits or has ended."""
        return self._attempt.is_held

    @property
    def needs_confirming(self) -> bool:
        return self._attempt.needs_confirming

    async def confirm(self) -> None:
        """Call it before starting anything. After a stall, the last verdict may no longer be true."""
        await self._attempt.confirm()

    async def prepare_call(self) -> None:
        """Call it before waiting for anything that a tool needs, so that a crash meanwhile leaves no doubt.

        Otherwise the claim itself stands for entering the function, which saves a commit.
        """
        if self.spec.once and self._phase not in BEFORE_CALL:
            await self.commit(phase=PREPARE)

    async def enter_call(self) -> None:
        """From here on, a `once` call that is cut off goes to a person."""
        if self._phase in BEFORE_CALL:
            await self.commit(phase=CALL)
        await self.confirm()
        self.has_entered_call, self._attempt.in_once_call = True, self.spec.once

    def set_deadline(self, seconds: float | None) -> None:
        """After that long, the host interrupts the task's code if it holds the event loop, where no timer can fire."""
        self._attempt.deadline = None if seconds is None else time.monotonic() + seconds

    async def between_steps(self) -> None:
        """Once this returns, another asyncio task that commits for this job can be cancelled with no step half done."""
        await self._attempt.between_steps()

    async def run(self, function: Callable[..., Any], /, *args: object, **kwargs: object) -> Any:
        """Call the user's function, on a thread if it is not async. Whatever it raises is an Exception."""
        try:
            if _is_async(function):
                return await function(*args, **kwargs)
            work = functools.partial(contextvars.copy_context().run, _call_in_thread, function, args, kwargs)
            result = await asyncio.get_running_loop().run_in_executor(self._runtime.threads, work)
            return await result if inspect.isawaitable(result) else result
        except (Exception, asyncio.CancelledError, GeneratorExit, Interrupted):
            raise
        except BaseException as error:  # Such as SystemExit, which would end the worker.
            raise RuntimeError(f"it raised {error!r}") from error

    # Steps

    def record(self, entries: tuple[Entry, ...]) -> Awaitable[None]:
        """Make results durable, and go on without waiting for the scheduler."""
        return self._attempt.record(entries)

    async def commit(
        self,
        progress: Progress = NO_PROGRESS,
        *,
        phase: str | None = None,
        spawns: tuple[TaskSpec, ...] = (),
        notes: tuple[Note, ...] = (),
        memories: tuple[MemoryNote, ...] = (),
        aborts: tuple[int, ...] = (),
        wait: Wait | None = None,
        outcome: Outcome | None = None,
    ) -> None:
        """Record all this or none of it. A refusal raises RetinueError, and leaves the job as it was."""
        step = self._attempt.next_step(progress.entries)
        step = replace(
            step,
            checkpoint=progress.checkpoint,
            phase=phase,
            spawns=spawns,
            notes=notes,
            memories=memories,
            aborts=aborts,
            wait=wait,
            outcome=outcome,
        )
        self._resolver = None
        self._attempt.in_once_call &= phase not in BEFORE_CALL
        await self._attempt.commit(step)
        self._phase = phase or self._phase

    def finish(self, outcome: Outcome) -> Awaitable[object]:
        return self._attempt.finish(outcome)

    async def hand_off(self, agent: str, progress: Progress) -> None:
        """The scheduler's consent shares a commit with `progress`, so a hand-off is counted once."""
        self.obey_rules("handoff", lambda: {"agent": agent})
        target, step = self.catalog.agents[agent], self._attempt.next_step(progress.entries)
        await self._attempt.commit(
            replace(step, checkpoint=progress.checkpoint, handoff=Handoff(agent, target.delegation))
        )
        self.speaker, self.path = target, (*self.path, agent)

    async def reserve(self, wanted: Reservation, progress: Progress) -> int:
        """Commit `progress` with the reservation of one model request, and give the output tokens granted.

        If a limit is reached or a permit is lacking, the scheduler takes the task.
        """
        attempt, pause = self._attempt, FIRST_BUSY_PAUSE
        if attempt.spent:
            await self.commit()  # Two jobs that each kept a reservation while they waited could wait for ever.
        while True:
            attempt.hand_back_if_asked()
            step = replace(attempt.next_step(progress.entries), checkpoint=progress.checkpoint, phase="model")
            try:
                verdict = await attempt.commit(replace(step, reserve=wanted))
            except RetinueError as error:
                if error.code != "busy":
                    raise
                # Only requests in flight stand in the way, so this lasts no longer than they do.
                await asyncio.sleep(pause * (1 + random.random()))
                pause = min(2 * pause, LAST_BUSY_PAUSE)
            else:
                if verdict.is_queued:
                    raise Interrupted
                await self.confirm()
                return verdict.output_tokens

    def settle(self, usage: Usage) -> None:
        """What the reserved request used. It goes with the next step, whichever that is."""
        self._attempt.spent = usage

    def is_paced(self, pace: Limit) -> bool:
        return pace in self._runtime.paces

    async def slow_down(self, refusal: Refusal) -> float:
        """Settle the request, which had a 429, and slow all callers. Gives the seconds since the first in a row."""
        await self._runtime.paces.announce(refusal)
        return (await self._attempt.commit(replace(self._attempt.next_step(()), refusal=refusal))).refused_for

    def block(self, reason: str) -> NoReturn:
        """Hand the task back, because this worker's code cannot go on with it. Another worker's may."""
        self._attempt.release("blocked", reason)
        raise Interrupted

    def abandon(self, reason: str) -> NoReturn:
        """Give the task up as a crash would, because nobody knows how far it got."""
        self._attempt.release("silent", reason)
        raise Interrupted

    def _query(
        self, task: int, transcript: bool = False, board: bool = False, memory: MemoryQuery | None = None
    ) -> HistoryQuery:
        return HistoryQuery(self.session, task, self._attempt.seq, transcript, board=board, memory=memory)


def _is_async(function: Callable[..., Any]) -> bool:
    """`inspect` takes as long as a tenth of a step, so it is left the rare cases."""
    is_plain_async = type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE
    return bool(is_plain_async) or inspect.iscoroutinefunction(function)


def _call_in_thread(function: Callable[..., Any], args: tuple[object, ...], kwargs: dict[str, object]) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # A future cannot carry it, and its waiter would hang.
        raise RuntimeError("it raised StopIteration") from error
