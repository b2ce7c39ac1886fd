"""Check what users saw, and the ledger, against each other and against a replay of COMMITS."""

import contextlib
from collections import Counter, defaultdict

from kernel.harness import graph_from_scratch
from retinue_core.bus.readers import follow_log
from retinue_proto import subjects
from retinue_proto.events import Append
from retinue_scheduler.kernel.apply import apply
from retinue_scheduler.kernel.state import State
from simulation.invariants import Books


class Verdict:
    def __init__(self):
        self.problems, self.counts = [], Counter()
        self._books = defaultdict(Books)
        self._graphs = defaultdict(dict)  # By session and seq.

    def require(self, condition, problem):
        if not condition:
            self.problems.append(problem)

    async def replay(self, stores):
        end = await stores.bus.persist(lambda: stores.last_sequence(subjects.COMMITS))
        state, epochs = State(), Counter()
        async with contextlib.aclosing(follow_log(stores, subjects.COMMITS, stores.names.commits("*"), 0)) as batches:
            async for batch in batches:
                for delivery in batch:
                    append = await stores.unseal(delivery.body, Append)
                    self.require(append.epoch >= epochs[delivery.subject], f"a stale owner wrote {delivery.sequence}")
                    epochs[delivery.subject] = append.epoch
                    for commit in append.commits:
                        self._fold(state, commit)
                if batch[-1].sequence >= end:
                    break
        self.counts["partition epochs"] = epochs.total()

    def _fold(self, state, commit):
        books = self._books[commit.session]
        books.seq += 1
        assert commit.seq == books.seq, f"{commit.session} has commit {commit.seq} in the place of {books.seq}"
        for event in commit.events:
            books.record(event, commit.at)
        apply(state, commit)
        self._graphs[commit.session][commit.seq] = graph_from_scratch(state.sessions.get(commit.session))
        self.counts["commits"] += 1

    def check(self, orders, ledger):
        effects = defaultdict(list)
        for line in ledger:
            effects[line["order"], line["tool"]].append(line)
        for order in orders:
            self._check_watch(order)
            self._check_decisions(order)
            self._check_effects(order, *(effects[order.id, tool] for tool in ("reserve", "ship", "charge")))
            if order.result is None:
                books = self._books[order.id]
                state = "lost" if not books.seq else "closed, but its user never heard" if books.is_closed else "stuck"
                self.problems.append(f"{order.id} is {state}")
            else:
                charged = f"charge {order.id}" if order.is_approved else "rejected"
                is_right = order.result.result == [f"reserve {order.id}", f"ship {order.id}", charged]
                self.require(is_right, f"{order.id} has the wrong result: {order.result}")
                self.counts["sessions with the right result"] += is_right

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
