"""Approvals, ladders, expiry, and calls whose outcome is unknown."""

import pytest

from kernel.harness import DONE, ID, ROOT, Run, agent, tool
from retinue_proto import events as ev
from retinue_proto.base import Outcome, failure
from retinue_proto.commands import Step
from retinue_proto.tasks import ApprovalPolicy, Escalation, TaskSpec

TERMS = ApprovalPolicy(
    ("support",), 60, (Escalation(20, ("leads",)), Escalation(40, ("manager",)), Escalation(90, ("board",)))
)
REFUND = tool("refund", input=b'{"amount":500}', once=True, gated=True, terms=TERMS)
LATE_RESULT = Outcome("completed", b'"sent"')


def awaiting_approval():
    run = Run(agent())
    return run, *run.spawn(ROOT, REFUND, wait="allSettled"), run.request.task


def cut_off():
    run = Run(agent())
    (call,) = run.spawn(ROOT, tool(once=True, terms=TERMS))
    run.claim(call)
    run.release(call, "silent")
    return run, call, run.request.task


def paged(run):
    return [event.to for event in run.events(ev.RequestEscalated)]


def test_a_gated_call_runs_with_the_arguments_that_were_approved():
    run, call, request = awaiting_approval()
    assert (run.request.tool, run.request.args, run.request.path) == ("refund", REFUND.input, ("lead",))
    assert run.claim(call).status == "stale" and not run.offered
    assert run.decide(request, "retry").status == "stale"
    assert run.decide(request, "approve", args=b'{"amount":50}').status == "ok"
    assert run.decide(request, "reject").status == "stale"
    assert run.claim(call).grant.spec.input == b'{"amount":50}'
    run.finish(call)
    assert run.claim(ROOT).grant.outcomes[call].edited_args == b'{"amount":50}'


@pytest.mark.parametrize("end", ["approve", "reject", "expire"])
def test_a_call_that_is_passed_on_waits_for_its_new_people(end):
    run, call, first = awaiting_approval()
    passing = {"args": b'{"amount":50}', "note": "Less", "passed_on": ApprovalPolicy(("desk",), 100)}
    assert run.decide(first, "reject", **passing).status == "stale"
    assert run.decide(first, "approve", **passing).status == "ok"
    assert run.decide(first, "approve").status == run.claim(call).status == "stale"
    [second] = run.open_requests.values()
    assert (second.to, second.args, second.asked_args) == (("desk",), b'{"amount":50}', REFUND.input)
    assert (second.passed_by, second.passed_note) == ("support", "Less")
    assert run.events(ev.RequestClosed)[0].successor == second.task
    run.pass_time(100 if end == "expire" else 99)
    run.decide(second.task, "reject" if end == "reject" else "approve")
    if end == "approve":
        assert run.claim(call).grant.spec.input == b'{"amount":50}'
    else:
        assert run.status(call) == {"reject": "rejected", "expire": "expired"}[end] and not paged(run)


def test_only_the_approval_of_a_call_can_be_passed_on():
    run, _, request = cut_off()
    assert run.decide(request, "retry", passed_on=TERMS).status == "stale"
    (step,) = run.spawn(ROOT, TaskSpec("approval", "review", phase="open"))
    assert run.decide(step, "approve", passed_on=TERMS).status == "stale"
    assert run.open_requests.keys() == {request, step}


def test_calls_of_one_turn_are_decided_one_by_one():
    run = Run(agent())
    calls = run.spawn(ROOT, REFUND, REFUND, REFUND, wait="allSettled")
    first, _, third = run.open_requests
    run.decide(third, "approve")
    run.decide(first, "reject", note="Too much")
    assert run.offered == [calls[2]]
    assert (run.message(calls[0]), run.status(calls[1])) == ("Rejected by support: Too much", "waiting")


def test_the_ladder_is_climbed_up_to_the_deadline():
    run, call, _ = awaiting_approval()
    for now, rungs in (19, 0), (20, 1), (59, 2), (60, 2):
        run.pass_time(now)
        assert paged(run) == [("leads",), ("manager",)][:rungs]
    assert (run.status(call), run.closures, run.offered) == ("expired", ["expired"], [ROOT])


def test_after_an_outage_past_the_deadline_nobody_is_paged():
    run, call, _ = awaiting_approval()
    run.pass_time(70)
    assert (run.status(call), paged(run)) == ("expired", [])


@pytest.mark.parametrize(("stored_at", "closure", "status"), [(59.9, "decided", "waiting"), (60, "expired", "expired")])
def test_a_decision_is_judged_by_when_it_was_stored(stored_at, closure, status):
    run, call, request = awaiting_approval()
    run.now = stored_at
    assert (run.decide(request, "approve").status == "ok") == (call in run.offered) == (closure == "decided")
    run.pass_time(70)
    assert (run.closures, run.status(call), paged(run)) == ([closure], status, [])


def test_an_abort_stops_a_tree_and_keeps_what_had_finished():
    run = Run(agent(allow=["mid"], max_depth=3))
    (mid,) = run.spawn(ROOT, agent("mid", ["leaf"], max_depth=2), wait="allSettled")
    done, asking, delegating = run.spawn(mid, *[agent("leaf", ["leaf"])] * 3, wait="allSettled")
    run.finish(done)
    run.spawn(asking, REFUND, wait="allSettled")
    run.claim(delegating)
    run.abort()
    assert run.closures == ["withdrawn"] and run.effects[delegating].aborting
    tasks = len(run.records)
    assert run.step(delegating, spawns=(agent("leaf"),)).status == "aborting"
    run.release(delegating)
    assert (run.status(ROOT), run.status(done), len(run.records)) == ("aborted", "completed", tasks)


def test_a_failed_join_withdraws_a_siblings_approval():
    run = Run(agent())
    failing, gated = run.spawn(ROOT, tool(), REFUND, wait="failFast")
    run.finish(failing, failure("error", "It broke."))
    assert (run.status(gated), run.closures, run.offered) == ("aborted", ["withdrawn"], [ROOT])
    run.pass_time(50)
    assert paged(run) == []


def test_a_background_question_can_be_answered_after_its_asker_has_ended():
    run = Run(agent())
    (question,) = run.spawn(ROOT, TaskSpec("question", "ask_user", placement="background"))
    run.finish(ROOT)
    run.decide(question, "answer", answer=b'"north"')
    assert (run.records[question].outcome.result, run.session) == (b'"north"', None)


@pytest.mark.parametrize(
    ("act", "status"),
    [
        (lambda run, request: run.decide(request, "done"), "completed"),
        (lambda run, request: run.decide(request, "fail"), "unknown_outcome"),
        (lambda run, request: run.pass_time(60), "unknown_outcome"),
        (lambda run, request: run.abort(request), "unknown_outcome"),
    ],
    ids=["done", "fail", "expired", "withdrawn"],
)
def test_a_call_that_was_cut_off_never_runs_again_by_itself(act, status):
    run, call, request = cut_off()
    assert run.request.kind == "unknown_outcome" and run.claim(call).status == "stale"
    act(run, request)
    assert (run.status(call), run.records[call].attempts) == (status, 1)


def test_a_retry_allows_one_more_attempt():
    run, call, request = cut_off()
    run.decide(request, "retry")
    assert run.claim(call).status == "ok"
    assert run.send(Step(ID, call, 1, 0, outcome=LATE_RESULT)).status == "stale"
    run.release(call, "silent")
    assert run.request.task != request and not run.offered


def test_a_late_result_withdraws_the_request():
    run, call, request = cut_off()
    assert run.send(Step(ID, call, 1, 0, outcome=LATE_RESULT)).status == "ok"
    assert (run.records[call].outcome, run.closures) == (LATE_RESULT, ["withdrawn"])
    assert run.decide(request, "retry").status == "stale"


def test_only_its_own_request_clears_a_call():
    run = Run(agent())
    (call,) = run.spawn(ROOT, tool(once=True))
    (question,) = run.spawn(call, TaskSpec("question", "ask_user"))
    run.release(call, "silent")
    run.decide(question, "answer")
    run.decide(run.request.task, "fail")
    assert run.status(call) == "unknown_outcome"


def test_aborting_a_call_that_was_cut_off_says_that_it_may_have_run():
    run, call, request = cut_off()
    run.decide(request, "retry")
    run.abort(call)
    assert "may have taken effect" in run.message(call)


def test_a_call_that_is_safe_to_repeat_asks_nobody_and_drops_a_late_result():
    run = Run(tool())
    run.claim(ROOT)
    run.release(ROOT, "silent")
    assert run.send(Step(ID, ROOT, 1, 0, outcome=DONE)).status == "stale"
    assert (run.offered, run.open_requests) == ([ROOT], {})
