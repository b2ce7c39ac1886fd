"""Session ids, claims, steps that are refused, blocked tasks and orphans."""

import pytest

from kernel.harness import DONE, ID, ROOT, Run, agent, tool
from retinue_proto import limits
from retinue_proto.base import Problem
from retinue_proto.commands import Claim, Orphan, Refuse, Start
from retinue_proto.tasks import Delegation, Handoff, Note, Reservation, TaskSpec, Wait

START = Start(ID, b"request", "catalog", agent())
REFUSAL = Refuse(ID, b"request", Problem("invalid", "The task is blank."))


@pytest.mark.parametrize(("first", "finish"), [(START, False), (START, True), (REFUSAL, False)])
def test_the_first_request_owns_a_session_id_for_good(first, finish):
    run = Run()
    run.send(first)
    if finish:
        run.finish(ROOT)
    commits = len(run.commits)
    assert run.send(START).status == run.send(REFUSAL).status == "ok"
    assert run.send(Start(ID, b"another", "catalog", agent())).problem.code == "conflict"
    assert run.send(Refuse(ID, b"another", REFUSAL.problem)).problem.code == "conflict"
    assert len(run.commits) == commits


def test_a_repeated_claim_gets_the_same_grant_and_a_rival_gets_none():
    run = Run(agent())
    assert run.claim(ROOT) == run.send(run.last_command)
    assert [run.send(Claim(ID, ROOT, attempt, "rival", "other")).status for attempt in (1, 2)] == ["stale"] * 2


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"wait": Wait(on_spawned=(1,)), "spawns": (tool(),)}, "invalid_step"),
        ({"reserve": Reservation(1, 1), "outcome": DONE}, "invalid_step"),
        ({"reserve": Reservation(1, 0)}, "invalid_step"),
        ({"handoff": Handoff("lead", Delegation())}, "invalid_step"),
        ({"wait": Wait((), (0,), "failFast"), "spawns": (tool(placement="background"),)}, "invalid_wait"),
        ({"notes": (Note("lead", "note"),) * (limits.BOARD_NOTES + 1)}, "board_full"),
    ],
)
def test_a_refused_step_records_nothing_and_the_attempt_goes_on(fields, code):
    run = Run(TaskSpec("mission", "audit", "code"))
    seq = run.claim(ROOT).seq
    verdict = run.step(ROOT, **fields)
    assert (verdict.problem.code, verdict.seq) == (code, seq)
    assert run.finish(ROOT).status == "ok"


def test_a_wait_that_closes_a_cycle_through_an_owner_is_refused():
    run = Run(agent())
    owner, peer = run.spawn(ROOT, tool(), tool())
    (child,) = run.spawn(owner, tool())
    run.step(peer, wait=Wait((owner,)))
    assert "cycle" in run.step(child, wait=Wait((peer,))).problem.message


def test_only_an_agent_owns_a_conversation():
    run = Run(TaskSpec("mission", "audit", "code"))
    run.spawn(ROOT, tool(placement="background"))
    assert len({node["conversationId"] for node in run.graph["tasks"].values()}) == 1


def test_a_task_that_keeps_killing_its_worker_is_given_up():
    run = Run(agent())
    while run.offered:
        run.claim(ROOT)
        run.release(ROOT, "silent")
    assert (run.status(ROOT), run.records[ROOT].attempts) == ("max_attempts", limits.SILENT_ATTEMPTS)


def test_a_blocked_task_shows_why_until_other_code_takes_it():
    run = Run(agent())
    run.claim(ROOT)
    run.release(ROOT, "blocked", "Its code has changed.")
    assert run.effects[ROOT].blocked and run.records[ROOT].blocked == "Its code has changed."
    assert run.claim(ROOT).status == "ok" and run.records[ROOT].blocked is None


def test_a_task_that_blocks_during_an_abort_is_orphaned():
    run = Run(agent(abort_handler=True))
    (call,) = run.spawn(ROOT, tool())
    run.claim(call)
    run.abort()
    run.release(ROOT, "blocked")
    run.release(call)
    assert run.offered == [ROOT] and not run.effects[ROOT].blocked and run.records[ROOT].blocked is None
    assert run.claim(ROOT).grant.aborting
    run.release(ROOT, "blocked")
    assert run.status(ROOT) == "orphaned"


def test_only_an_abort_handler_that_is_on_offer_can_be_orphaned():
    run = Run(agent(abort_handler=True))
    assert run.send(Orphan(ID, ROOT)).status == "stale"
    run.claim(ROOT)
    run.abort()
    assert run.send(Orphan(ID, ROOT)).status == "stale"
    run.release(ROOT)
    assert run.send(Orphan(ID, ROOT)).status == "ok"
    assert run.ending.outcome.status == "orphaned"
