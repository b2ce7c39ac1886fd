import pytest

from retinue_proto.catalog import Agent, AskUser, BestOf, Colleagues
from retinue_proto.tasks import ApprovalPolicy, Budget, Delegation, Escalation

NESTED = """
    name: lead
    description: Leads
    version: v2
    prompt: Lead.
    model: big
    tools: [board_read]
    output_schema: {properties: {a.b: {type: string}}}
    limits: {max_requests: 5, max_cost_usd: 0.5, timeout: 90s, on_exceed: ask, delegation_max_bytes: 1000}
    delegation:
      allow: [helper]
      max_depth: 2
      max_children: 7
      best_of: {n: 3, models: [default, big], judge: big, rubric: Shortest wins}
    handoffs: [helper]
    approvals: {deadline: 2h, escalation: [{at: 10m, to: [owner]}]}
    ask_user: {timeout: 1h, on_timeout: fail}
    colleagues: {ask: [parent, helper], answer: false, max_questions: 100, timeout: 1h}
"""
DOTTED = """
    name: lead
    description: Leads
    version: v2
    prompt: Lead.
    model: big
    tools: board_read
    output_schema: {properties: {a.b: {type: string}}}
    limits.max_requests: 5
    limits: {max_cost_usd: 0.5, timeout: 90s, on_exceed: ask}
    delegation_max_bytes: 1000
    delegation: {max_depth: 2, best_of.n: 3}
    delegation.allow: helper
    delegation.max_children: 7
    delegation.best_of: {models: [default, big], judge: big}
    delegation.best_of.rubric: Shortest wins
    handoffs: helper
    approvals.deadline: 2h
    approvals.escalation: [{at: 10m, to: owner}]
    ask_user.timeout: 1h
    ask_user.on_timeout: fail
    colleagues.ask: [parent, helper]
    colleagues.answer: off
    colleagues.max_questions: 100
    colleagues.timeout: 1h
"""


@pytest.mark.parametrize("text", [NESTED, DOTTED], ids=["nested", "dotted"])
def test_every_field_reaches_the_catalog(load, text):
    project = load({"agents/x.yaml": text, "agents/helper.json": '{"prompt": "Help."}'})
    assert project.warnings == []
    assert project.catalog.agents["lead"] == Agent(
        name="lead",
        runtime="model",
        description="Leads",
        version="v2",
        prompt="Lead.",
        model="big",
        tools=("board_read", "ask_user", "ask_colleague"),
        default_tools=("board_post",),
        output_schema={"properties": {"a.b": {"type": "string"}}},
        limits=Budget(max_requests=5, max_cost_usd=0.5, timeout=90, on_exceed="ask"),
        delegation=Delegation(("helper",), 2, 7),
        delegation_max_bytes=1000,
        best_of=BestOf(3, ("default", "big"), "big", "Shortest wins"),
        handoffs=("helper",),
        approvals=ApprovalPolicy(deadline=7200, escalation=(Escalation(600, ("owner",)),)),
        ask_user=AskUser(3600, "fail"),
        colleagues=Colleagues(("parent", "helper"), False, 100, 3600),
    )


def test_defaults(load):
    agent = load({"agents/a.yaml": "prompt: Hi\ntools:\ndelegation:"}).catalog.agents["a"]
    assert (agent.runtime, agent.model, agent.tools) == ("model", None, ())
    assert agent.delegation == Delegation((), 1, None)
    assert agent.ask_user == AskUser(24 * 3600, "continue")
    assert agent.colleagues == Colleagues(None, True, 10, 300)
    assert agent.approvals == ApprovalPolicy((), None, None)


@pytest.mark.parametrize(
    ("text", "tools"),
    [
        ("ask_user: {}", ("ask_user",)),
        ("ask_user: true", ("ask_user",)),
        ("board: true", ("board_post", "board_read")),
        ("colleagues.timeout: 1m", ("ask_colleague",)),
        ("colleagues.answer: false", ()),
        ("colleagues.ask: []", ()),
    ],
)
def test_a_section_opts_into_its_built_in_tool(load, text, tools):
    assert load({"agents/a.yaml": text}).catalog.agents["a"].tools == tools


@pytest.mark.parametrize(
    ("text", "defaults", "may_ask", "board"),
    [
        ("prompt: Hi", ("ask_user", "ask_colleague", "board_post", "board_read"), True, True),
        ("ask_user: off", ("ask_colleague", "board_post", "board_read"), False, True),
        ("{board: false, colleagues.ask: []}", ("ask_user",), True, False),
        ("{ask_user: false, board: no, colleagues.max_questions: 0}", (), False, False),
    ],
)
def test_each_default_tool_has_a_switch(load, text, defaults, may_ask, board):
    agent = load({"agents/a.yaml": text}).catalog.agents["a"]
    assert (agent.tools, agent.default_tools, agent.ask_user.is_allowed, agent.board) == ((), defaults, may_ask, board)


@pytest.mark.parametrize("word", ["off", "false", "Off", '"off"'])
def test_escalation_can_be_switched_off_with_a_reason(load, word):
    project = load({"agents/a.yaml": f"approvals: {{escalation: {word}, escalation_reason: One person decides}}"})
    assert project.catalog.agents["a"].approvals.escalation == ()


def ladder(*minutes):
    return "approvals.escalation: [" + ", ".join(f"{{at: {at}m, to: owner}}" for at in minutes) + "]"


def best_of(fields):
    return f"delegation: {{allow: [b], best_of: {{{fields}}}}}"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("promt: Hi", "promt: Unknown key. Did you mean 'prompt'?"),
        ("delegation.alow: [b]", "delegation.alow: Unknown key. Did you mean 'allow'?"),
        ("delegation.allow: [helpr]", "delegation.allow[0]: There is no agent 'helpr'. Did you mean 'helper'?"),
        ("delegation.max_depth: 0", "delegation.max_depth: Write a number of at least 1."),
        ("delegation.max_depth: true", "delegation.max_depth: Write a number here"),
        ("delegation.max_children: 1.5", "delegation.max_children: Write a whole number"),
        ("name: a.b", "name: This name goes into a subject"),
        ("model: bigg", "model: There is no model 'bigg'. Did you mean 'big'?"),
        ("tools: [ask_user]\nask_user: false", "tools: This definition also switches ask_user off."),
        ("tools: [ask_usr]", "tools[0]: There is no tool 'ask_usr'. Did you mean 'ask_user'?"),
        ("tools: [delegate]", "tools: There is nobody to delegate to"),
        ("runtime: python", "runtime: An agent of this runtime is code"),
        ("output_schema: {type: text}", "output_schema: This is not a valid JSON Schema"),
        ("limits.timeout: 30", "limits.timeout: A duration needs a unit"),
        ("limits.max_cost_usd: .nan", "limits.max_cost_usd: Write a number here"),
        ("approvals.deadline: 59s", "approvals.deadline: Write a duration from 1m to 720h."),
        ("approvals.deadline: 721h", "approvals.deadline: Write a duration from 1m to 720h."),
        ("approvals.escalation: off", "approvals.escalation: Switching escalation off needs a reason"),
        ("approvals.escalation_reason: why", "approvals.escalation_reason: A reason goes with"),
        ("approvals.to: [owner]", "approvals.to: An agent sets only the deadline and the ladder"),
        (ladder(1, 2, 3, 4, 5, 6), "approvals.escalation: This has too many entries. Keep it to 5."),
        (ladder(5, 5), "approvals.escalation[1].at: Each `at` counts from the opening and must rise"),
        ("approvals.escalation: [{at: 1h, to: boss}]", "approvals.escalation[0].to[0]: There is no person or group"),
        ("ask_user.on_timeout: fails", "ask_user.on_timeout: This is not one of the choices. Did you mean 'fail'?"),
        ("colleagues.max_questions: 101", "colleagues.max_questions: Write at most 100."),
        ("colleagues.timeout: 61m", "colleagues.timeout: Write a duration from 1ms to 1h."),
        ("handoffs: [b]", "handoffs[0]: A hand-off is a delegation too. Add 'b' to `delegation.allow`."),
        (best_of("n: 1, judge: b, rubric: r"), "delegation.best_of.n: Write from 2 to 16."),
        (best_of("n: 17, judge: b, rubric: r"), "delegation.best_of.n: Write from 2 to 16."),
        (best_of("n: 2"), "delegation.best_of: Something must pick the best"),
        (best_of("n: 2, judge: b"), "delegation.best_of.rubric: A judge needs a rubric"),
        (best_of("n: 2, judge: x, rubric: r"), "delegation.best_of.judge: There is no agent or model 'x'"),
        (best_of("n: 2, grader: x"), "delegation.best_of.grader: There is no grader 'x'"),
    ],
)
def test_a_mistake_gives_file_line_field_and_fix(mistakes, line, expected):
    others = {"agents/b.yaml": "prompt: Hi", "agents/helper.yaml": "prompt: Hi"}
    [mistake] = mistakes({"agents/a.yaml": f"description: First line\n{line}", **others})
    assert mistake.startswith(f"agents/a.yaml:2: {expected}")


def test_a_field_set_both_nested_and_dotted_is_a_mistake(mistakes):
    [mistake] = mistakes({"agents/a.yaml": "delegation:\n  max_depth: 2\ndelegation.max_depth: 3"})
    assert mistake.startswith("agents/a.yaml:3: delegation.max_depth: This field is already set")


def test_two_agents_cannot_share_a_name(mistakes):
    assert mistakes({"agents/a.yaml": "prompt: Hi", "agents/b.yaml": "name: a"}) == [
        "agents/b.yaml:1: The agent 'a' is already defined, at agents/a.yaml:1. Rename one."
    ]


def test_having_no_model_is_one_mistake_whose_line_works(mistakes, load):
    agents = {"agents/a.yaml": "prompt: Hi", "agents/b.yaml": "prompt: Hi"}
    [mistake] = mistakes({"retinue.yaml": "", **agents})
    line = mistake.partition("Add this line to retinue.yaml: ")[2]
    assert "default" in load({"retinue.yaml": line, **agents}).catalog.models


def test_a_hand_off_stays_within_one_runtime(mistakes):
    files = {"app.py": "@app.agent\nasync def b(ctx, brief): ...", "agents/a.yaml": "delegation.allow: b\nhandoffs: b"}
    [mistake] = mistakes(files)
    assert mistake.startswith("agents/a.yaml:2: handoffs[0]: 'b' has the runtime 'python'")


def test_a_hand_off_to_another_output_schema_warns(load):
    files = {"agents/a.yaml": "delegation.allow: b\nhandoffs: b", "agents/b.yaml": "output_schema: {type: object}"}
    [warning] = load(files).warnings
    assert (warning.file, warning.line) == ("agents/a.yaml", 2)
    assert "another output_schema" in warning.message


@pytest.mark.parametrize(("effect", "warnings"), [("read", 0), ("idempotent", 1), ("once", 1)])
def test_a_best_of_warns_of_candidates_that_act(load, effect, warnings):
    app = f"@app.tool(effect={effect!r})\ndef act(): ...\n@app.grader\ndef score(brief, result): ..."
    project = load({"app.py": app, "agents/a.yaml": best_of("n: 2, grader: score"), "agents/b.yaml": "tools: [act]"})
    assert ["can call 'act'" in warning.message for warning in project.warnings] == [True] * warnings
