"""Reservations, limits and grants."""

import pytest
from msgspec.structs import replace

from kernel.harness import ROOT, Run, agent, tool
from retinue_proto import limits
from retinue_proto.base import Usage
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import Budget, Reservation

REQUEST = Reservation(input_tokens=100, output_tokens=400, input_price=0.0001, output_price=0.0001)
USED = Usage(input_tokens=100, output_tokens=50, total_tokens=150, cost_usd=0.015)


def team(size, **budget):
    run = Run(agent(allow=["writer"], budget=Budget(**budget)))
    return run, run.spawn(ROOT, *[agent("writer")] * size, wait="allSettled")


def requests_granted(run, task):
    """Make requests until the ledger takes the task away."""
    count = 0
    while run.step(task, reserve=REQUEST).status == "ok":
        run.step(task, spent=USED)
        count += 1
    return count


@pytest.mark.parametrize(
    ("budget", "allowance"),
    [({}, 400), ({"max_output_tokens": 70}, 70), ({"max_total_tokens": 130}, 30), ({"max_cost_usd": 0.03}, 200)],
)
def test_a_reservation_shrinks_to_what_is_left(budget, allowance):
    run, (writer,) = team(1, **budget)
    assert run.step(writer, reserve=REQUEST).output_tokens == allowance


def test_children_share_their_leads_requests_and_a_lost_one_counts():
    run, writers = team(8, max_requests=9)
    assert {run.step(writer, reserve=REQUEST).status for writer in writers} == {"ok"}
    run.release(writers[0], "silent")
    assert requests_granted(run, writers[0]) == 1
    assert run.status(writers[0]) == "budget"
    assert "lead has too little left of its max_requests (9)" in run.message(writers[0])
    for writer in writers[1:]:
        run.step(writer, spent=USED)
        run.finish(writer)
    run.finish(ROOT)
    assert (run.ending.usage.requests, run.ending.usage.total_tokens) == (9, 8 * USED.total_tokens)


def test_a_request_waits_for_reservations_in_flight_to_settle():
    run, (first, second) = team(2, max_total_tokens=700)
    run.step(first, reserve=REQUEST)
    assert run.step(second, reserve=REQUEST).problem.code == "busy"
    run.step(first, spent=USED)
    assert run.step(second, reserve=REQUEST).output_tokens == 400


def test_a_step_is_not_taken_for_a_repeat_of_the_refused_one_whose_late_copy_got_in():
    run, (first, second) = team(2, max_total_tokens=700)
    run.step(first, reserve=REQUEST)
    assert run.step(second, reserve=REQUEST).status == "refused"
    given_up = run.last_command
    run.step(first, spent=USED)
    assert run.send(given_up).status == "ok"
    assert run.send(replace(given_up, reserve=None, spawns=(tool(),), refused=1)).status == "stale"
    assert run.offered == [second]


def test_a_step_may_settle_and_reserve_at_once_but_not_skip_settling():
    run, (writer,) = team(1, max_total_tokens=500)
    run.step(writer, reserve=REQUEST)
    assert run.step(writer, reserve=REQUEST).problem.code == "invalid_step"
    assert run.step(writer, spent=USED, reserve=REQUEST).output_tokens == 250


def test_a_lost_reservation_is_charged_in_full():
    run, (writer,) = team(1, max_total_tokens=700)
    run.step(writer, reserve=REQUEST)
    run.release(writer, "silent")
    assert run.step(writer, reserve=REQUEST).output_tokens == 100


def test_with_nothing_configured_a_job_and_a_session_still_stop():
    jobs = limits.SESSION_REQUESTS // limits.JOB_REQUESTS
    run, writers = team(jobs + 1)
    assert [requests_granted(run, writer) for writer in writers] == [limits.JOB_REQUESTS] * jobs + [0]
    assert "lead > writer has made 25 model requests of its own" in run.message(writers[0])
    assert "The session has too little left" in run.message(writers[-1])
    assert run.status(*run.spawn(ROOT, agent("writer", route=BUILT_IN_ROUTE))) == "budget"


def test_a_tool_call_counts_once_and_only_if_it_runs():
    run = Run(agent(budget=Budget(max_tool_calls=1)))
    rejected, first, second = run.spawn(ROOT, tool(gated=True), tool(), tool())
    run.decide(run.request.task, "reject")
    run.claim(first)
    run.release(first, "silent")
    assert (run.claim(first).status, run.claim(second).status) == ("ok", "stale")
    assert [run.status(task) for task in (rejected, first, second)] == ["rejected", "running", "budget"]


@pytest.mark.parametrize(("grant", "more"), [(None, 2), (Budget(max_requests=5), 5)])
def test_all_who_reach_a_limit_wait_for_one_request(grant, more):
    run, writers = team(3, max_requests=2, on_exceed="ask")
    assert [requests_granted(run, writer) for writer in writers] == [2, 0, 0]
    assert run.request.kind == "budget" and not run.offered
    run.decide(run.request.task, "approve", grant=grant)
    assert run.offered == writers
    assert requests_granted(run, writers[1]) == more


def test_a_grant_with_no_amount_doubles_a_small_cost_limit():
    run, (writer,) = team(1, max_cost_usd=0.03, on_exceed="ask")
    requests_granted(run, writer)
    run.decide(run.request.task, "approve")
    assert run.step(writer, reserve=REQUEST).output_tokens == 200


@pytest.mark.parametrize(
    "refuse", [lambda run: run.decide(run.request.task, "reject"), lambda run: run.pass_time(limits.DEFAULT_DEADLINE)]
)
def test_once_more_is_refused_nobody_is_asked_again(refuse):
    run, writers = team(2, max_requests=0, on_exceed="ask")
    requests_granted(run, writers[0])
    refuse(run)
    assert [(requests_granted(run, writer), run.status(writer)) for writer in writers] == [(0, "budget")] * 2
    assert not run.open_requests


def test_when_the_asker_is_aborted_another_asks():
    run, (first, second) = team(2, max_requests=0, on_exceed="ask")
    assert requests_granted(run, first) == requests_granted(run, second) == 0
    run.abort(first)
    assert (run.closures, run.offered) == (["withdrawn"], [second])
    requests_granted(run, second)
    assert run.records[run.request.task].parent == second


def test_nobody_is_asked_for_more_when_a_limit_above_stops_anyway():
    run = Run(agent(budget=Budget(max_requests=1, on_exceed="ask")), Budget(max_requests=1))
    assert requests_granted(run, ROOT) == 1
    assert (run.status(ROOT), run.closures) == ("budget", [])
