import copy

import pytest
from msgspec.structs import replace

from missions.configs import CATALOG, SCHEMA, anchor, config, delegate, human, mistakes, think, tool
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.describe import describe_mission
from retinue_core.project.mission_file import load_mission_file
from retinue_proto.catalog import Access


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
        "goalTemplate": "Survey {{topic}}",
        "planner": {"strategy": "linear", "style": None, "maxSteps": 10},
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
        (config(think(needs="nothing")), "steps[0].needs[0]: There is no step 'nothing'"),
        (config(think(needs=["find"]), tool(phase="deliver")), "steps[0].needs[0]: The step 'find' has not run"),
        (config(tool(), think(needs=[], description="{{steps.find}}")), "steps[1].description: This step does not"),
        (config(think(model="bgi")), "steps[0].model: There is no model 'bgi'"),
        (config(think(tools=["serch"])), "steps[0].tools[0]: There is no tool 'serch'. Did you mean 'search'?"),
        (config(delegate(bestOf={"n": 2, "grader": "none"})), "steps[0].bestOf.grader: There is no grader 'none'"),
        (config(planner={"plan": None, "style": "creatve"}), "plannerConfig.style: There is no such style. Did you"),
        (config(policyConfig={"guardrails": ["pii", "tome"]}), "policyConfig.guardrails[1]: There is no guardrail"),
        (config(policyConfig={"guardrails": "length:x"}), "policyConfig.guardrails[0]: Write the most characters"),
        (config(policyConfig={"memory": {"consistency": "lve"}}), "policyConfig.memory.consistency: This is not one"),
        (config(policyConfig={"personality": {"traits": {"a": 2}}}), "policyConfig.personality.traits.a: Write a"),
        (config(anchors=[anchor("x", "loop")]), "anchors[0].node.type: This is not one of the choices"),
        (config(anchors=[anchor("x", "human", {"type": "tool"})]), "anchors[0].node.executorConfig.type: The node's"),
        (config(anchors=[anchor("x", "human", {"prompt": "{{a}}"})]), "anchors[0].node.executorConfig.prompt: The in"),
        (config(anchors=[anchor("x", options={"timeout": "soon"})]), "anchors[0].node.timeout: 'soon' is not a dur"),
        (config(anchors=[anchor("x") | {"phase": "gather"}]), "anchors[0].phase: This is a constraint"),
        (config(anchors=[anchor("find")]), "anchors[0].id: Another step has the id 'find'"),
        (config(anchors=[anchor("x", after="x")]), "anchors[0].constraints: No order puts 'x' after 'x'"),
        (config(anchors=[anchor("x", "subgraph", {"graphId": "chld"})]), "anchors[0].node.executorConfig.graphId: Th"),
        (config(anchors=[anchor("x")] * 501), "anchors: This has too many entries"),
        (config(tool(args={"query": list(range(60_000))})), "It holds too many values"),
    ],
)
def test_a_mistake_names_the_field_and_the_fix(given, expected):
    [mistake] = mistakes(given)
    assert mistake.startswith(expected)


def test_what_a_given_plan_overrides_is_a_warning():
    late = human(deadline="1h", escalation=[{"at": "2h", "to": "owner"}])
    warnings = compile_mission(config(tool(maxIterations=7), late, planner={"style": "epic"})).warnings
    assert [warning.split(": ")[0].rpartition(".")[2] for warning in warnings] == ["style", "maxIterations", "at"]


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


@pytest.mark.parametrize("planner", [{"plan": None}, {"plan": None, "style": "llm"}, {}])
def test_a_mission_that_reasons_needs_a_model(planner):
    [mistake] = mistakes(config(think(), planner=planner), replace(CATALOG, models={}))
    assert "No model is configured" in mistake
    assert "Add this line to retinue.yaml" in mistake


def test_a_mission_that_names_its_models_needs_no_default():
    catalog = replace(CATALOG, models={"big": CATALOG.models["big"]})
    assert compile_mission(config(think(model="big")), catalog).nodes[0].executor.model == "big"


@pytest.mark.parametrize(
    ("most", "kept"),
    [
        (3, ["brainstorm", "develop-concept", "produce-artifact"]),
        (2, ["brainstorm", "produce-artifact"]),
        (1, ["produce-artifact"]),
    ],
)
def test_a_template_sheds_its_polish_then_its_middle_then_its_first_step(most, kept):
    given = config(planner={"plan": None, "style": "creative", "maxSteps": most}, returnsSchema={"type": "array"})
    mission = compile_mission(given)
    assert [node.id for node in mission.nodes] == kept
    assert [node.executor.output_schema for node in mission.nodes] == [None] * (most - 1) + [{"type": "array"}]
    [warning] = mission.warnings
    assert "goes without 'polish'" in warning


def test_an_iteration_cap_never_raises_the_default():
    [node] = compile_mission(config(think(), planner={"maxIterationsPerNode": 99})).nodes
    assert node.executor.most_turns == compile_mission(config(think())).nodes[0].executor.most_turns


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (config(planner={"strategy": "reakt"}), "runs as `linear`. Did you mean 'react'?"),
        (config(human(), planner={"strategy": "react"}), "a model may remove this step"),
        (config(human(action="validation")), "This checks nothing"),
        (config(tool(effectClass="read")), "has the effect `once`"),
        (config(think(model="default", llm="big")), "names another model"),
        (config(tool(llm="big")), "This node calls no model"),
        (config(human(retryPolicy={"maxAttempts": 2})), "A decision is final"),
        (config(delegate(bestOf={"n": 2, "grader": "score"})), "what the losers do is not undone"),
        (config(anchors=[anchor("x", after="fnd")]), "Did you mean 'find'?"),
        (config(anchors=[anchor("x", before=["find"])]), "This is not text"),
    ],
)
def test_what_is_doubtful_is_a_warning(given, expected):
    [warning] = compile_mission(given, CATALOG).warnings
    assert expected in warning


def test_needs_wait_for_just_those_steps_and_the_anchors_before():
    steps = [tool("a"), tool("b", needs=[]), tool("c", "process", needs="a"), tool("d", "process", needs=[])]
    given = config(*steps, tool("e", "process", needs="c"), tool("f", "deliver"), anchors=[anchor("x", phase="gather")])
    assert {node.id: node.waits_for for node in compile_mission(given).nodes} == {
        "a": (),
        "b": (),
        "x": ("a", "b"),
        "c": ("a", "x"),
        "d": ("x",),
        "e": ("c",),
        "f": ("d", "e"),
    }


def test_dependencies_grow_with_the_plan_and_not_its_square():
    steps = [tool(f"s{n}", needs=[] if n % 10 else None) for n in range(500)]
    anchors = [anchor(f"x{n}", after=f"s{n}") for n in range(0, 500, 7)]
    nodes = compile_mission(config(*steps, planner={"maxSteps": 500}, anchors=anchors)).nodes
    assert sum(len(node.waits_for) for node in nodes) <= 2 * len(nodes)


@pytest.mark.parametrize(
    ("backoff", "pauses"), [("fixed", [2, 2, 2]), ("linear", [2, 4, 6]), ("exponential", [2, 4, 8])]
)
def test_a_retry_policy_gives_each_pause(backoff, pauses):
    [node] = compile_mission(config(tool(retryPolicy={"maxAttempts": 4, "backoff": backoff, "backoffMs": 2000}))).nodes
    assert [node.retry.pause_after(failures) for failures in (1, 2, 3)] == pauses


def test_an_empty_policy_of_its_own_exempts_a_node():
    policies = {"guardrails": {"output": ["pii"], "onViolation": "block"}, "memory": {"write": {"scope": "session"}}}
    own, check = compile_mission(
        config(tool(guardrailPolicy={}), human(action="validation"), policyConfig=policies)
    ).nodes
    assert (own.policies.guardrails.output, own.policies.memory.read_scope) == ((), "session")
    assert (check.executor.guardrails, check.executor.on_violation) == (("pii",), "block")


def test_a_mission_that_comes_with_its_request_cannot_run_itself():
    [mistake] = mistakes(config(name="child", anchors=[anchor("x", "subgraph", {"graphId": "child"})]))
    assert "'child' -> 'child'" in mistake


def test_a_mission_that_comes_with_its_request_cannot_ask_a_caller_for_approval():
    catalog = replace(CATALOG, people=(*CATALOG.people, "shop"), access={"shop": Access("caller")})
    [mistake] = mistakes(config(tool(), human(to="shop")), catalog)
    assert "decides no approval" in mistake
