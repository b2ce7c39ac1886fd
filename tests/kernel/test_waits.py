"""A wait until the first of several tasks has ended."""

from kernel.harness import ROOT, Run, agent, tool
from retinue_proto.base import failure
from retinue_proto.tasks import Wait


def waiting_on_three(policy="allSettled"):
    run = Run(agent())
    run.step(ROOT, spawns=(tool(),) * 3, wait=Wait(on_spawned=(0, 1, 2), policy=policy, until_first=True))
    return run


def shown_wait(run):
    return run.graph["tasks"][str(ROOT)]["state"]["on"]


def test_the_commit_that_ends_the_first_narrows_the_wait_to_it():
    run = waiting_on_three()
    assert (shown_wait(run), ROOT in run.offered) == ([2, 3, 4], False)
    run.finish(3)
    assert {op["path"] for op in run.frames[-1]["ops"]} == {"/tasks/1", "/tasks/3"}
    assert (shown_wait(run), run.offered) == ([3], [ROOT, 2, 4])
    run.finish(2)
    grant = run.claim(ROOT).grant
    assert (grant.awaited, list(grant.outcomes)) == ((3,), [3])


def test_a_wait_on_tasks_that_have_ended_is_narrowed_to_all_of_them_at_once():
    run = waiting_on_three()
    run.finish(2)
    run.finish(4)
    run.step(ROOT, wait=Wait((2, 3, 4), until_first=True))
    assert (shown_wait(run), ROOT in run.offered) == ([2, 4], True)


def test_fail_fast_still_aborts_the_rest():
    run = waiting_on_three("failFast")
    run.finish(3, failure("broken", "It broke."))
    assert (run.status(2), run.status(4), shown_wait(run)) == ("aborted", "aborted", [3])
