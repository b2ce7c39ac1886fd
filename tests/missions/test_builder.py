import json
import sys
import textwrap

import pydantic
import pytest

import retinue
from missions.configs import anchor, config, human
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.formats.values import to_json
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.describe import describe_mission
from retinue_core.project.loader import load_project
from retinue_proto.api import MissionRequest


class Topic(pydantic.BaseModel):
    topic: str


def test_a_built_mission_can_be_inspected_and_sent():
    builder = (
        retinue.mission("survey")
        .input(Topic)
        .goal("Explain {{topic}}")
        .returns({"type": "string"})
        .planner(max_steps=1)
        .planner({"parallelTools": True})
        .policy(guardrails=["pii"])
        .anchor("ok", {"type": "human"}, phase="validate")
    )
    compiled = builder.compile()
    builder.anchor("later", {"type": "human"})
    assert compiled.order == compiled["order"] == ["ok", "answer"]
    assert compiled.nodes["answer"]["executorConfig"]["parallelTools"] is True
    assert "research-quick" in compiled.warnings[0]
    sent = json.loads(to_json(MissionRequest(compiled)))["mission"]
    assert sent["inputSchema"] == Topic.model_json_schema()
    assert describe_mission(compile_mission(sent)) == compiled.graph


def test_a_mistake_names_the_line_of_its_call():
    builder = retinue.mission("survey").input(Topic)
    builder.goal("Explain {{topc}}")
    line = sys._getframe().f_lineno - 1
    with pytest.raises(retinue.RetinueError, match=rf"test_builder.py:{line}: goalTemplate: .* Did you mean 'topic'"):
        builder.compile()
    with pytest.raises(retinue.RetinueError, match="returnsSchema: This has no JSON Schema"):
        builder.returns(retinue.App)


@pytest.fixture
def load(tmp_path):
    def load(code, **missions):
        header = "import retinue\napp = retinue.App()\nASK = " + json.dumps({"steps": [human()]})
        (tmp_path / "app.py").write_text(header + "\n" + textwrap.dedent(code).lstrip("\n"))
        (tmp_path / "missions").mkdir()
        for name, content in missions.items():
            (tmp_path / f"missions/{name}.json").write_text(json.dumps(content))
        return load_project(tmp_path)

    return load


def test_an_app_deploys_its_missions_and_guardrails(load):
    catalog = load("""
        app.mission(retinue.mission("one").goal("Go").planner(plan=ASK).compile())
        app.mission(retinue.mission("The second").goal("Go").planner(plan=ASK), name="two")
        app.mission({"goalTemplate": "Go", "plannerConfig": {"plan": ASK}}, "three")
        @app.guardrail
        def tone(value): ...
        @app.guardrail("no-links")
        async def links(value): ...
    """).catalog
    assert {key: m.name for key, m in catalog.missions.items()} == {"one": "one", "two": "The second", "three": "three"}
    assert catalog.guardrails == ("tone", "no-links")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("app.mission(retinue.mission('A b').goal('Go'))", "app.py:4: A mission is addressed by a name"),
        ("retinue.mission('m').goal('{{x}}').compile()", "app.py:4: goalTemplate: The inputSchema has no 'x'"),
        (
            "m = retinue.mission('m').goal('Go')\nm.planner(style='qa')\napp.mission(m)",
            "app.py:5: plannerConfig: No model",
        ),
        (
            "app.mission(retinue.mission('m').goal('Go').planner(plan=ASK).policy(guardrails='tone'))",
            "no guardrail 'tone'",
        ),
        ("@app.guardrail\ndef pii(value): ...", "app.py:4: A built-in guardrail has this name"),
        ("@app.guardrail\ndef tone(): ...", "app.py:4: Give this function the parameters (value)"),
    ],
)
def test_a_mistake_in_an_app_names_its_line(load, code, expected):
    with pytest.raises(InvalidDefinitions) as caught:
        load(code)
    [mistake] = caught.value.mistakes
    assert expected in str(mistake)


def test_subgraphs_are_checked_across_a_project(load):
    def calling(other, **fields):
        return config(human(), anchors=[anchor("sub", "subgraph", {"graphId": other} | fields)])

    needy = calling("a") | {"inputSchema": {"properties": {"topic": {}}, "required": ["topic"]}}
    with pytest.raises(InvalidDefinitions) as caught:
        load("", a=calling("b"), b=calling("a"), c=needy, d=calling("c", inputMapping={}), e=calling("f"))
    found = [(m.file, m.message.partition(". ")[0]) for m in caught.value.mistakes if m.field]
    assert found == [
        ("missions/a.json", "These missions would run each other for ever: 'a' -> 'b' -> 'a'"),
        ("missions/b.json", "These missions would run each other for ever: 'b' -> 'a' -> 'b'"),
        ("missions/d.json", "The mission 'c' needs the argument 'topic'"),
        ("missions/e.json", "There is no mission 'f'"),
    ]
