"""Who may start whom, hand-offs and colleagues."""

import pytest

from kernel.harness import ROOT, Run, agent, tool
from retinue_proto.base import Problem
from retinue_proto.tasks import Delegation, Handoff, TaskSpec


def question(name, max_questions=10):
    return TaskSpec("colleague", name, "code", max_questions=max_questions)


def answerer(run, asker, name):
    (task,) = run.spawn(asker, question(name))
    return run.session.tasks[task].spec.colleague if task in run.session.tasks else run.status(task)


def hand_off(run, name, **delegation):
    return run.step(ROOT, handoff=Handoff(name, Delegation(**delegation)))


@pytest.mark.parametrize(
    ("lead", "code", "message"),
    [
        (agent(), "not_allowed", "lead may not delegate to critic. Its delegation.allow is empty"),
        (agent(allow=["writer", "editor"]), "not_allowed", "Choose from writer, editor, or do the work yourself"),
        (agent(allow=["critic"], max_depth=0), "max_depth", "The chain lead > critic would pass"),
        (agent(allow=["critic"], max_children=0), "max_children", "lead has used its 0 delegations"),
    ],
)
def test_a_refused_delegation_runs_nothing_and_says_what_to_do(lead, code, message):
    run = Run(lead)
    (child,) = run.spawn(ROOT, agent("critic"), wait="allSettled")
    assert run.records[child].refused and message in run.message(child)
    assert run.offered == [ROOT]
    assert run.claim(ROOT).grant.outcomes[child].error.code == code


def test_agents_that_delegate_to_each_other_stop_at_the_first_ones_depth():
    run, task = Run(agent("ping", ["pong"], max_depth=2)), ROOT
    for name in "pong", "ping", "pong":
        (task,) = run.spawn(task, agent(name, ["ping", "pong"], max_depth=9))
    assert run.status(task) == "max_depth"
    assert "ping > pong > ping > pong" in run.message(task)


def test_max_children_counts_children_that_ended_but_not_tools_or_refusals():
    run = Run(agent(allow=["critic"], max_children=2))
    first, _, _ = run.spawn(ROOT, agent("critic"), tool(), agent("stranger"))
    run.finish(first)
    assert [run.status(task) for task in run.spawn(ROOT, agent("critic"), agent("critic"))] == [
        "pending",
        "max_children",
    ]


def test_a_task_below_an_agent_is_held_to_the_agents_limits():
    run = Run(agent(allow=["critic"], max_children=1))
    (call,) = run.spawn(ROOT, tool())
    children = run.spawn(call, agent("stranger"), agent("critic"), agent("critic"))
    assert [run.status(task) for task in children] == ["not_allowed", "pending", "max_children"]


def test_a_best_of_counts_as_one_child_and_one_level():
    run = Run(agent(allow=["writer"], max_children=2))
    (best_of,) = run.spawn(ROOT, TaskSpec("best_of", "writer", "code"))
    candidates = run.spawn(best_of, *[agent("writer", ["writer"], max_depth=5)] * 3, agent("judge"))
    assert {run.status(task) for task in candidates} == {"pending"}
    assert run.status(*run.spawn(candidates[0], agent("writer"))) == "max_depth"
    assert [run.status(task) for task in run.spawn(ROOT, agent("writer"), agent("writer"))] == [
        "pending",
        "max_children",
    ]


def test_a_background_refusal_comes_in_the_verdict_and_in_its_repeat():
    run = Run(agent())
    verdict = run.step(ROOT, spawns=(agent("critic", placement="background"),))
    assert verdict.refusals[verdict.first_child].code == "not_allowed"
    assert run.send(run.last_command) == verdict


@pytest.mark.parametrize(
    ("spec", "code"),
    [
        (TaskSpec("tool", "send"), "invalid"),
        (TaskSpec("timer", "sleep", "code"), "invalid"),
        (TaskSpec("agent", "nobody", refusal=Problem("unknown_agent", "No such agent.")), "unknown_agent"),
    ],
)
def test_a_spawn_that_nobody_can_run_is_refused(spec, code):
    run = Run(agent())
    assert run.status(*run.spawn(ROOT, spec)) == code


def test_agents_that_hand_off_to_each_other_stop_and_the_chain_is_named():
    run = Run(agent("triage", ["billing"], max_depth=2))
    assert hand_off(run, "billing", allow=("triage",), max_depth=9).status == "ok"
    assert hand_off(run, "billing").problem.code == "not_allowed"
    assert hand_off(run, "triage", allow=("billing",), max_depth=9).status == "ok"
    problem = hand_off(run, "billing").problem
    assert problem.code == "max_depth" and "triage > billing > triage > billing" in problem.message


def test_a_hand_off_counts_as_a_child_and_cannot_widen_the_limit():
    run = Run(agent("triage", ["billing"], max_depth=3, max_children=2))
    hand_off(run, "billing", allow=("clerk",), max_children=50)
    assert [run.status(task) for task in run.spawn(ROOT, agent("clerk"), agent("clerk"))] == ["pending", "max_children"]


def test_a_question_reaches_a_running_parent_sibling_or_child():
    run = Run(agent(allow=["ann", "bob", "cy"]))
    ann, bob, cy = run.spawn(ROOT, agent("ann"), agent("bob"), agent("cy"))
    run.abort(cy)
    assert answerer(run, ROOT, "bob") == bob
    assert answerer(run, ROOT, "parent") == "no_colleague"
    assert answerer(run, bob, "ann") == ann
    expected = {"parent": ROOT, "lead": ROOT, "bob": bob} | dict.fromkeys(["ann", "cy", "zed"], "no_colleague")
    assert {name: answerer(run, ann, name) for name in expected} == expected


def test_a_job_that_was_handed_off_answers_to_its_new_name():
    run = Run(agent("triage", ["billing"], max_depth=2))
    hand_off(run, "billing", allow=("clerk",))
    (clerk,) = run.spawn(ROOT, agent("clerk"))
    assert answerer(run, clerk, "billing") == ROOT


def test_questions_are_limited_for_each_job():
    run = Run(agent(allow=["ann"]))
    (ann,) = run.spawn(ROOT, agent("ann"))
    asked = run.spawn(ann, *[question("parent", max_questions=2)] * 3)
    assert [run.status(task) for task in asked] == ["pending", "pending", "max_questions"]
