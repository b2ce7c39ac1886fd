"""A command costs what it changes. The measure is lines of the product that run, so no clock is involved."""

import sys

import pytest

from kernel.harness import ROOT, Run, agent, tool
from retinue_proto.tasks import Budget, Reservation, TaskSpec, Wait

ACTIONS = {
    "finish": lambda run, child, peer: run.finish(child),
    "abort": lambda run, child, peer: run.abort(child),
    "spawn": lambda run, child, peer: run.spawn(child, tool(gated=True), wait="failFast"),
    "wait on a large tree": lambda run, child, peer: run.step(peer, wait=Wait((run.records[child].parent,))),
    "ask a sibling": lambda run, child, peer: run.spawn(
        child, TaskSpec("colleague", "writer", "code", max_questions=1)
    ),
    "join a budget request and leave": lambda run, child, peer: (
        run.step(child, reserve=Reservation(1, 1)),
        run.abort(child),
    ),
}


def lines_run(action, size):
    run = Run(agent(allow=["editor"], max_depth=2, budget=Budget(max_requests=0, on_exceed="ask")))
    editor, peer = run.spawn(ROOT, agent("editor", ["writer"]), tool())
    *siblings, child = run.spawn(editor, *[agent("writer")] * size, wait="allSettled")
    run.spawn(peer, *[tool(placement="background")] * size)
    for sibling in siblings:
        run.step(sibling, reserve=Reservation(1, 1))
    lines = 0

    def count(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return count if frame.f_globals["__name__"].startswith("retinue_") else None

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        action(run, child, peer)
    finally:
        sys.settrace(previous)
    return lines


@pytest.mark.parametrize("name", ACTIONS)
def test_a_command_does_no_more_in_a_larger_graph(name):
    assert 0 < lines_run(ACTIONS[name], 100) == lines_run(ACTIONS[name], 300)
