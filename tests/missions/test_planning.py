import pytest

from missions.configs import CATALOG, anchor, config, delegate, human, order, think, tool
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.flow import Flow
from retinue_core.missions.plan_prompts import open_steps, plan_prompt, revision_prompt
from retinue_core.missions.planning import with_plan, with_revision
from retinue_core.schemas.validation import schema_problems

SHARED = {
    "policyConfig": {"guardrails": ["pii"]},
    "returnsSchema": {"type": "object"},
    "anchors": [anchor("last"), anchor("gate", phase="gather", after="find"), anchor("log", after="gate")],
}
CAPS = {"maxSteps": 3, "maxIterationsPerNode": 2, "parallelTools": True}
UNWRITTEN = compile_mission(config(planner={"plan": None, "style": "llm"} | CAPS, **SHARED), CATALOG)


def test_a_written_plan_compiles_as_if_it_had_been_given():
    steps = [think(description="Sum up {{steps.find}}"), tool(), tool("more", needs=[])]
    written = with_plan(UNWRITTEN, {"steps": steps}, CATALOG)
    assert (UNWRITTEN.awaits_plan, written.awaits_plan) == (True, False)
    assert order(written) == ["find", "gate", "log", "more", "think", "last"]
    assert written.nodes == compile_mission(config(*steps, planner=CAPS, **SHARED), CATALOG).nodes


def test_the_schema_for_a_plan_admits_every_action_and_only_known_names():
    prompt = plan_prompt(UNWRITTEN, {"topic": "tides"}, CATALOG)
    assert "Survey tides" in prompt.parts[-2]
    assert "include them: find." in prompt.parts[-1]
    for step in (
        think(tools=["search"]),
        tool(),
        delegate(),
        human(),
        human(action="validation", guardrailIds=["tone"]),
    ):
        answer = {"steps": [step | {"description": "Do it"}]}
        assert schema_problems(prompt.output_schema, answer) == []
        assert step["id"] in order(with_plan(UNWRITTEN, answer, CATALOG))
    assert schema_problems(prompt.output_schema, {"steps": [tool(toolName="rm", description="Do it")]})


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("A plan", "A plan is an object"),
        ({"steps": []}, "Write from 1 to 3"),
        ({"steps": [tool(str(n)) for n in range(4)]}, "Write from 1 to 3"),
        ({"steps": [tool(toolName="rm")]}, "There is no tool 'rm'"),
        ({"steps": [tool("gate")]}, "Another step has the id 'gate'"),
        ({"steps": [think(description="{{secret}}")]}, "The inputSchema has no 'secret'"),
        ({"steps": [tool(guardrailPolicy={})]}, "Only the mission's author sets this"),
        ({"steps": [tool(effect_class="pure")]}, "Only the mission's author sets this"),
        ({"steps": [tool(phase="deliver")]}, "No order puts 'gate'"),
    ],
)
def test_a_wrong_plan_is_refused_with_what_to_correct(answer, expected):
    with pytest.raises(InvalidDefinitions, match=expected):
        with_plan(UNWRITTEN, answer, CATALOG)


REACT = compile_mission(
    config(
        think("a", "gather"),
        think("b"),
        tool("c", "process"),
        think("d", "deliver", description="Use {{steps.b}}"),
        planner={"strategy": "react", "maxSteps": 5},
        anchors=[anchor("gate", phase="validate")],
        policyConfig={"guardrails": ["pii"]},
    )
)
OPENING = open_steps(REACT, {"a"})
KEEP = {"keep": "b"}


def test_a_revision_replaces_the_steps_up_to_the_next_anchor():
    answer = {"steps": [KEEP, think("new", "gather", description="Look again", tools=[])]}
    prompt = revision_prompt(Flow(REACT), REACT.nodes[0], OPENING, {}, {"a": "Found nothing"}, CATALOG)
    assert any("Found nothing" in part for part in prompt.parts)
    assert schema_problems(prompt.output_schema, answer) == schema_problems(prompt.output_schema, {"steps": None}) == []
    revised = with_revision(REACT, OPENING, answer, CATALOG)
    assert order(revised) == ["a", "new", "b", "gate", "d"]
    assert [node.waits_for for node in revised.nodes] == [(), ("a",), ("new",), ("b",), ("gate",)]
    assert revised.nodes[1].policies.guardrails.output == ("pii",)
    assert with_revision(REACT, OPENING, {"steps": None}, CATALOG) == REACT
    assert with_revision(REACT, OPENING, {"steps": [KEEP, {"keep": "c"}]}, CATALOG) == REACT


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([KEEP, think("x"), think("y"), think("z")], "Write from 0 to 3"),
        ([KEEP, think("x", "deliver")], "lies beyond an anchor"),
        ([KEEP, {"keep": "d"}], "'d' is not an open step"),
        ([KEEP, think("a")], "Another step has the id 'a'"),
        ([KEEP, think("gate")], "Another step has the id 'gate'"),
        ([], "d.instructions: There is no step 'b'"),
    ],
)
def test_a_revision_stays_within_its_bounds(steps, expected):
    with pytest.raises(InvalidDefinitions, match=expected):
        with_revision(REACT, OPENING, {"steps": steps}, CATALOG)


def test_only_steps_behind_all_that_has_started_are_open():
    assert open_steps(REACT, {"a", "b"}).start == 2
    assert open_steps(REACT, {"a", "c"}) is None
    at_the_end = open_steps(REACT, order(REACT))
    full = with_revision(REACT, at_the_end, {"steps": [think("e", "deliver")]}, CATALOG)
    assert open_steps(full, order(full)) is None
