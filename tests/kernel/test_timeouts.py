"""The limit `timeout`, under `stop` and `ask`, and a task's own timeout."""

import pytest

from kernel.harness import ID, ROOT, Run, agent, tool
from retinue_proto import limits
from retinue_proto.base import Outcome
from retinue_proto.commands import Orphan
from retinue_proto.tasks import Budget, Reservation, TaskSpec

STOP = Budget(timeout=30)
ASK = Budget(timeout=30, on_exceed="ask")


@pytest.mark.parametrize(
    ("root", "budget", "code", "message"),
    [
        (agent(budget=STOP), Budget(), "budget", "lead reached its timeout (30 s). Raise it under `limits`."),
        (agent(), STOP, "budget", "The session reached its timeout (30 s). Raise it under `limits`."),
        (agent(budget=ASK), STOP, "budget", "The session reached its timeout (30 s). Raise it under `limits`."),
        (agent(timeout=30), Budget(on_exceed="ask"), "timeout", "lead reached its timeout after 30 s."),
    ],
)
def test_a_timeout_fails_the_job_and_aborts_the_work_below(root, budget, code, message):
    run = Run(root, budget)
    (call,) = run.spawn(ROOT, tool(), wait="allSettled")
    run.pass_time(29)
    assert run.status(ROOT) == "waiting"
    run.pass_time(30)
    assert (run.status(ROOT), run.message(ROOT), run.status(call), run.closures) == (code, message, "aborted", [])


@pytest.mark.parametrize(("fields", "code"), [({"budget": STOP}, "budget"), ({"timeout": 30}, "timeout")])
def test_a_timeout_covers_work_that_outlives_the_job_and_keeps_its_outcome(fields, code):
    run = Run(agent(allow=["writer"], **fields))
    work = run.spawn(
        ROOT,
        tool(),
        agent("writer", placement="background", budget=Budget(timeout=3600)),
        TaskSpec("question", "ask_user", placement="background"),
        TaskSpec("timer", "sleep", delay=3600, placement="background"),
        TaskSpec("timer", "sleep", delay=10, placement="background"),
    )
    run.finish(ROOT)
    run.pass_time(40)
    assert [run.status(task) for task in work] == ["aborted", code, code, code, "completed"]
    assert (run.status(ROOT), run.closures, run.session) == ("completed", ["withdrawn"], None)


@pytest.mark.parametrize(("fields", "code"), [({"budget": STOP}, "budget"), ({"timeout": 30}, "timeout")])
def test_a_job_that_times_out_runs_its_abort_handler_last_and_still_fails(fields, code):
    run = Run(agent(allow=["writer"], abort_handler=True, **fields))
    (writer,) = run.spawn(ROOT, agent("writer", abort_handler=True), wait="allSettled")
    run.spawn(writer, tool(), wait="allSettled")
    run.pass_time(30)
    for task in (writer, ROOT):
        assert run.offered == [task] and run.claim(task).grant.aborting
        run.pass_time(run.now + 100)
        run.finish(task, Outcome("aborted"))
    assert (run.status(writer), run.status(ROOT), run.ending.outcome.status) == ("aborted", code, "failed")


@pytest.mark.parametrize(("stop", "code"), [(lambda run: run.pass_time(30), "budget"), (Run.abort, "aborted")])
def test_an_abort_handler_that_hangs_is_cut_short(stop, code):
    run = Run(agent(budget=STOP, abort_handler=True))
    run.spawn(ROOT, tool(), wait="allSettled")
    stop(run)
    assert run.claim(ROOT).grant.aborting
    run.pass_time(run.now + limits.ABORT_HANDLERS - 1)
    assert run.status(ROOT) == "running"
    run.pass_time(run.now + 1)
    assert (run.status(ROOT), run.session) == (code, None)


def test_a_job_that_finishes_before_its_worker_hears_of_the_timeout_has_completed():
    run = Run(agent(budget=STOP, abort_handler=True))
    run.claim(ROOT)
    run.pass_time(30)
    run.finish(ROOT)
    assert run.status(ROOT) == "completed"


def test_a_job_that_times_out_with_no_code_for_its_handler_is_orphaned():
    run = Run(agent(budget=STOP, abort_handler=True))
    run.spawn(ROOT, tool(), wait="allSettled")
    run.pass_time(30)
    run.send(Orphan(ID, ROOT))
    assert run.status(ROOT) == "orphaned"


@pytest.mark.parametrize("start", [lambda: Run(agent(budget=ASK)), lambda: Run(agent(), ASK)])
@pytest.mark.parametrize(("grant", "more"), [(None, 30), (Budget(timeout=600), 600)])
def test_a_person_may_grant_more_time_which_counts_from_the_decision(start, grant, more):
    run = start()
    running, ready, behind = run.spawn(ROOT, tool(), tool(), tool(placement="background"), wait="allSettled")
    run.claim(running)
    run.pass_time(30)
    assert (run.request.kind, run.offered, run.claim(ready).status) == ("budget", [], "stale")
    assert "reached its timeout (30 s)" in run.request.question
    run.finish(running)
    assert run.status(running) == "completed"
    run.pass_time(1000)
    run.decide(run.request.task, "approve", grant=grant)
    assert run.offered == [ready, behind]
    run.pass_time(1000 + more - 1)
    assert not run.open_requests
    run.pass_time(1000 + more)
    assert run.request.kind == "budget"


def test_a_job_that_is_out_of_time_reserves_nothing_and_its_sibling_goes_on():
    run = Run(agent(allow=["writer"]))
    late, other = run.spawn(ROOT, agent("writer", budget=ASK), agent("writer"), wait="allSettled")
    run.claim(late)
    run.pass_time(30)
    assert run.step(late).paused
    assert (run.step(late, reserve=Reservation(1, 1)).status, run.offered) == ("stale", [other])
    assert run.session.jobs[late].spent.requests == 0


@pytest.mark.parametrize(
    "refuse",
    [lambda run: run.decide(run.request.task, "reject"), lambda run: run.pass_time(30 + limits.DEFAULT_DEADLINE)],
)
def test_a_rejection_or_an_expiry_ends_the_job(refuse):
    run = Run(agent(budget=ASK))
    call, behind = run.spawn(ROOT, tool(), tool(placement="background"))
    run.pass_time(30)
    refuse(run)
    assert not run.offered
    run.pass_time(run.now)
    assert [run.status(task) for task in (ROOT, call, behind)] == ["budget", "aborted", "budget"]
    assert len(run.closures) == 1


def test_a_job_that_finishes_withdraws_its_request_and_work_that_outlives_it_asks_again():
    run = Run(agent(budget=ASK))
    (behind,) = run.spawn(ROOT, tool(placement="background"))
    run.pass_time(30)
    run.finish(ROOT)
    assert (run.status(ROOT), run.closures, run.offered) == ("completed", ["withdrawn"], [])
    run.pass_time(30)
    run.decide(run.request.task, "approve")
    assert run.offered == [behind]


def test_a_lack_of_time_does_not_hold_up_an_abort():
    run = Run(agent(budget=ASK, abort_handler=True))
    run.spawn(ROOT, tool(), wait="allSettled")
    run.pass_time(30)
    run.abort()
    assert (run.closures, run.offered) == (["withdrawn"], [ROOT])
