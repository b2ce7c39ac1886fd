import subprocess
import sys
from datetime import date
from typing import Annotated

import pydantic
import pytest

from retinue.app import App
from retinue_core.project.app_module import load_registry
from retinue_core.project.calls import CallKey
from retinue_proto.base import RetinueError
from retinue_proto.tasks import ApprovalPolicy, Delegation


class Address(pydantic.BaseModel):
    city: str


def ship(
    to: Address,
    on: date,
    key: CallKey,
    schema: Annotated[int, pydantic.Field(gt=0, description="Boxes")] = 1,
    _note: str = pydantic.Field("none", max_length=5),
): ...


@pytest.fixture
def tool():
    app = App()
    assert app.tool(ship) is ship
    return app._registry.tools["ship"]


def test_arguments_become_the_annotated_types_and_the_key_is_injected(tool):
    arguments = tool.bind({"to": {"city": "Oslo"}, "on": "2030-01-02"}, "k1")
    assert arguments == {"to": Address(city="Oslo"), "on": date(2030, 1, 2), "key": "k1", "schema": 1, "_note": "none"}
    assert isinstance(arguments["key"], CallKey)


def test_the_key_is_no_part_of_the_schema(tool):
    schema = tool.signature.json_schema()
    assert (list(schema["properties"]), schema["required"]) == (["to", "on", "schema", "_note"], ["to", "on"])
    assert schema["properties"]["schema"]["description"] == "Boxes"


@pytest.mark.parametrize(
    ("change", "field"), [({"to": {}}, "to.city"), ({"schema": 0}, "schema"), ({"key": "mine"}, "key"), ({"x": 1}, "x")]
)
def test_arguments_that_do_not_fit_are_invalid(tool, change, field):
    with pytest.raises(RetinueError) as caught:
        tool.bind({"to": {"city": "Oslo"}, "on": "2030-01-02"} | change, "k1")
    assert caught.value.code == "invalid"
    assert f" {field}: " in caught.value.message


def test_a_caller_cannot_supply_the_key_through_open_arguments():
    app = App()

    @app.tool
    def anything(key: CallKey, **rest): ...

    assert app._registry.tools["anything"].bind({"key": "mine", "x": 1}, "k1") == {"key": "k1", "x": 1}


def test_declarations_reach_the_catalog_and_the_registry(load, tmp_path):
    app = '''
        import pydantic

        class Report(pydantic.BaseModel):
            ok: bool

        @app.tool(name="pay", effect="idempotent", approval=True, version="2")
        async def refund(amount: "int") -> str:
            """Pay back."""

        @app.agent("lead", delegation={"allow": ["lead"], "max_depth": 2}, output_schema=Report,
                   ask_user={"timeout": "1h"})
        async def run(ctx, brief):
            """Leads."""

        @app.grader
        def length(brief, result): ...

        @app.answers("lead")
        def answer(question, asker): ...
    '''
    catalog = load({"app.py": app}).catalog
    pay, lead = catalog.tools["pay"], catalog.agents["lead"]
    assert (pay.description, pay.effect, pay.approval, pay.version) == (
        "Pay back.",
        "idempotent",
        ApprovalPolicy(),
        "2",
    )
    assert pay.parameters["properties"] == {"amount": {"type": "integer"}}
    assert (lead.runtime, lead.description, lead.delegation) == ("python", "Leads.", Delegation(("lead",), 2))
    assert lead.output_schema["required"] == ["ok"]
    assert lead.tools == (), "a setting for ask_user must not take every other tool away"
    registry = load_registry(tmp_path)
    assert (registry.tools["pay"].effect, registry.tools["pay"].version) == ("idempotent", "2")
    assert (list(registry.graders), list(registry.colleague_handlers)) == (["length"], ["lead"])


AGENT = "async def a(ctx, brief): ..."


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("@app.tool(efect='read')\ndef t(): ...", "3: efect: Unknown key. Did you mean 'effect'?"),
        ("@app.tool(approval={'to': ['boss']})\ndef t(): ...", "3: approval.to[0]: There is no person or group 'boss'"),
        ("@app.tool\ndef delegate(): ...", "3: name: A built-in tool has this name"),
        ("@app.tool\ndef t(*items): ...", "3: 't' cannot be a tool: its parameter 'items' cannot be passed by name"),
        ("@app.tool\ndef t(a: 'Nope'): ...", "3: 't' cannot be a tool: name 'Nope' is not defined"),
        ("@app.tool\ndef t(a: App): ...", "3: 't' cannot be a tool"),
        ("@app.tool\ndef t(): ...\n@app.tool\ndef t(): ...", "5: The tool 't' is already defined, on line 3"),
        ("@app.agent('a')\ndef a(ctx, brief): ...", "3: An agent is a coroutine"),
        ("@app.agent('a')\nasync def a(ctx): ...", "3: Give this function the parameters (ctx, brief)."),
        (f"@app.agent(\n  'a',\n  prompt='Hi',\n)\n{AGENT}", "3: prompt: A Python agent runs its function"),
        (f"@app.agent('a', model='big')\n{AGENT}", "3: model: A Python agent calls no model"),
        (f"@app.agent('a', handoffs=['a'])\n{AGENT}", "3: handoffs: A Python agent has no conversation"),
        (f"@app.agent('a b')\n{AGENT}", "3: name: This name goes into a subject"),
        ("@app.answers('nobody')\ndef h(question, asker): ...", "3: There is no agent 'nobody'"),
        ("@app.answers\ndef h(question, asker): ...", "3: Importing the app raised TypeError: Name the agent"),
        ("import json\njson.loads('{')", "4: Importing the app raised JSONDecodeError"),
        ("def broken(:", "3: Importing the app raised SyntaxError"),
        ("import not_installed_here", "3: Importing the app raised ModuleNotFoundError"),
        ("raise SystemExit(3)", "3: Importing the app raised SystemExit"),
        ("del app", " It defines no app"),
    ],
)
def test_a_mistake_in_the_app_gives_its_line(mistakes, code, expected):
    [mistake] = mistakes({"app.py": code})
    assert mistake.startswith(f"app.py:{expected}")


def test_a_failed_import_blames_the_neighbour_and_makes_no_name_unknown(mistakes):
    [mistake] = mistakes({"app.py": "import helper", "helper.py": "x = 1\n1 / 0", "agents/a.yaml": "tools: [mine]"})
    assert mistake.startswith("helper.py:2: Importing the app raised ZeroDivisionError")


def test_each_project_gets_its_own_neighbours(tmp_path, capsys):
    for name in ("one", "two"):
        project = tmp_path / name
        project.mkdir()
        (project / "app.py").write_text("from retinue.app import App\napp = App()\nimport extra\nprint('loaded')")
        (project / "extra.py").write_text(f"from app import app\n@app.tool\ndef {name}(): ...")
        assert list(load_registry(project).tools) == [name]
    assert capsys.readouterr().out == ""
    assert load_registry(tmp_path).tools == {}


def test_declaring_and_filling_import_no_heavy_library():
    code = (
        "import sys, retinue.app, retinue_core.schemas.validation, retinue_core.formats.durations\n"
        "import retinue_core.project.app_module, retinue_core.missions.templates\n"
        "retinue.app.App().tool(len)\n"
        "print([name for name in ('pydantic', 'ruamel.yaml') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
