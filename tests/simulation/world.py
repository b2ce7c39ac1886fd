"""One run: a storm of faults, then calm, in which everything must end. All choices come from the seed."""

import contextlib
import itertools
import random
from collections import Counter
from unittest import mock

from msgspec.structs import replace

from kernel.chaos import Chaos
from retinue_compiler import firings
from retinue_core.bus.stores import Fenced
from retinue_proto import codec, limits
from retinue_proto.commands import Abort, Pause, Ticketed
from retinue_scheduler import commit_log
from simulation.broker import Broker
from simulation.capacity import OF_ROOTS
from simulation.invariants import RETRY_OF, Auditor
from simulation.readers import Approvals, Projection
from simulation.scheduler import Scheduler
from simulation.schedules import Schedules
from simulation.senders import Senders
from simulation.workers import Worker

STORM_STEPS = (100, 550)
CALM_STEPS = 20_000
FEATURES = {"limits": 0.4, "threads": 0.4, "signals": 0.3, "schedules": 0.15}  # The share of runs that have each.
# The usual chance of each, where it can happen. A run scales each by its own factor, and leaves some out.
FAULTS = {
    "message dropped": 0.04,
    "message duplicated": 0.05,
    "message delayed": 0.05,
    "crash before an append": 0.015,
    "crash after an append": 0.015,
    "snapshot taken": 0.03,
    "takeover races an append": 0.015,
    "takeover from a live owner": 0.02,
    "clock ahead of the broker's": 0.1,
    "no code for an abort handler": 0.1,
    "worker crashes": 0.04,
    "worker goes silent": 0.12,
    "worker hands a task back": 0.02,
    "approvals rebuilt": 0.01,
    "time jumps": 0.06,
    "session paused": 0.03,
    "task aborted": 0.03,
    "request repeated": 0.02,
    "provider answers 429": 0.2,
    "message sent again": 0.1,
    "message declined": 0.15,
    "id of another request": 0.08,
    "deletion asked for": 0.08,
    "signal sent again": 0.15,
    "compiler lags": 0.2,
    "compiler crashes": 0.03,
}


class Failure(AssertionError):
    pass


def simulate(seed, trace=None):
    """What happened in the run, counted by kind."""
    world = World(seed, trace)
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(mock.patch.multiple(commit_log, follow_log=Broker.follow_log, checkpoints=Broker))
            stack.enter_context(mock.patch.multiple(limits, WAITING_TURNS=4, UNREAD_SIGNALS=4))
            if world.schedules:
                stack.enter_context(mock.patch.multiple(firings, **world.schedules.stand_ins()))
                stack.callback(world.schedules.close)
            world.run()
    except Exception as error:
        replay = f"make simulate ARGS='--seed {seed}'"
        raise Failure(f"Seed {seed} failed at step {world.steps}: {error!r}. Replay it with: {replay}") from error
    return (
        world.counts
        + world.auditor.lines.counts
        + Counter(sessions=len(world.starts), steps=world.steps, appends=len(world.broker.commits))
    )


class World:
    def __init__(self, seed, trace):
        self.random = random.Random(seed)
        self.chaos = Chaos(None, self.random)
        self.chance = self.chaos.chance
        self.trace, self.counts, self.numbers = trace, Counter(), itertools.count(1)
        self.odds = {name: odds * self.chaos.pick(0, 0.5, 1, 1, 3) for name, odds in FAULTS.items()}
        self.has_limits, self.has_threads, self.has_signals, has_schedules = map(self.chance, FEATURES.values())
        self.now, self.steps, self.is_calm = 0.0, 0, False
        self.in_flight, self.delayed = [], []
        self.broker, self.auditor = Broker(self.maybe_race), Auditor(self)
        self.schedulers, self.starts, self.retried = [], {}, set()
        self.workers = {name: Worker(self, name) for name in ("east", "west", "north")}
        self.projection, self.approvals = Projection(self), Approvals(self)
        self.senders, self.schedules = Senders(self), Schedules(self) if has_schedules else None

    def run(self):
        for _ in range(self.random.randint(*STORM_STEPS) * (2 if self.has_threads else 1)):
            self.step()
        while self.schedules and self.schedules.nights:
            self.step()
        self.is_calm = True
        self.note("calm begins")
        for worker in self.workers.values():
            worker.resume()
        while not self.is_finished():
            assert self.steps < CALM_STEPS, "stuck"
            self.step()
        self.auditor.see_end(self.starts, self.projection)
        if self.schedules:
            self.schedules.see_end(self.auditor)

    def is_at_rest(self):
        """Whether every command and letter has been decided."""
        writer = self.auditor.writer
        return not (
            self.in_flight or self.delayed or writer not in self.schedulers or writer.has_commands or writer.unsent
        )

    def is_finished(self):
        if not self.is_at_rest() or self.projection.is_behind or self.approvals.is_behind:
            return False
        if self.auditor.limiters != codec.pack({}):  # A permit that was lost would keep its limit for ever.
            return False
        return all(self.auditor.books[session].is_closed for session in self.starts)

    def step(self):
        self.steps += 1
        self.now += 0.02
        if self.auditor.writer not in self.schedulers and self.chance(0.3):
            self.take_over()
        if self.is_at_rest():
            self.auditor.lines.check_at_rest()
        if self.schedules and self.schedules.nights and self.chance(0.2):
            self.schedules.advance()
        actions = [(self.deliver,)] * min(len(self.in_flight), 6)
        actions += [(each.process,) for each in self.schedulers if each.has_commands]
        for worker in self.workers.values():
            actions += [(worker.advance, attempt) for attempt in worker.runnable()]
        if not actions or self.chance(0.06):
            self.meanwhile(is_idle=not actions)
        else:
            action, *arguments = self.random.choice(actions)
            action(*arguments)

    def meanwhile(self, is_idle):
        """All that is not on the path from one message to the next."""
        pick, books = self.chaos.pick, self.auditor.books
        for reader in (self.projection, self.approvals):
            reader.read()
        if self.chance(0.6):
            self.approvals.let_somebody_decide()
        if self.delayed and self.chance(0.4):
            self.in_flight.append(self.delayed.pop(self.random.randrange(len(self.delayed))))
        if is_idle or self.chance(0.3):
            for scheduler in self.schedulers:
                scheduler.sweep()
            pick(*self.workers.values()).resend()
        live = [session for session in self.starts if not books[session].is_closed]
        for session in live:
            if books[session].is_paused and self.chance(0.3):
                self.command(Pause(session, False))
        if not self.is_calm:
            if len(live) < 2 and (not live or self.chance(0.1)):
                self.start_session()
            self.make_trouble(live)
            self.senders.act(live)
        elif is_idle:
            if (timers := self.auditor.writer.timers) and not self.in_flight:
                self.now = max(self.now, min(timers.values()))
            if self.chance(0.3):
                self.senders.satisfy_receivers(live)

    def make_trouble(self, live):
        pick = self.chaos.pick
        worker = pick(*self.workers.values())
        if worker.is_silent:
            if self.chance(0.5):
                worker.resume()
        elif self.fault("worker goes silent"):
            worker.is_silent = True
        if self.fault("worker crashes"):
            worker.crash()
        if self.fault("takeover from a live owner"):
            self.take_over()
        if self.fault("approvals rebuilt"):
            self.approvals = Approvals(self)
        if self.fault("time jumps"):
            self.now += pick(5, 15, 25, 70)
        if live and self.fault("session paused"):
            self.command(Pause(pick(*live), True))
        if live and self.fault("task aborted"):
            task = 0 if self.has_threads and self.chance(0.7) else self.random.randint(0, 10)
            self.command(Abort(pick(*live), task, self.chance(0.5)))
        if self.starts and self.fault("request repeated"):
            self.command(replace(self.chaos.rival(), session=pick(*self.starts)))

    def new_start(self, session):
        start = replace(self.chaos.start(), session=session)
        is_limited = self.has_limits and self.chance(0.3)
        return replace(start, root=replace(start.root, capacity=OF_ROOTS)) if is_limited else start

    def start_session(self):
        start, books = self.new_start(f"job-{next(self.numbers)}"), self.auditor.books
        closed = [each for each in self.starts if books[each].is_closed and each not in self.retried]
        if closed and self.chance(0.7):
            self.retried.add(earlier := closed[-1])
            left = books[earlier].closing
            start = replace(self.starts[earlier], session=start.session, catalog=RETRY_OF + earlier)
            start = replace(start, doubts=left.doubts, signals=left.signals)
            self.count("session retried")
        if start.line:
            self.senders.post(start, "reject")
        else:
            self.starts[start.session] = start
            self.command(start, is_retried=True)

    def take_over(self):
        self.count("recovery from a snapshot" if self.broker.snapshot else "recovery by replay alone")
        try:
            self.schedulers.append(Scheduler(self))
        except Fenced:
            self.count("rival for an epoch fenced")

    def maybe_race(self):
        if self.fault("takeover races an append"):
            self.take_over()

    # The network

    def command(self, command, sender=None, ticket=0, is_retried=False):
        self.send(self.store, sender, codec.pack(Ticketed(ticket, command)), is_retried=is_retried)

    def store(self, sender, body):
        self.broker.commands.append((self.now, sender, body))

    def offer(self, attempt):
        self.chaos.pick(*self.workers.values()).take_offer(attempt)

    def send(self, *message, is_retried=False):
        """A message whose sender tries until the broker has it can be late, but not lost."""
        if self.fault("message duplicated"):
            self.delayed.append(message)
        if is_retried or not self.fault("message dropped"):
            (self.delayed if self.fault("message delayed") else self.in_flight).append(message)

    def deliver(self):
        take, *arguments = self.in_flight.pop(self.random.randrange(len(self.in_flight)))
        take(*arguments)

    def fault(self, name):
        if self.is_calm or self.random.random() >= self.odds[name]:
            return False
        self.count(name)
        return True

    def count(self, name):
        self.counts[name] += 1
        self.note(name)

    def note(self, *what):
        if self.trace:
            self.trace(f"{self.steps:5} {self.now:9.2f}", *what)
