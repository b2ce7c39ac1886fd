import re
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missions.configs import anchor, config, mistakes, order, tool
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission
from retinue_proto.missions import PHASES


@st.composite
def plans(draw):
    steps = [
        tool(f"s{n}", phase) for n, phase in enumerate(draw(st.lists(st.sampled_from(PHASES), min_size=1, max_size=5)))
    ]
    ids = [f"x{n}" for n in range(draw(st.integers(1, 6)))]
    target = st.sampled_from([*ids, *(step["id"] for step in steps), "nowhere", 7])
    constraints = st.fixed_dictionaries(
        {"required": st.sampled_from([False, False, False, True])},
        optional={"phase": st.sampled_from(PHASES), "after": target, "before": target},
    )
    return steps, [anchor(id, **draw(constraints)) for id in ids]


def blamed(messages, text):
    return {int(re.match(r"anchors\[(\d+)", message)[1]) for message in messages if text in message}


@settings(max_examples=400)
@given(plans())
def test_any_anchors_give_an_order_that_meets_every_constraint_or_say_why_not(plan):
    steps, anchors = plan
    try:
        mission = compile_mission(config(*steps, anchors=anchors))
    except InvalidDefinitions as error:
        refused = blamed(map(str, error.mistakes), "No order puts")
        assert len(refused) == len(error.mistakes)
        assert all(anchors[index]["constraints"]["required"] for index in refused)
        return
    at = {id: position for position, id in enumerate(order(mission))}
    ranks = [PHASES.index(node.phase) for node in mission.nodes]
    assert ranks == sorted(ranks)
    assert len(at) == len(steps) + len(anchors)
    by_phase = sorted(steps, key=lambda step: PHASES.index(step["phase"]))
    assert [id for id in at if id[0] == "s"] == [step["id"] for step in by_phase]
    contradicted = blamed(mission.warnings, "No order puts")
    for index, declared in enumerate(anchors):
        wish, here = declared["constraints"], at[declared["id"]]
        sides = {side: at[wish[side]] for side in ("after", "before") if wish.get(side) in at}
        for side in {"after", "before"} & wish.keys() - sides.keys():
            assert index in blamed(mission.warnings, f"constraints.{side}:")
        if index in contradicted:
            assert not wish["required"]
            sides = {}
        assert sides.get("after", -1) < here < sides.get("before", len(at))
        phase = PHASES.index(wish.get("phase", "deliver"))
        assert ranks[here] <= phase
        if "after" not in sides and ("phase" in wish or not sides):
            assert ranks[here] == phase
        if not sides:
            assert all(at[step["id"]] < here for step in steps if PHASES.index(step["phase"]) <= phase)


@settings(max_examples=100)
@given(st.permutations(["a", "b", "w", "x", "y", "z"]), st.data())
def test_constraints_that_some_order_meets_are_never_called_a_contradiction(wanted, data):
    anchors = []
    for id in "wxyz":
        at = wanted.index(id)
        sides = {"after": wanted[:at], "before": wanted[at + 1 :]}
        anchors.append(anchor(id, **{side: data.draw(st.sampled_from(ids)) for side, ids in sides.items() if ids}))
    mission = compile_mission(config(*(tool(id) for id in wanted if id in "ab"), anchors=anchors))
    assert mission.warnings == ()


STEPS = [tool("g1"), tool("g2"), tool("d", "deliver")]


@pytest.mark.parametrize(
    ("anchors", "expected"),
    [
        ([anchor("x", before="d"), anchor("y", before="d")], "g1 g2 x y d"),
        ([anchor("x", phase="gather", before="d"), anchor("y", phase="process")], "g1 g2 x y d"),
        ([anchor("x", phase="gather"), anchor("y", after="g2")], "g1 g2 y x d"),
        ([anchor("x"), anchor("y", phase="deliver")], "g1 g2 d y x"),
        ([anchor("x", after="g1"), anchor("y", after="g1", before="x")], "g1 y x g2 d"),
        ([anchor("x", after="g1"), anchor("y", after="g1"), anchor("z", after="x")], "g1 x z y g2 d"),
        ([anchor("x", before="y"), anchor("y", phase="gather", after="x")], "g1 g2 x y d"),
        ([anchor("x", after="y", required=False), anchor("y", after="x")], "g1 g2 d x y"),
    ],
)
def test_where_anchors_land(anchors, expected):
    assert order(compile_mission(config(*STEPS, anchors=anchors))) == expected.split()


def test_a_required_anchor_is_judged_again_when_the_one_it_follows_falls_back():
    moved = anchor("x", phase="deliver", after="g2", before="g1", required=False)
    for anchors in permutations([moved, anchor("y", phase="gather", after="x")]):
        [mistake] = mistakes(config(*STEPS, anchors=list(anchors)))
        assert "No order puts 'y'" in mistake


def test_the_longest_chain_of_anchors_is_placed():
    anchors = [anchor(f"x{n}", after=f"x{n + 1}" if n < 499 else "g1") for n in range(500)]
    assert order(compile_mission(config(*STEPS, anchors=anchors)))[1:-2] == [f"x{n}" for n in reversed(range(500))]
