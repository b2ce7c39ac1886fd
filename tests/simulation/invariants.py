"""What must hold at every step. The auditor keeps its own books, from the log and from what the world outside saw."""

from collections import Counter, defaultdict

import msgspec

from kernel.harness import graph_from_scratch
from retinue_proto import codec
from retinue_proto import events as ev
from retinue_proto.catalog import OWNER
from retinue_proto.tasks import CHOICES, SESSION
from retinue_scheduler.kernel.state import State
from simulation.capacity import CapacityBooks
from simulation.readers import CATALOG

COST_DUST = 1e-6
RETRY_OF = "retry of "  # In place of a catalog. It tells a retry from a rival that took its id first.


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
        self.effects = Counter()
        self.claims, self.called = Counter(), set()
        self.latest_effects = {}  # By `once` call: the attempt that last had one.
        self.consents = Counter()  # By call: the attempt after which a person last said to run it again.
        # By tool and arguments: effects whose calls did not complete, here or in the sessions that this one retries.
        self.unsettled = Counter()
        self.repeats = set()  # Calls that were asked for while there was such an effect.
        self.outcomes = {}
        self.doubts = ()  # What the kernel left for a retry.

    def record(self, event, at):
        if isinstance(event, ev.OutcomeReached):
            self.outcomes[event.task] = event.outcome.status, event.outcome.result
        match event:
            case ev.StepRecorded(entries=[saw]):
                assert self.outcomes.get(saw.index) == (saw.signature, saw.value), "a step rests on a false outcome"
            case ev.SessionStarted():
                self.open_budget(SESSION, event.budget)
            case ev.SessionPaused():
                self.is_paused = event.paused
            case ev.SessionClosed():
                self.is_closed, self.doubts = True, event.doubts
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


class Auditor:
    def __init__(self, world):
        self.world = world
        self.books = defaultdict(Books)
        self.writer, self.epoch, self.consumed = None, 0, 0
        self.state = codec.pack(State())  # The kernel's, at the latest append.
        self.limiters = codec.pack({})  # Their order matters too.
        self.graphs, self.open_requests = {}, {}  # The kernel's, by the sequence of an append.
        self.confirmed = set()
        self.capacity = CapacityBooks()

    def see_recovery(self, scheduler):
        assert scheduler.state == codec.unpack(self.state, State), "a new owner recovered another state"
        assert codec.pack(scheduler.state.limiters) == self.limiters, "a new owner recovered other queues"
        assert scheduler.log.epoch > self.epoch, "an epoch has two writers"
        self.writer, self.epoch = scheduler, scheduler.log.epoch
        self.see_append(scheduler)

    def see_append(self, scheduler):
        log, sessions = self.world.broker.commits, scheduler.state.sessions
        append = codec.unpack(log[-1], ev.Append)
        assert scheduler is self.writer and append.epoch == self.epoch, "a stale owner wrote"
        assert append.consumed >= self.consumed, "commands were read again"
        for commit in append.commits:
            books = self.books[commit.session]
            books.seq += 1
            assert commit.seq == books.seq and not books.is_closed, "a session's commits are out of order"
            for event in commit.events:
                books.record(event, commit.at)
                self.capacity.record(commit.session, event, commit.at)
                if isinstance(event, ev.SessionStarted) and event.catalog.startswith(RETRY_OF):
                    books.unsettled = self.books[event.catalog.removeprefix(RETRY_OF)].unsettled.copy()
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

    def see_call(self, attempt, spec, how):
        books, task = self.books[attempt.session], attempt.task
        assert not spec.gated or books.allowed[task, "approve"], "a gated call ran before its approval"
        assert task not in books.repeats or books.allowed[task, "approve"], "a once call was repeated unasked"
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
        assert not any(projection.statuses.values()), "tasks are still counted as live"
