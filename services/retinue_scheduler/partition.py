"""Own one partition: read its commands in order, decide, commit, then act."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Collection

from nats.aio.msg import Msg

from retinue_core.bus import verdicts
from retinue_core.bus.commands import Commands
from retinue_core.bus.readers import Delivery, follow_log
from retinue_core.bus.stores import Stores
from retinue_core.service.eviction import AmortizedSweep
from retinue_proto import codec, subjects
from retinue_proto.base import Problem, RetinueError
from retinue_proto.commands import BatchHead, Claim, CommandBatch, ExpireThreads, Letter, Verdict
from retinue_proto.events import AnyCommit
from retinue_proto.retention import CheckpointTaken
from retinue_scheduler import metrics
from retinue_scheduler.commit_log import CommitLog
from retinue_scheduler.dispatch import Dispatcher
from retinue_scheduler.kernel.decide import decide
from retinue_scheduler.kernel.effects import Effects, all_effects
from retinue_scheduler.kernel.limiters import Limiters
from retinue_scheduler.kernel.state import State
from retinue_scheduler.timers import TaskKey, Timers
from retinue_scheduler.trimming import Trimmer

BACKLOG_POLL = 0.02
UNPROCESSABLE = Problem("internal", "The scheduler met a fault on this command. Its log has the details.")

log = logging.getLogger(__name__)


class KernelFault(Exception):
    """The kernel failed halfway through a command, so the state in memory cannot be trusted."""


def _can_wait(body: bytes) -> bool:
    try:
        return codec.unpack(body, BatchHead).reply_to is None
    except (ValueError, codec.NewerFormat):
        return False


class Partition:
    def __init__(self, stores: Stores, commands: Commands, dispatcher: Dispatcher, number: int) -> None:
        self._stores = stores
        self._commands = commands
        self.number = number
        self._dispatcher = dispatcher
        self._log = CommitLog(stores, number)
        self._between_appends = asyncio.Lock()
        self._is_state_stored = False  # It stays false after an append fails, when the state is ahead of the log.
        self._snapshot_requests: asyncio.Queue[Msg | None] = asyncio.Queue()  # A prune's, or None for its own.
        self._poisoned: set[tuple[int, int]] = set()  # Commands that the kernel failed on, by sequence and place.
        self._posted: list[tuple[Letter, asyncio.Future[None]]] = []  # A future is done once COMMANDS has its letter.
        self.limiters: Limiters = {}

    async def own(self) -> None:
        """Run until cancelled, or until another scheduler's write raises Fenced."""
        while True:
            try:
                await self._run_epoch()
            except* KernelFault:
                log.warning("reloading a partition after a fault", extra={"partition": self.number})

    async def _run_epoch(self) -> None:
        state = await self._log.take_over()
        self._is_state_stored = True
        log.info("took a partition over", extra={"partition": self.number, "epoch": self._log.epoch})
        timers = Timers(self._commands)
        sweep = AmortizedSweep(state.sessions, state.pack_idle_sessions)
        try:
            await self._stores.bus.persist(self._stores.ensure_work_queue)
            self._posted, self.limiters = [], state.limiters
            self._post(self._log.outbox)
            await self._carry_out(list(all_effects(state)), timers)
            self._dispatcher.partitions.add(self.number)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(timers.run())
                if self.number == 0:  # One owner trims for all.
                    tasks.create_task(Trimmer(self._stores).run())
                tasks.create_task(self._save_snapshots(state))
                subject = self._stores.names.commands(self.number)
                reader = follow_log(self._stores, subjects.COMMANDS, subject, self._log.consumed, can_wait=_can_wait)
                async with contextlib.aclosing(reader) as batches:
                    async for batch in batches:
                        async with self._between_appends:
                            await self._process(batch, state, timers)
                        sweep()
                        if self._log.needs_snapshot and self._snapshot_requests.empty():
                            self._snapshot_requests.put_nowait(None)
        finally:
            self._dispatcher.give_up(self.number)
            self.limiters = {}

    async def _process(self, batch: list[Delivery], state: State, timers: Timers) -> None:
        began, self._is_state_stored = time.perf_counter(), False
        commits: list[AnyCommit] = []
        letters: list[Letter] = []
        effects: dict[TaskKey, Effects] = {}  # Only the last effects of each task count.
        answers: defaultdict[str, list[Verdict]] = defaultdict(list)
        witnesses: dict[str, bool] = {}
        for delivery in batch:
            commands = await self._read(delivery)
            for place, ticketed in enumerate(commands.commands):
                if self._poisoned and (delivery.sequence, place) in self._poisoned:
                    verdict = Verdict("refused", UNPROCESSABLE)
                else:
                    try:
                        commit, verdict, caused, written = decide(state, ticketed.command, delivery.stored_at)
                    except Exception as error:
                        self._poisoned.add((delivery.sequence, place))
                        await self._set_aside(codec.pack(ticketed.command), error)
                        raise KernelFault from error
                    for effect in caused:
                        effects[effect.session, effect.task] = effect
                    letters += written
                    if commit:
                        commits.append(commit)
                if ticketed.ticket and commands.reply_to:
                    verdict.ticket = ticketed.ticket
                    answers[commands.reply_to].append(verdict)
                    witnesses[commands.reply_to] = commands.is_witness and witnesses.get(commands.reply_to, True)

        bus, witness = self._stores.bus, ""
        if inbox := next(filter(witnesses.get, witnesses), None):
            witness = await verdicts.send_ahead(bus, inbox, answers.pop(inbox))
        # Appended even when nothing changed: the fence is what proves that these verdicts are still true.
        self._posted = [(letter, stored) for letter, stored in self._posted if not stored.done()]
        outbox = [letter for letter, _ in self._posted] + letters
        await self._log.append(commits, batch[-1].sequence, witness, outbox)
        self._is_state_stored = True
        self._post(letters)

        for inbox, held in answers.items():
            await verdicts.send(bus, inbox, held)
        metrics.COMMIT_SECONDS.observe(time.perf_counter() - began)
        metrics.COMMITS.inc(len(commits))
        await self._carry_out(effects.values(), timers)

    def _post(self, letters: list[Letter]) -> None:
        self._posted += [(letter, self._commands.tell(letter)) for letter in letters]

    async def _carry_out(self, changes: Collection[Effects], timers: Timers) -> None:
        for effects in changes:
            timers.set((effects.session, effects.task), effects.due)
        await self._dispatcher.carry_out(changes)

    async def _read(self, delivery: Delivery) -> CommandBatch:
        try:
            batch = await self._stores.unpack(delivery.body, CommandBatch)
        except (ValueError, RetinueError) as error:
            await self._set_aside(delivery.body, error)
            return CommandBatch(None, [])
        if codec.format_of(delivery.body) == codec.FORMAT:
            return batch
        # An earlier release cannot read a grant, so its claim would only put a `once` call in doubt.
        return CommandBatch(batch.reply_to, [each for each in batch.commands if not isinstance(each.command, Claim)])

    async def _set_aside(self, body: bytes, error: Exception) -> None:
        metrics.SET_ASIDE.inc()
        await self._stores.set_aside("commands", body, error)

    async def _save_snapshots(self, state: State) -> None:
        """When the log has grown, or when a prune asks. A prune has one of the partitions expire threads first."""
        stores, names = self._stores, self._stores.names
        subject = names.checkpoint(subjects.partition_key(self.number))
        subscription = await stores.bus.subscribe(subject, self._snapshot_requests.put)
        try:
            while True:
                if request := await self._snapshot_requests.get():
                    if request.data:
                        await self._commands.ask(codec.unpack(request.data, ExpireThreads)).verdict
                    # A prune must see every value that a queued command refers to.
                    queued = await stores.last_on(subjects.COMMANDS, names.commands(self.number))
                    while self._log.consumed < queued:
                        await asyncio.sleep(BACKLOG_POLL)
                elif not self._log.needs_snapshot:
                    continue
                async with self._between_appends:
                    if not self._is_state_stored:
                        return
                    state.pack_idle_sessions()
                    position, content = self._log.snapshot(state)
                await self._log.save(position, content)
                del content  # It is as large as the state, and the next may be hours away.
                if request:
                    await stores.bus.publish(request.reply, codec.pack(CheckpointTaken(position)))
        finally:
            await stores.bus.unsubscribe(subscription)
