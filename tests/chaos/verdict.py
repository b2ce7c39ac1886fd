"""Check what users saw, and the ledger, against each other and against a replay of COMMITS."""

import contextlib
import json
from collections import Counter, defaultdict

from chaos.load import MISSION, POISONER
from kernel.harness import graph_from_scratch
from retinue_core.bus.readers import follow_log
from retinue_proto import subjects
from retinue_proto.events import Append, PermitGranted, Posted, Reserved, SessionStarted, StepRecorded
from retinue_proto.tasks import ROOT_TASK
from retinue_scheduler.kernel.apply import apply
from retinue_scheduler.kernel.limiters import apply_limit
from retinue_scheduler.kernel.lines import apply_line
from retinue_scheduler.kernel.state import State
from simulation.capacity import CapacityBooks
from simulation.invariants import Books
from simulation.lines import LineBooks
from support.waiting import until

CATCH_UP_SECONDS = 90


class Verdict:
    def __init__(self):
        self.problems, self.counts = [], Counter()
        self._books = defaultdict(Books)
        self._graphs = defaultdict(dict)  # By session and seq.
        self._reserved = Counter()  # Model requests, by session.
        self._capacity, self._limiters = CapacityBooks(), {}
        self._state, self._lines = State(), LineBooks()
        self._texts = defaultdict(lambda: defaultdict(list))  # Streamed replies, by session and task.
        self.firings = {}  # When each session of a schedule started.
        self._position = 0

    def require(self, condition, problem):
        if not condition:
            self.problems.append(problem)

    async def follow(self, stores):
        """For as long as the run lasts, since prunes cut the log behind it."""
        state, epochs = self._state, Counter()
        async with contextlib.aclosing(follow_log(stores, subjects.COMMITS, stores.names.commits("*"), 0)) as batches:
            async for batch in batches:
                for delivery in batch:
                    append = await stores.unpack(delivery.body, Append)
                    self.require(append.epoch >= epochs[delivery.subject], f"a stale owner wrote {delivery.sequence}")
                    epochs[delivery.subject] = append.epoch
                    for commit in append.commits:
                        self._fold(state, commit)
                    for change in append.limits:
                        apply_limit(self._limiters, change)
                    for move in append.lines:
                        apply_line(state.lines, state.used_ids, move)
                        if isinstance(post := move.event, Posted):
                            self._lines.let_in(move.key, post.session, post.fingerprint, post.when_busy)
                    self._position = delivery.sequence
                self.counts["partition epochs"] = epochs.total()

    async def catch_up(self, stores):
        end = await stores.bus.persist(lambda: stores.last_sequence(subjects.COMMITS))
        await until(lambda: self._position >= end, CATCH_UP_SECONDS)

    async def see_end(self, stores):
        await self.catch_up(stores)
        with contextlib.suppress(AssertionError):
            await until(lambda: not (self._permits_out() or self._state.lines))
        self.require(not self._permits_out(), f"permits are still out: {self._permits_out()}")
        self.require(not self._state.lines, f"lines are left: {self._state.lines}")

    def is_idle(self):
        return not (self._state.sessions or self._state.lines)

    def ending_of(self, session):
        return self._books[session].outcomes.get(ROOT_TASK, [None])[0]

    def _permits_out(self):
        return {key: [*limiter.holders] for key, limiter in self._limiters.items() if limiter.holders}

    def _fold(self, state, commit):
        books = self._books[commit.session]
        books.seq += 1
        assert commit.seq == books.seq, f"{commit.session} has commit {commit.seq} in the place of {books.seq}"
        for event in commit.events:
            if not isinstance(event, StepRecorded):  # The books understand only the entries of simulated workers.
                books.record(event, commit.at)
            else:
                replies = (json.loads(entry.value).get("text", "") for entry in event.entries if entry.is_streamed)
                self._texts[commit.session][event.task] += replies
            if isinstance(event, SessionStarted) and "schedule" in event.labels:
                self.firings[commit.session] = commit.at
            self._lines.record(commit.session, event)
            self._capacity.record(commit.session, event, commit.at)
            self.counts["permits granted"] += isinstance(event, PermitGranted)
            self._reserved[commit.session] += isinstance(event, Reserved)
        apply(state, commit)
        self._graphs[commit.session][commit.seq] = graph_from_scratch(state.sessions.get(commit.session))
        self.counts["commits"] += 1

    def check(self, load, timetable, ledger, model_server):
        effects, script = defaultdict(list), model_server.script
        for line in ledger:
            effects[line["order"], line["tool"]].append(line)
        # A stalled worker may run a call late, but the first to enter and the first to leave did so within its turn.
        visits = {
            session: [min(line["at"] for line in effects[session, each]) for each in ("enter", "leave")]
            for session, tool in list(effects)
            if tool == "leave"
        }
        self.require(model_server.refused == script.failures, "the scripted model server got an invalid request")
        self._check_orders(list(load.orders.values())[: load.started], effects, script.requests)
        for talk in load.talks.values():
            self.problems += talk.check(script.asked, visits, self._replies_of)
        for signaller in load.signallers.values():
            self.problems += signaller.check()
        self.problems += timetable.check(effects, visits)
        for part in (*load.talks.values(), *load.signallers.values(), timetable, self._lines):
            self.counts += part.counts

    def _replies_of(self, session):
        texts = self._texts[session]
        return {(task, reply): text for task in texts for reply, text in enumerate(texts[task], 1) if text}

    def _check_orders(self, orders, effects, model_requests):
        for order in orders:
            self._check_watch(order)
            self._check_decisions(order)
            self.require(
                model_requests[order.id] <= self._reserved[order.id], f"{order.id} asked its model with no reservation"
            )
            if order.kind == POISONER:
                self.counts["runs of the poison tool"] += len(effects[order.id, "poison"])
            else:
                self._check_effects(order, *(effects[order.id, tool] for tool in ("reserve", "ship", "charge")))
            if order.result is None:
                books = self._books[order.id]
                state = "lost" if not books.seq else "closed, but its user never heard" if books.is_closed else "stuck"
                self.problems.append(f"{order.id} ({order.kind}) is {state}")
            else:
                is_right = _has_right_result(order)
                self.require(is_right, f"{order.id} ({order.kind}) has the wrong result: {order.result}")
                self.counts[f"right results: {order.kind}"] += is_right
        self.counts["model requests"] = model_requests.total()

    def _check_watch(self, order):
        seqs = [seq for seq, _ in order.graphs]
        self.require(seqs == sorted(set(seqs)), f"the watcher of {order.id} went back or saw a repeat: {seqs}")
        for seq, graph in order.graphs:
            self.require(graph == self._graphs[order.id].get(seq), f"the watcher of {order.id} was wrong at {seq}")
        if order.result:
            self.require(seqs[-1:] == [self._books[order.id].seq], f"the watch of {order.id} ended early")
        self.counts["watchers' graphs compared"] += len(seqs)

    def _check_decisions(self, order):
        books = self._books[order.id]
        for task, choice in order.decisions.items():
            recorded = books.closings.get(task)
            self.require(recorded and recorded.choice == choice, f"a confirmed decision of {order.id} was lost")
            self.counts[f"decisions: {choice}"] += 1
        kinds = Counter(request.kind for request in books.requests.values())
        self.require(kinds["approval"] <= 1, f"{order.id} asked for its approval twice")
        self.counts["unknown outcomes"] += kinds["unknown_outcome"]

    def _check_effects(self, order, reserved, shipped, charged):
        self.require(len(shipped) <= 1 and len(charged) <= 1, f"{order.id} had a once effect twice")
        self.require(len({line["key"] for line in reserved}) <= 1, f"{order.id} had two keys for one call")
        for line in charged:
            is_cleared = order.is_approved and order.decided_at and order.decided_at <= line["at"]
            self.require(is_cleared, f"{order.id} was charged without approval")
        if order.result:
            is_whole = reserved and shipped and bool(charged) == order.is_approved
            self.require(is_whole, f"{order.id} ended with an effect missing")
        self.counts["once effects"] += len(shipped) + len(charged)
        self.counts["idempotent calls repeated"] += len(reserved[1:])


def _has_right_result(order):
    code = order.result.error and order.result.error.code
    if order.kind == POISONER:
        return code == "max_attempts"
    if order.kind == MISSION and not order.is_approved:
        return code == "rejected"
    charged = f"charge {order.id}" if order.is_approved else "rejected"
    return order.result.result == [f"reserve {order.id}", f"ship {order.id}", charged]
