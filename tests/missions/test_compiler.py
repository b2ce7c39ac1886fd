import copy

import pytest

from retinue_core.definitions.mission_file import load_mission_file
from retinue_core.definitions.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission, describe_mission
from retinue_proto.catalog import Agent, Catalog, Tool

PARAMETERS = {"properties": {"query": {}}, "required": ["query"], "additionalProperties": False}
CATALOG = Catalog(
    agents={"writer": Agent("writer", "python")}, tools={"search": Tool("search", PARAMETERS)}, people=("editor",)
)
SCHEMA = {
    "properties": {"topic": {"type": "string"}, "who": {"$ref": "#/$defs/who"}, "free": {"type": "object"}},
    "$defs": {"who": {"properties": {"name": {}}}},
}


def tool(id="find", phase="gather", **fields):
    return {"id": id, "action": "tool_call", "phase": phase, "toolName": "search", "args": {"query": "q"}} | fields


def human(**fields):
    return {"id": "check", "action": "human_input", "phase": "validate"} | fields


def delegate(**fields):
    return {"id": "write", "action": "delegate", "phase": "process", "agent": "writer"} | fields


def config(*steps, planner=None, **fields):
    planner = {"strategy": "linear", "maxSteps": 10, "plan": {"steps": list(steps or [tool()])}} | (planner or {})
    mission = {"name": "A survey", "inputSchema": SCHEMA, "goalTemplate": "Survey {{topic}}", "anchors": []}
    return mission | {"plannerConfig": planner} | fields


def mistakes(given):
    with pytest.raises(InvalidDefinitions) as caught:
        compile_mission(given, CATALOG)
    return [str(mistake).removeprefix("plannerConfig.plan.") for mistake in caught.value.mistakes]


def test_a_plan_is_described_as_graph_nodes():
    given = config(
        human(to="editor", deadline="90m", escalation=[{"at": "1h", "to": "owner"}]),
        delegate(task="Use {{steps.find.0}}", stopConditions="Done", evidence=[{"sourceId": "s", "revision": "r"}]),
        tool(args={"query": "{{who.name}} {{free.anything}}"}),
        returnsSchema={"type": "string"},
    )
    untouched = copy.deepcopy(given)
    described = describe_mission(compile_mission(given, CATALOG))
    assert given == untouched
    nodes = described.pop("nodes")
    assert described == {
        "name": "A survey",
        "order": ["find", "write", "check"],
        "inputSchema": SCHEMA,
        "returnsSchema": {"type": "string"},
        "warnings": [],
    }
    assert [node["type"] for node in nodes.values()] == ["tool", "agent", "human"]
    assert [node["executorConfig"] for node in nodes.values()] == [
        {"toolName": "search", "args": {"query": "{{who.name}} {{free.anything}}"}},
        {
            "agent": "writer",
            "task": "Use {{steps.find.0}}",
            "evidence": [{"source_id": "s", "revision": "r"}],
            "stopConditions": ["Done"],
        },
        {
            "prompt": "Survey {{topic}}",
            "to": ["editor"],
            "deadline": "1h30m",
            "escalation": [{"at": "1h", "to": ["owner"]}],
        },
    ]


def test_steps_run_by_phase_and_then_as_listed():
    steps = [tool("d", "deliver"), tool("p2", "process"), tool("g"), tool("v", "validate"), tool("p1", "process")]
    assert [node.id for node in compile_mission(config(*steps)).nodes] == ["g", "p2", "p1", "v", "d"]


def test_snake_case_compiles_the_same():
    step = {"id": "find", "action": "tool_call", "phase": "gather", "tool_name": "search", "args": {"query": "q"}}
    planner = {"max_steps": 10, "plan": {"steps": [step]}}
    snake = {"name": "A survey", "input_schema": SCHEMA, "goal_template": "Survey {{topic}}", "planner_config": planner}
    assert compile_mission(snake) == compile_mission(config())


@pytest.mark.parametrize(
    ("own", "description", "text"), [("Own", "Said", "Own"), (None, "Said", "Said"), (None, None, "Survey {{topic}}")]
)
def test_a_text_falls_back_to_the_description_and_then_the_goal(own, description, text):
    given = config(delegate(task=own, description=description), human(prompt=own, description=description))
    agent, person = compile_mission(given).nodes
    assert agent.executor.brief["task"] == person.executor.prompt == text


def test_a_list_of_a_brief_may_be_a_placeholder():
    step = delegate(constraints="{{steps.find}}", evidence=["{{steps.find.0}}"])
    brief = compile_mission(config(tool(), step)).nodes[1].executor.brief
    assert (brief["constraints"], brief["evidence"]) == ("{{steps.find}}", ["{{steps.find.0}}"])


def test_names_are_looked_up_only_with_a_catalog():
    given = config(tool(toolName="serch"), delegate(agent="writr"), human(to="editr"))
    assert len(compile_mission(given).nodes) == 3
    assert [mistake.partition("Did you mean ")[2] for mistake in mistakes(given)] == [
        "'search'?",
        "'writer'?",
        "'editor'?",
    ]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("text", "A mission is a mapping"),
        (config(goal_template="Twice"), "goal_template: This field is already set under its other spelling"),
        (config(goalTemplate="{{topc}}"), "goalTemplate: The inputSchema has no 'topc'. Did you mean 'topic'?"),
        (config(goalTemplate="{{who.nam}}"), "goalTemplate: The inputSchema has no 'who.nam'. Did you mean 'name'?"),
        (config(goalTemplate="{{steps.find}}"), "goalTemplate: The step 'find' has not run by then"),
        (config(returnsSchema={"type": "text"}), "returnsSchema: This is not a valid JSON Schema"),
        (config(tool(), tool("b"), planner={"maxSteps": 1}), "plannerConfig.maxSteps: The plan has 2 steps"),
        (config(planner={"maxSteps": 0}), "plannerConfig.maxSteps: Write a number of at least 1"),
        (config(planner={"maxStep": 1}), "plannerConfig.maxStep: Unknown key. Did you mean 'maxSteps'?"),
        (config(planner={"plan": {"steps": []}}), "steps: This is empty"),
        (config(*[tool()] * 2001), "steps: This has too many entries"),
        (config(tool(), tool(phase="deliver")), "steps[1].id: Another step has the id 'find'"),
        (config(tool("a.b")), "steps[0].id: An id must fit in a placeholder"),
        (config(tool(phase="refine")), "steps[0].phase: This is not one of the choices"),
        (config(tool(phase=None)), "steps[0].phase: This field is required"),
        (config(tool(toolName=None)), "steps[0].toolName: This field is required"),
        (config(tool(action="toolcall")), "steps[0].action: There is no such action. Did you mean 'tool_call'?"),
        (config(tool(args={"qery": 1})), "steps[0].args.qery: The tool 'search' has no such parameter"),
        (config(tool(args={})), "steps[0].args: The tool 'search' needs the argument 'query'"),
        (config(tool(args={"query": ["{{steps.find}}"]})), "steps[0].args.query[0]: The step 'find' has not run"),
        (config(delegate(), tool(args={"query": "{{steps.write}}"})), "steps[1].args.query: The step 'write' has not"),
        (config(tool(), delegate(task="{{steps.fnd}}")), "steps[1].task: There is no step 'fnd'. Did you mean 'find'?"),
        (config(delegate(constraints=["c"] * 65)), "steps[0].constraints: This has too many entries. Keep it to 64."),
        (config(human(deadline="1s")), "steps[0].deadline: Write a duration from 1m to 720h"),
        (config(tool(args={"query": list(range(60_000))})), "It holds too many values"),
    ],
)
def test_a_mistake_names_the_field_and_the_fix(given, expected):
    [mistake] = mistakes(given)
    assert mistake.startswith(expected)


@pytest.mark.parametrize(
    "given",
    [
        config(planner={"plan": None, "style": "qa"}),
        config(planner={"strategy": "react"}),
        config(planner={"parallelTools": True}),
        config(planner={"maxIterationsPerNode": 2}),
        config(anchors=[{"id": "a"}]),
        config(policyConfig={"guardrails": ["pii"]}),
        config(tool(action="reasoning")),
        config(tool(action="validation")),
        config(tool(needs=[])),
        config(delegate(bestOf={"n": 2})),
    ],
)
def test_what_would_have_no_effect_is_refused(given):
    [mistake] = mistakes(given)
    assert "not supported" in mistake


def test_what_a_given_plan_overrides_is_a_warning():
    late = human(deadline="1h", escalation=[{"at": "2h", "to": "owner"}])
    warnings = compile_mission(config(tool(maxIterations=7), late, planner={"style": "epic"})).warnings
    assert [warning.split(": ")[0].rpartition(".")[2] for warning in warnings] == ["maxIterations", "at", "style"]


def test_checking_stops_after_a_hundred_mistakes():
    assert len(mistakes(config(*(tool(f"s{n}", args={"query": f"{{{{steps.x{n}}}}}"}) for n in range(500))))) == 100


def test_a_file_gives_lines_and_its_stem_is_the_default_name(tmp_path):
    path = tmp_path / "survey.yaml"
    text = (
        "goal_template: Go\nplanner_config:\n  plan:\n    steps:\n    - id: 1\n      action: human_input\n      phase: "
    )
    path.write_text(text + "gather")
    mission = load_mission_file(path)
    assert (mission.name, mission.nodes[0].id) == ("survey", "1")
    path.write_text(text + "gathr")
    with pytest.raises(InvalidDefinitions) as caught:
        load_mission_file(path)
    assert caught.value.message == (
        f"{path}:7: planner_config.plan.steps[0].phase: This is not one of the choices. Did you mean 'gather'?"
    )
