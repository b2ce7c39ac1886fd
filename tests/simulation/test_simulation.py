"""A few seeds of the simulation, and proof that it notices a broken product."""

from collections import Counter

import pytest

from retinue_approvals.inbox import InboxItem
from retinue_projection import views
from retinue_proto import events as ev
from retinue_proto.commands import Verdict
from retinue_scheduler.commit_log import CommitLog
from retinue_scheduler.kernel import apply, attempts, doubts, ledger, limiters, people, spawning, state
from retinue_worker.tools import retries
from simulation import line_damages
from simulation.senders import POLICIES
from simulation.workers import FAILURES
from simulation.world import FAULTS, FEATURES, Failure, simulate

SEEDS = 100


def test_the_invariants_hold_under_every_kind_of_fault():
    counts = sum(map(simulate, range(SEEDS)), Counter())
    assert counts.keys() >= {*FAULTS, "stale owner fenced", "once call retried by a person", "recovery from a snapshot"}
    assert "call ran after it was passed on" in counts
    assert counts.keys() >= {"session retried", "call retried by its policy", *(f"once call {how}" for how in FAILURES)}
    assert counts.keys() >= {
        "call relayed",
        "caller relayed",
        "caller went ahead in vain",
        "request queued for a permit",
    }
    assert counts.keys() >= {
        *(f"turn: {policy}" for policy in POLICIES),
        *("turn interrupted", "message joined a turn", "message aborted while it waited", "thread deleted"),
        *("Post refused: busy", "Post refused: conflict", "busy line checked at rest", "doubt left to the next turn"),
        *("signal early", "signal awaited", "signal repeated", "signal refused", "signal passed to a retry"),
        *("firing on time", "firing made up", "firing sent again", "change of offset crossed"),
        *("crash between sending and saving", "compare-and-swap lost"),
    }


def test_a_seed_replays_exactly():
    first, second = [], []
    simulate(7, lambda *line: first.append(line))
    simulate(7, lambda *line: second.append(line))
    assert first and first == second


def leave_lines_out(monkeypatch):
    """For a damage that their books would notice first, or that shorter runs show sooner."""
    monkeypatch.setitem(FEATURES, "threads", 0)
    monkeypatch.setitem(FEATURES, "schedules", 0)


def forget_that_a_call_was_cut_off(monkeypatch):
    def released(session, event, now, fold=apply._FOLDS[ev.TaskReleased]):
        fold(session, event, now)
        session.tasks[event.task].needs_clearance = False

    monkeypatch.setitem(apply._FOLDS, ev.TaskReleased, released)


def let_a_repeat_through(monkeypatch):
    monkeypatch.setattr(doubts, "gate_repeat", lambda session, spec: spec)


def leave_no_doubts_to_a_retry(monkeypatch):
    monkeypatch.setattr(doubts, "remaining", lambda session: ())


def take_an_exception_for_no_effect(monkeypatch):
    def only_if_cut_off(call, outcome):
        return call.once and outcome.call_end == "unknown"

    monkeypatch.setattr(retries, "may_have_taken_effect", only_if_cut_off)


def retry_a_call_that_timed_out(monkeypatch):
    monkeypatch.setattr(retries, "may_have_taken_effect", lambda call, outcome: outcome.call_end == "raised")


def open_the_gate(monkeypatch):
    def created(session, event, now, fold=apply._FOLDS[ev.TaskCreated]):
        fold(session, event, now)
        session.tasks[event.task].needs_clearance = False

    monkeypatch.setitem(apply._FOLDS, ev.TaskCreated, created)
    monkeypatch.setattr(
        spawning, "begin", lambda turn, task, begin=spawning.begin: task.spec.gated or begin(turn, task)
    )


def run_what_is_passed_on(monkeypatch):
    monkeypatch.setattr(people, "_pass_on", lambda *decided: people._close(*decided) or Verdict())


def ignore_the_reservations_of_others(monkeypatch):
    leave_lines_out(monkeypatch)
    monkeypatch.setattr(ledger, "must_wait", lambda *_: False)


def work_on_while_asking_for_time(monkeypatch):
    leave_lines_out(monkeypatch)
    monkeypatch.setattr(state.Session, "holds_back", lambda self, task: self.is_paused and not task.abort_requested)


def leave_abort_marks_out_of_frames(monkeypatch):
    def next_node(node, event, fold=views._next_node):
        return node if isinstance(event, ev.AbortMarked) else fold(node, event)

    monkeypatch.setattr(views, "_next_node", next_node)


def let_the_whole_ladder_decide_at_once(monkeypatch):
    monkeypatch.setattr(InboxItem, "to", property(lambda request: request.to_after(len(request.ladder))))


def take_any_step_with_the_right_number(monkeypatch):
    leave_lines_out(monkeypatch)
    monkeypatch.setitem(FAULTS, "message delayed", 0.2)
    monkeypatch.setattr(attempts, "_is_from_latest_attempt", lambda task, command: task.attempt == command.attempt)


def count_no_permit_that_was_used(monkeypatch):
    monkeypatch.setattr(limiters.Limiter, "has_room_for", lambda self, waiter: len(self.holders) < (waiter.most or 8))


def start_without_a_permit(monkeypatch):
    monkeypatch.setattr(state.Task, "has_permit", lambda self, limit: limit.key in self.permits)


def keep_no_letters_in_the_log(monkeypatch):
    leave_lines_out(monkeypatch)

    def append(self, commits, consumed, witness="", outbox=None, append=CommitLog.append):
        return append(self, commits, consumed, witness)

    monkeypatch.setattr(CommitLog, "append", append)
    monkeypatch.setattr("simulation.world.CALM_STEPS", 3000)


def never_expire_a_request(monkeypatch):
    monkeypatch.setattr(people, "climb_or_expire", lambda turn, request: None)
    monkeypatch.setattr("simulation.world.CALM_STEPS", 3000)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (forget_that_a_call_was_cut_off, "a once call ran twice"),
        (let_a_repeat_through, "a once call was repeated unasked"),
        (leave_no_doubts_to_a_retry, "a once call was repeated unasked"),
        (take_an_exception_for_no_effect, "a once call ran twice"),
        (retry_a_call_that_timed_out, "a once call ran twice|a once call was repeated unasked"),
        (open_the_gate, "a gated call ran before its approval"),
        (run_what_is_passed_on, "a gated call ran before its approval"),
        (ignore_the_reservations_of_others, "a budget was overshot"),
        (work_on_while_asking_for_time, "with no time left"),
        (leave_abort_marks_out_of_frames, "frames do not fold"),
        (let_the_whole_ladder_decide_at_once, "an outsider decided"),
        (take_any_step_with_the_right_number, "a step rests on a false outcome"),
        (count_no_permit_that_was_used, "a rate was passed"),
        (start_without_a_permit, "was passed"),
        (keep_no_letters_in_the_log, "stuck"),
        (never_expire_a_request, "stuck"),
        *line_damages.CASES,
    ],
)
@pytest.mark.slow
def test_a_broken_product_fails_with_its_seed(damage, complaint, monkeypatch):
    damage(monkeypatch)
    with pytest.raises(Failure, match=rf"Seed \d+ failed .*({complaint})"):
        for seed in range(10 * SEEDS):
            simulate(seed)
