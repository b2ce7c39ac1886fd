"""What must hold at every step. The auditor keeps its own books, from the log and from what the world outside saw."""

import copy
from collections import Counter, defaultdict

import msgspec

from kernel.harness import graph_from_scratch
from retinue_proto import codec
from retinue_proto import events as ev
from retinue_proto.catalog import OWNER
from retinue_proto.commands import DeleteThread, Post, Send, Start
from retinue_proto.tasks import CHOICES, SESSION
from retinue_scheduler.kernel.state import State
from simulation.capacity import CapacityBooks
from simulation.lines import LineBooks
from simulation.readers import CATALOG
from simulation.signals import SignalBooks

COST_DUST = 1e-6
USED_ID_BYTES = 20
RETRY_OF = "retry of "  # In place of a catalog. It tells a retry from a rival that took its id first.
RESUMING = "resuming"  # The phase of the step with which a turn takes its thread over.


class Books:
    """Of one session."""

    def __init__(self):
        self.seq = 0
        self.is_paused = self.is_closed = False
        self.parents, self.specs = {}, {}
        self.caps, self.used = {}, defaultdict(Counter)  # By the task that has the budget, or SESSION.
        self.aborted = set()
        self.overdue = set()  # Jobs that asked for more time, and have not got it.
        self.requests, self.addressees, self.closings = {}, {}, {}
        self.allowed = Counter()  # By call and choice.
        self.passes = {}  # By call: the latest decision that passed it on.
        self.effects = Counter()
        self.claims, self.called = Counter(), set()
        self.latest_effects = {}  # By `once` call: the attempt that last had one.
        self.consents = Counter()  # By call: the attempt after which a person last said to run it again.
        # By tool and arguments: effects whose calls did not complete, here or in the sessions that this one retries.
        self.unsettled = Counter()
        self.repeats = set()  # Calls that were asked for while there was such an effect.
        self.outcomes = {}
        self.closing = ev.SessionClosed()  # What the kernel left for a retry.
        self.retry_of = None
        self.has_resumed = False
        self.signals = SignalBooks()

    def record(self, event, at):
        if isinstance(event, ev.OutcomeReached):
            self.outcomes[event.task] = event.outcome.status, event.outcome.result
        match event:
            case ev.StepRecorded(entries=[saw, *_]) if not saw.joins:
                assert self.outcomes.get(saw.index) == (saw.signature, saw.value), "a step rests on a false outcome"
            case ev.SessionStarted():
                self.open_budget(SESSION, event.budget)
            case ev.SessionPaused():
                self.is_paused = event.paused
            case ev.SessionClosed():
                self.is_closed, self.closing = True, event
            case ev.SessionRefused():
                self.is_closed = True
            case ev.OutcomeReached(task) if self.specs[task].once:
                call = self.specs[task].name, self.specs[task].input
                if event.outcome.status != "completed":
                    self.unsettled[call] += self.latest_effects.get(task, 0) > self.consents[task]
                elif self.allowed[task, "approve"]:
                    self.unsettled -= Counter([call])
            case ev.TaskCreated():
                self.parents[event.task], self.specs[event.task] = event.parent, event.spec
                if event.spec.once and self.unsettled[event.spec.name, event.spec.input]:
                    self.repeats.add(event.task)
                if event.spec.delegation:
                    self.open_budget(event.task, event.spec.budget)
            case ev.AbortMarked():
                self.aborted.add(event.task)
            case ev.TaskClaimed():
                self.claims[event.task] += 1
                assert not self.is_paused or event.task in self.aborted, "a paused session started work"
                assert event.task in self.aborted or not self.is_overdue(event.task), "work started with no time left"
            case ev.Reserved():
                assert not self.is_overdue(event.task), "a request was reserved with no time left"
            case ev.BudgetAsked(limit="timeout"):
                self.overdue.add(event.job)
            case ev.BudgetDecided():
                if "timeout" in event.more:
                    self.overdue.discard(event.job)
                for limit in event.more.keys() & self.caps[event.job].keys():
                    self.caps[event.job][limit] += event.more[limit]
            case ev.RequestOpened():
                self.requests[event.task], self.addressees[event.task] = event, set(event.to)
            case ev.RequestEscalated():
                assert at < self.requests[event.task].deadline, "somebody was paged about a dead request"
                self.addressees[event.task].update(event.to)
            case ev.RequestClosed():
                assert event.task not in self.closings, "a request was closed twice"
                self.closings[event.task] = event.decision
                if event.decision:
                    self.record_decision(self.requests[event.task], event.decision, at)

    def is_overdue(self, task):
        return task is not None and (task in self.overdue or self.is_overdue(self.parents.get(task)))

    def record_decision(self, request, decision, at):
        assert at < request.deadline, "a decision was taken after the deadline"
        names = {decision.by, *(group for group, members in CATALOG.groups.items() if decision.by in members)}
        assert decision.by == OWNER or not request.to or names & self.addressees[request.task], "an outsider decided"
        if request.tool:
            call = self.parents[request.task]
            if passed := self.passes.get(call):
                is_theirs = (request.to, request.args) == (passed.passed_to, passed.args)
                assert is_theirs, "a call that was passed on was decided by others, or as another call"
            if decision.passed_on:
                self.passes[call] = decision
            else:
                self.allowed[call, decision.choice] += 1
            if decision.choice == "retry":
                self.consents[call] = self.claims[call]

    def open_budget(self, job, budget):
        fields = msgspec.structs.asdict(budget)
        self.caps[job] = {name: cap for name, cap in fields.items() if name.startswith("max_") and cap is not None}

    def spend(self, task, **amounts):
        while task is not None:
            for name, amount in amounts.items():
                if (cap := self.caps.get(task, {}).get(f"max_{name}")) is not None:
                    self.used[task][name] += amount
                    assert self.used[task][name] <= cap + COST_DUST, f"a budget was overshot: max_{name} of {task}"
            task = self.parents.get(task)


def _comparable(state):
    """A replay takes an append's sessions before its lines, and the order of the ids in a bucket means nothing."""
    buckets = state.used_ids.buckets.values()
    ids = sorted(bucket[at : at + USED_ID_BYTES] for bucket in buckets for at in range(0, len(bucket), USED_ID_BYTES))
    return msgspec.structs.replace(state, used_ids=ids)


class Auditor:
    def __init__(self, world):
        self.world = world
        self.books = defaultdict(Books)
        self.writer, self.epoch, self.consumed = None, 0, 0
        self.state = codec.pack(State())  # The kernel's, at the latest append.
        self.limiters = codec.pack({})  # Their order matters too.
        self.graphs, self.open_requests = {}, {}  # The kernel's, by the sequence of an append.
        self.confirmed = set()
        self.capacity, self.lines = CapacityBooks(), LineBooks()
        # By thread: its latest turn, the doubts that the kernel says it left, and the effects that it did leave.
        self.legacies = {}

    def see_recovery(self, scheduler):
        assert _comparable(scheduler.state) == _comparable(codec.unpack(self.state, State)), (
            "a new owner recovered another state"
        )
        assert codec.pack(scheduler.state.limiters) == self.limiters, "a new owner recovered other queues"
        assert scheduler.log.epoch > self.epoch, "an epoch has two writers"
        self.writer, self.epoch = scheduler, scheduler.log.epoch
        self.see_append(scheduler)

    def see_append(self, scheduler, rulings=()):
        log, sessions = self.world.broker.commits, scheduler.state.sessions
        append = codec.unpack(log[-1], ev.Append)
        assert scheduler is self.writer and append.epoch == self.epoch, "a stale owner wrote"
        assert append.consumed >= self.consumed, "commands were read again"
        stored = iter(append.commits)
        for command, commit, verdict in rulings:
            self.see_ruling(command, commit, verdict)
            if isinstance(commit, ev.Commit):
                self.see_commit(next(stored))
            elif isinstance(command, Send):
                self.books[command.session].signals.check_after_commit()
        self.consumed = append.consumed
        self.state, self.limiters = codec.pack(scheduler.state), codec.pack(scheduler.state.limiters)
        changed = {commit.session for commit in append.commits}
        self.graphs[len(log)] = {session: graph_from_scratch(sessions.get(session)) for session in changed}
        self.open_requests[len(log)] = {
            (session.id, task.id): task.rungs_climbed
            for session in sessions.values()
            for task in session.tasks.values()
            if task.spec.kind in CHOICES
        }

    def see_ruling(self, command, commit, verdict):
        self.lines.see_ruling(command, commit, verdict)
        match command:
            case Send():
                books = self.books[command.session]
                self.world.count(books.signals.see_send(command, commit, verdict, books.seq and not books.is_closed))
            case DeleteThread() if commit and not verdict.problem:
                self.legacies.pop(command.session, None)
            case Post(start=start) | (Start() as start) if not verdict.problem:
                self.world.starts.setdefault(start.session, start)

    def see_commit(self, commit):
        session, books = commit.session, self.books[commit.session]
        books.seq += 1
        assert commit.seq == books.seq and not books.is_closed, "a session's commits are out of order"
        for event in commit.events:
            books.record(event, commit.at)
            books.signals.record(event)
            self.capacity.record(session, event, commit.at)
            self.lines.record(session, event)
            self.pass_on(session, books, event)
        books.signals.check_after_commit()

    def pass_on(self, session, books, event):
        """From a session to its retry, and from a turn to the next."""
        match event:
            case ev.SessionStarted() if event.catalog.startswith(RETRY_OF):
                books.retry_of = event.catalog.removeprefix(RETRY_OF)
                earlier = self.books[books.retry_of]
                books.unsettled, books.signals.unread = earlier.unsettled.copy(), copy.deepcopy(earlier.signals.unread)
                self.world.counts["signal passed to a retry"] += len(event.signals)
            case ev.StepRecorded(phase=phase) if phase == RESUMING:
                books.has_resumed = True
                books.unsettled += self.legacy_for(session)[1]
            case ev.TurnEnded() if books.has_resumed:
                self.legacies[self.lines.turns[session].line] = session, event.doubts, books.unsettled.copy()
                self.world.counts["doubt left to the next turn"] += len(event.doubts)

    def legacy_for(self, session):
        """A retry has started with what the turn that it retries left."""
        earlier, *legacy = self.legacies.get(self.lines.turns[session].line, (None, (), Counter()))
        return ((), Counter()) if earlier == self.books[session].retry_of else legacy

    def see_call(self, attempt, spec, how):
        books, task = self.books[attempt.session], attempt.task
        assert not spec.gated or books.allowed[task, "approve"], "a gated call ran before its approval"
        assert task not in books.repeats or books.allowed[task, "approve"], "a once call was repeated unasked"
        if passed := books.passes.get(task):
            assert spec.input == passed.args, "a call that was passed on ran with other arguments"
            self.world.count("call ran after it was passed on")
        if task not in books.called:
            books.called.add(task)
            books.spend(task, tool_calls=1)
        self.world.count(f"{'once' if spec.once else 'other'} call {how}")
        # A tool that declares no effect is taken at its word when it raises.
        if spec.once and how != "raises NotDone" and (how != "raises" or spec.declared_once):
            books.effects[task] += 1
            books.latest_effects[task] = max(attempt.attempt, books.latest_effects.get(task, 0))
            assert books.effects[task] <= 1 + books.allowed[task, "retry"], "a once call ran twice"
            if books.effects[task] > 1 or task in books.repeats:
                self.world.count("once call retried by a person")

    def see_model_request(self, attempt, usage):
        self.books[attempt.session].spend(attempt.task, **msgspec.structs.asdict(usage) | {"requests": 1})
        self.world.count("model request")

    def see_graphs(self, position, graphs):
        for session, graph in self.graphs[position].items():
            assert graphs.get(session, {"tasks": {}}) == graph, "frames do not fold to the kernel's graph"

    def see_inbox(self, position, requests):
        listed = {(request.session, request.opening.task): request.climbed for request in requests}
        assert listed == self.open_requests[position], "the inbox is not the kernel's open requests"

    def see_confirmation(self, request, decision):
        assert request.id not in self.confirmed, "two decisions of one request were confirmed"
        assert self.books[request.session].closings[request.opening.task] == decision
        self.confirmed.add(request.id)
        self.world.count("decision confirmed")

    def see_end(self, sessions, projection):
        for session in sessions:
            books = self.books[session]
            assert books.is_closed and projection.results[session] == 1, f"{session} has no single result"
            assert books.requests.keys() == books.closings.keys(), "a request outlived its session"
        assert not self.writer.state.lines, "an idle line was kept"
        assert not any(projection.statuses.values()), "tasks are still counted as live"
