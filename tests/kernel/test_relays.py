"""A step that claims the child that it waits for, or the parent that waits for it."""

import pytest

from kernel.harness import DONE, ID, ROOT, Run, agent, tool
from retinue_proto import events as ev
from retinue_proto.commands import Pause, Relay, Release, Step
from retinue_proto.tasks import Budget, Wait

DOWN, UP = Relay("down", "worker"), Relay("up", "worker")
CALL = 2


def call(run, spec=None):
    return run.step(ROOT, spawns=(spec or tool(),), wait=Wait(on_spawned=(0,)), relay=DOWN)


def test_a_call_and_its_return_take_one_commit_each_and_no_offer():
    run = Run(agent())
    verdict = call(run)
    assert (verdict.relayed, verdict.grant.spec.name) == (CALL, "send")
    assert (run.status(ROOT), run.status(CALL), run.offered) == ("waiting", "running", [])
    commits = len(run.commits)
    assert run.step(CALL, outcome=DONE, relay=UP).relayed == ROOT
    assert (run.status(ROOT), run.status(CALL), run.offered) == ("running", "completed", [])
    assert len(run.commits) == commits + 1


def test_a_repeat_hears_of_the_relay_and_changes_nothing():
    run = Run(agent())
    for send in (lambda: call(run), lambda: run.step(CALL, outcome=DONE, relay=UP)):
        first, commits = send(), len(run.commits)
        again = run.send(run.last_command)
        assert (again.relayed, again.grant, len(run.commits)) == (first.relayed, first.grant, commits)


def test_a_repeat_that_comes_after_an_abort_tells_the_call_not_to_begin():
    run = Run(agent())
    call(run)
    step = run.last_command
    run.abort()
    assert run.send(step).paused


def test_a_call_that_needs_approval_is_not_relayed():
    run = Run(agent())
    assert not call(run, tool(gated=True)).relayed
    assert run.request.kind == "approval"


def test_a_relayed_call_counts_against_its_budget():
    run = Run(agent(), Budget(max_tool_calls=1))
    call(run)
    run.step(CALL, outcome=DONE, relay=UP)
    assert not call(run).relayed
    assert (run.status(CALL + 1), run.offered) == ("budget", [ROOT])


@pytest.mark.parametrize("hindrance", [lambda run: run.send(Pause(ID, True)), Run.abort])
def test_a_parent_that_must_not_go_on_is_not_relayed(hindrance):
    run = Run(agent(abort_handler=True))
    call(run)
    hindrance(run)
    assert not run.step(CALL, outcome=DONE, relay=UP).relayed
    assert run.status(CALL) == "completed" and not run.effects[ROOT].holder


def test_a_parent_that_went_ahead_in_vain_cannot_touch_the_attempt_that_got_its_number():
    run = Run(agent())
    call(run)
    run.release(CALL, "silent")
    run.finish(CALL)
    run.claim(ROOT)
    steps = len(run.events(ev.StepRecorded))
    assert not run.send(Step(ID, CALL, 1, 0, outcome=DONE, relay=UP)).relayed
    assert run.send(Step(ID, ROOT, 2, 1, outcome=DONE, claim=UP.claim)).status == "stale"
    assert run.send(Release(ID, ROOT, 2, "yielded", claim=UP.claim)).status == "stale"
    assert (run.status(ROOT), len(run.events(ev.StepRecorded))) == ("running", steps)
