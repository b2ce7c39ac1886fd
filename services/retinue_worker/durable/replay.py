"""Run a coroutine so that it can be lost at any moment, and run again from its record.

The coroutine numbers each call. A call that the journal has gets its recorded result at once, and one whose signature
differs from the record blocks the task. So a second run reaches the place where the first one stopped, with no effect.

For a new call, the coroutine leaves a request here and suspends. `drive` runs in the attempt's own asyncio task and
commits those requests, so steps keep their order whatever the user's code does:

    the coroutine                     `drive` commits       and the coroutine
    finished a step                   its entry             goes on once that is durable
    asked for a child                 the spawn             has gone on
    can only wait for children        a wait                stays suspended, in the journal's cache
    returned or raised                the outcome           is over
    departed from the record          nothing, and blocks   is dropped

A wait ends the attempt. The next attempt drives the same coroutine if the cache still has it, and otherwise a new one.
In an abort, the first call that has no result raises CancelledError, and the steps after it get negative numbers.
Only while `drive` has nothing to do may a lone step record itself.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

from msgspec.structs import replace

from retinue.context import TaskFailed
from retinue_proto import limits
from retinue_proto.base import ABORTED, JoinPolicy, Outcome, RetinueError, TaskKind
from retinue_proto.tasks import Entry, TaskSpec, Wait
from retinue_worker.durable import outcomes
from retinue_worker.durable.children import or_refusal
from retinue_worker.durable.job import Job, Progress
from retinue_worker.durable.reuse import RACE as RACE
from retinue_worker.durable.reuse import Race

# Code that swallows this many cancellations is left hanging, or it would spin for ever.
MOST_CANCELLATIONS = 32
# For an aborted agent to reach its handler. What blocked the event loop in its last attempt would block it again.
REPLAY_SECONDS = 5.0


@dataclass(slots=True)
class Spawn:
    call: int
    signature: str
    kind: TaskKind
    name: str
    build: Callable[[Job], Awaitable[TaskSpec]]
    background: bool = False


@dataclass(slots=True)
class _Waiter:
    calls: Sequence[int]
    policy: JoinPolicy | Literal["first"] | None  # None waits only for the calls to start.
    done: asyncio.Future[None]


class Replay:
    def __init__(self, job: Job) -> None:
        self.job = job  # Of the latest attempt.
        self.journal = journal = job.journal
        self.task: asyncio.Task[Any] | None = None
        self._calls = 0
        self._recorded_calls = max((-1, *journal.entries, *journal.children)) + 1
        # Counts an abort handler's steps, which get negative numbers. None until the abort is raised in the agent.
        self._handler_calls: int | None = None
        self._inherited: dict[int, Entry] = {}  # In a retry: by call, what an earlier run's step gave.
        # Signatures of calls that lost a race but completed all the same. The coroutine may think that they did not.
        self._unheard: set[str] = set()
        self._spawns: list[Spawn] = []
        self._entries: list[tuple[Entry, asyncio.Future[None]]] = []
        self._aborts: list[int] = []  # They go with `_entries`.
        self._waiters: list[_Waiter] = []
        self._starts: list[asyncio.Future[None]] = []
        self._steps_running = 0
        self._stirred = asyncio.Event()
        self._is_at_rest = False  # Whether `drive` is waiting to be stirred.
        self._departure: str | None = None
        self._cancellations: int | None = None  # None until it is discarded.
        journal.on_discard = self._discard

    def start(self, function: Callable[..., Awaitable[Any]], *args: object) -> None:
        self.task = asyncio.Task(self.job.run(function, *args))
        self.task.add_done_callback(self._note_end)

    # What the coroutine does

    @property
    def is_stopping(self) -> bool:
        """Whether a cancellation of the coroutine may be this object's own doing."""
        return self._cancellations is not None or self.job.is_aborting

    @property
    def has_next_child(self) -> bool:
        """Whether the next call is a child that the record has, and so one that will not be built again."""
        return self._handler_calls is None and self._calls in self.journal.children

    def number(self, signature: str, former: str | None = None) -> int:
        """Number the next call, and check it against the record. `former` is how format 1 would have signed it."""
        if self._handler_calls is None:
            call, self._calls = self._calls, self._calls + 1
        else:
            call = self._handler_calls = self._handler_calls - 1
        recorded = self.journal.entries.get(call) or self.journal.children.get(call)
        if recorded and recorded.signature not in (signature, former):
            self._depart(f"call {abs(call)} was `{recorded.signature}`, and is now `{signature}`")
        if earlier := self.journal.earlier:
            if former:
                earlier.also_known_as(signature, former)
            if entry := earlier.follows(call, signature):
                self._inherited[call] = entry
        return call

    def spawn(self, spawn: Spawn) -> None:
        if spawn.call not in self.journal.children and not self.job.is_aborting:
            self._spawns.append(spawn)
            self._stirred.set()

    async def wait(self, calls: Sequence[int], policy: JoinPolicy | Literal["first"] | None) -> None:
        await self._go_on_if_alive()
        if any(call < 0 for call in calls):
            raise TaskFailed("aborted", "An abort handler may record steps, but not start other tasks.")
        waiter = _Waiter(calls, policy, asyncio.get_running_loop().create_future())
        if not self._is_over(waiter):
            self._waiters.append(waiter)
            self._stirred.set()
            await waiter.done

    async def race(self, call: int, signature: str, calls: tuple[int, ...]) -> int:
        """The first of `calls` to end. The step that records which also aborts the rest."""
        inherited = self._inherited.pop(call, None)
        if call not in self.journal.entries:
            await self.wait(calls, None if inherited else "first")
            ids = {self.journal.children[each].id: each for each in calls}
            ended = [task for task in self.job.first_ended if task in ids]
            entry = inherited or Entry(call, signature, await self.job.store(Race(calls, ids[ended[0]]), "The race"))
            self._aborts += ids
            self._entries.append((entry, stored := asyncio.get_running_loop().create_future()))
            self._stirred.set()
            await stored
        await self.wait(calls, "allSettled")
        winner = int((await self.job.load(self.journal.entries[call].value))["winner"])
        losers = (self.journal.children[each] for each in calls if each != winner)
        self._unheard |= {child.signature for child in losers if self.journal.outcomes[child.id].error is None}
        return winner

    def child(self, call: int) -> tuple[int, Outcome]:
        """The task of a call that was waited for, and how it ended."""
        child = self.journal.children[call]
        outcome = self.journal.outcomes[child.id]
        if outcome.error is None:
            self._unheard.discard(child.signature)
        return child.id, outcome

    async def step(self, call: int, work: Callable[[], Awaitable[Entry]]) -> Entry:
        await self._go_on_if_alive()
        inherited = self._inherited.pop(call, None)
        if recorded := self.journal.entries.get(call):
            return recorded
        if self.job.is_aborting and call >= 0:
            self._raise_abort()
        self.job.set_deadline(None)
        self._steps_running += 1
        try:
            if self.job.needs_confirming:
                self._starts.append(allowed := asyncio.get_running_loop().create_future())
                self._stirred.set()
                await allowed
            entry = inherited or await work()
            if self._is_at_rest and self._steps_running == 1 and not self._stirred.is_set():
                await self.job.record((entry,))
                return entry
            self._entries.append((entry, stored := asyncio.get_running_loop().create_future()))
        finally:
            self._steps_running -= 1
            if self._entries or self._waiters:
                self._stirred.set()
        await self._go_on_if_alive()
        await stored
        return entry

    async def _go_on_if_alive(self) -> None:
        if self._cancellations is not None:
            self._cancellations += 1
            if self._cancellations <= MOST_CANCELLATIONS:
                raise asyncio.CancelledError
        if self._departure or self._cancellations:
            await asyncio.get_running_loop().create_future()

    def _raise_abort(self) -> NoReturn:
        self._handler_calls = self._handler_calls or 0
        raise asyncio.CancelledError

    # What the attempt does

    async def drive(self, job: Job) -> None:
        """Commit for the coroutine until it waits or ends."""
        assert self.task
        self.job = job
        if job.is_aborting:
            job.set_deadline(REPLAY_SECONDS)
        self._stirred.set()
        while True:
            if self._wake_waiters():
                await asyncio.sleep(0)  # Lets the coroutine reach its next call, which then shares the next commit.
            self._is_at_rest = True
            try:
                await self._stirred.wait()
            finally:
                self._is_at_rest = False
            self._stirred.clear()
            if self.task.done() and self._calls < self._recorded_calls and not job.is_aborting:
                self._depart(f"it ended after {self._calls} calls, and had made {self._recorded_calls}")
            if self._departure:
                job.block(self._departure)
            if self._starts:
                await job.confirm()
                _resolve(self._starts)
            await self._commit()
            if not job.is_held:
                return

    async def _commit(self) -> None:
        assert self.task
        spawns, self._spawns = self._spawns[: limits.SPAWNS_PER_STEP], self._spawns[limits.SPAWNS_PER_STEP :]
        entries, self._entries, aborts, self._aborts = self._entries, [], tuple(self._aborts), []
        specs = tuple([await self._spec(spawn) for spawn in spawns])
        wait = outcome = None
        if self._spawns or self._entries:
            self._stirred.set()
        elif self.task.done():
            outcome = await self._outcome()
        elif not entries and not self._steps_running:
            wait = self._wait(spawns)
        results = tuple(entry for entry, _ in entries)
        if specs or aborts or wait or outcome:
            try:
                await self.job.commit(Progress(results), spawns=specs, aborts=aborts, wait=wait, outcome=outcome)
            except RetinueError as error:
                await self.job.finish(outcomes.failed(self.job, error))
        elif results:
            await self.job.record(results)
        else:
            return
        _resolve([stored for _, stored in entries])
        if self._waiters and not wait:
            self._stirred.set()

    async def _spec(self, spawn: Spawn) -> TaskSpec:
        spec = await or_refusal(spawn.kind, spawn.name, lambda: spawn.build(self.job))
        if spec.once and spawn.signature in self._unheard:
            spec = replace(spec, repeats=self.job.session)
        return replace(
            spec, call=spawn.call, signature=spawn.signature, placement="background" if spawn.background else "task"
        )

    def _wait(self, spawns: list[Spawn]) -> Wait | None:
        """Branches that wait side by side share one wait, and are woken in the order in which they began."""
        waiters = [waiter for waiter in self._waiters if not waiter.done.done()]
        if not waiters or self.job.is_aborting or any(w.policy is None or self._is_over(w) for w in waiters):
            return None
        races = [waiter for waiter in waiters if waiter.policy == "first"]
        waiters = races or [waiter for waiter in waiters if waiter.policy == "failFast"][:1] or waiters
        calls = dict.fromkeys(call for waiter in waiters for call in waiter.calls)
        places, children = {spawn.call: place for place, spawn in enumerate(spawns)}, self.journal.children
        on = tuple(children[call].id for call in calls if call not in places)
        spawned, policy = tuple(places[call] for call in calls if call in places), waiters[0].policy
        return Wait(on, spawned, "failFast" if policy == "failFast" else "allSettled", until_first=policy == "first")

    def _wake_waiters(self) -> bool:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if waiter.done.done():
                continue
            if self._is_over(waiter):
                waiter.done.set_result(None)
            elif self.job.is_aborting:
                self._handler_calls = self._handler_calls or 0
                waiter.done.cancel()
            else:
                self._waiters.append(waiter)
        return len(self._waiters) < len(waiters)

    def _is_over(self, waiter: _Waiter) -> bool:
        if waiter.policy is None:
            return all(call in self.journal.children for call in waiter.calls)
        if waiter.policy == "first":
            started = filter(None, map(self.journal.children.get, waiter.calls))
            return not self.job.is_aborting and any(child.id in self.job.first_ended for child in started)
        # Work that the abort itself cut short was never seen to fail: the agent hears of the abort there.
        is_latest = self.job.is_aborting and self._calls >= self._recorded_calls
        for call in waiter.calls:
            outcome = self.journal.outcome_of(call)
            if outcome is None or (is_latest and outcome.status in ("aborted", "orphaned")):
                return False
        return True

    async def _outcome(self) -> Outcome:
        assert self.task
        error = asyncio.CancelledError() if self.task.cancelled() else self.task.exception()
        if self.job.is_aborting:
            if isinstance(error, Exception):
                outcomes.failed(self.job, error)  # It changes no outcome, but the log must have it.
            return ABORTED
        if error:
            return outcomes.failed(self.job, error)
        return await outcomes.completed(
            self.job, self.task.result(), self.job.agent.output_schema if self.job.agent else None
        )

    def _depart(self, how: str) -> None:
        self._departure = self._departure or (
            f"The replay of {self.job.spec.name} departs from its record: {how}. Its code has changed, "
            "or is not deterministic. Start a worker with the earlier code, or abort the session."
        )
        self._stirred.set()

    def _note_end(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # Marks it as seen, in case nobody is left to read it.
        self._stirred.set()
        if self._cancellations is not None:
            self._discard()

    def _discard(self) -> None:
        self._cancellations = 0
        if self.task and not self.task.cancel():
            self.task = None  # Its exception refers back to this, and the two would wait for the garbage collector.


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
    futures.clear()
