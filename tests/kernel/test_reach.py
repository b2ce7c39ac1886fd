"""How far a job may go: down the tree, across to colleagues, and into its input tokens."""

from kernel.harness import ROOT, Run, agent
from retinue_proto.base import Usage
from retinue_proto.tasks import Budget, Reservation, TaskSpec


def test_a_jobs_own_depth_holds_when_its_parent_has_more_left():
    run = Run(agent(allow=["shallow"], max_depth=5))
    (shallow,) = run.spawn(ROOT, agent("shallow", ["deep"], max_depth=1))
    (deep,) = run.spawn(shallow, agent("deep", ["deep"], max_depth=5))
    assert (run.status(deep), run.status(*run.spawn(deep, agent("deep")))) == ("pending", "max_depth")


def test_a_childs_larger_limit_does_not_widen_its_leads():
    run = Run(agent(allow=["writer"], budget=Budget(max_output_tokens=50)))
    (writer,) = run.spawn(ROOT, agent("writer", budget=Budget(max_output_tokens=5000)))
    assert run.step(writer, reserve=Reservation(10, 400)).output_tokens == 50


def test_a_request_that_could_pass_the_input_limit_is_not_sent():
    run = Run(agent(budget=Budget(max_input_tokens=200)))
    for _ in range(2):
        assert run.step(ROOT, reserve=Reservation(100, 10)).status == "ok"
        run.step(ROOT, spent=Usage(input_tokens=100, total_tokens=100))
    run.step(ROOT, reserve=Reservation(1, 10))
    assert (run.status(ROOT), run.ending.usage.requests) == ("budget", 2)
    assert "max_input_tokens (200)" in run.message(ROOT)


def test_a_grandparent_an_uncle_a_cousin_and_an_ended_sibling_are_no_colleagues():
    run = Run(agent(allow=["parent-job", "uncle"], max_depth=2))
    parent, uncle = run.spawn(ROOT, agent("parent-job", ["asker", "ended"]), agent("uncle", ["cousin"]))
    run.spawn(uncle, agent("cousin"))
    asker, ended = run.spawn(parent, agent("asker"), agent("ended"))
    run.finish(ended)
    names = "parent-job", "lead", "uncle", "cousin", "ended"
    asked = run.spawn(asker, *(TaskSpec("colleague", name, "code", max_questions=10) for name in names))
    assert [run.status(task) for task in asked] == ["pending", *["no_colleague"] * 4]
