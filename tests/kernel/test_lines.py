"""Lines, with the letters between a line's home and its sessions delivered in order."""

import pytest

from kernel.harness import ROOT, agent
from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import Outcome
from retinue_proto.capacity import Limit
from retinue_proto.commands import Abort, Claim, DeleteThread, Post, Start, Step, Tick
from retinue_proto.lines import thread_key
from retinue_proto.tasks import Budget, Entry, Reservation
from retinue_scheduler.kernel.decide import decide
from retinue_scheduler.kernel.state import State

LINE = thread_key("ann")
DONE = Outcome("completed", b'"done"')


class Thread:
    def __init__(self):
        self.state, self.now = State(), 0.0
        self.effects, self.endings = {}, {}  # Of each session's root task.

    def send(self, command):
        self.state.pack_idle_sessions()
        commit, verdict, effects, letters = decide(self.state, command, self.now)
        self.effects |= {each.session: each for each in effects if each.task == ROOT}
        for event in commit.events if isinstance(commit, ev.Commit) else ():
            if isinstance(event, ev.OutcomeReached):
                self.endings[commit.session] = event.outcome.error.code if event.outcome.error else event.outcome
            elif isinstance(event, ev.SessionRefused):
                self.endings[commit.session] = event.problem.code
        for letter in letters:
            self.send(letter)
        return verdict

    def post(self, session, when_busy="queue", nonce="", records_refusal=False, **fields):
        """Gives the code of its refusal, if any."""
        start = Start(session, **{"fingerprint": b"request", "catalog": "", "root": agent(), "line": LINE} | fields)
        problem = self.send(Post(LINE, start, when_busy, nonce or session, records_refusal)).problem
        return problem and problem.code

    def step(self, session, number=0, **fields):
        self.send(Claim(session, ROOT, 1, "claim", "worker"))
        return self.send(Step(session, ROOT, 1, number, **fields))

    @property
    def offered(self):
        return [session for session, effects in self.effects.items() if effects.offer_on]


@pytest.fixture
def thread():
    thread = Thread()
    thread.post("first")
    return thread


def asking(*declined):
    return Reservation(10, 10, declined=declined)


def test_turns_run_one_at_a_time_and_leave_nothing(thread):
    thread.post("second")
    thread.post("third")
    for session in ("first", "second", "third"):
        assert thread.offered == [session]
        thread.step(session, outcome=DONE)
    assert not (thread.state.lines or thread.state.sessions or thread.state.packed)


def test_a_full_line_refuses_a_message_and_each_copy_of_it(thread):
    assert not any(thread.post(f"waiting-{number}") for number in range(limits.WAITING_TURNS))
    assert thread.post("late") == "busy"
    assert thread.post("waiting-0", nonce="a repeat") is None
    thread.step("first", outcome=DONE)
    assert thread.post("late") == "busy"
    assert thread.post("late", nonce="sent again") is None


def test_a_refusal_that_nobody_waits_for_is_the_sessions_result(thread):
    assert thread.post("second", "reject", records_refusal=True) == "busy"
    assert thread.endings == {"second": "busy"}


@pytest.mark.parametrize("fields", [{"budget": Budget(timeout=30)}, {"root": agent(budget=Budget(timeout=30))}])
def test_a_timeout_starts_at_the_turn(thread, fields):
    thread.post("second", **fields)
    assert thread.effects["second"].due is None
    thread.now = 100
    assert thread.send(Tick("second", ROOT)).status == "stale"
    thread.step("first", outcome=DONE)
    assert thread.effects["second"].due == 130


def test_a_waiting_turn_holds_no_permit(thread):
    limited = agent(capacity=(Limit("concurrency", "the agent", 1),))
    thread.post("second", root=limited)
    assert not thread.state.limiters
    thread.step("first", outcome=DONE)
    assert thread.offered == ["second"] and thread.state.limiters


def test_a_message_that_joined_ends_with_the_turn_and_one_that_was_declined_has_its_own(thread):
    thread.post("declined", "steer")
    thread.post("joins", "steer")
    verdict = thread.step("first", reserve=asking())
    assert (verdict.problem.code, verdict.steers) == ("steered", ("declined", "joins"))
    joining = Entry(0, "turn", b"{}", joins="joins")
    assert thread.step("first", entries=(joining,), reserve=asking("declined"), refused=1).status == "ok"
    thread.post("too late", "steer")
    thread.step("first", 1, outcome=DONE, refused=1)
    assert (thread.endings, thread.offered) == ({"first": DONE, "joins": DONE}, ["declined"])


def test_an_interrupt_aborts_only_the_turn_that_it_found(thread):
    thread.post("second")
    thread.post("third", "interrupt")
    assert (thread.endings, thread.offered) == ({"first": "aborted"}, ["second"])


def test_a_message_whose_id_is_another_requests_interrupts_nothing(thread):
    thread.send(Start("taken", b"another", "", agent()))
    thread.post("taken", "interrupt")
    assert not thread.endings
    thread.step("first", outcome=DONE)
    assert not thread.state.lines


def test_a_waiting_turn_that_is_aborted_gives_up_its_place(thread):
    thread.post("second")
    thread.post("third")
    thread.send(Abort("second"))
    assert (thread.endings, thread.offered) == ({"second": "aborted"}, ["first"])
    thread.step("first", outcome=DONE)
    assert thread.offered == ["third"]


def test_a_copy_of_a_deletion_gets_the_answer_of_the_first(thread):
    refused, done = DeleteThread(LINE, "refused"), DeleteThread(LINE, "done")
    assert thread.send(refused).problem.code == "busy"
    thread.step("first", outcome=DONE)
    assert thread.send(refused).status == "refused"
    assert thread.send(done).status == "ok"
    thread.post("second")
    assert thread.send(done).status == "ok"
