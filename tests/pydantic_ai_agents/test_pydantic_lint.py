"""What `retinue lint` makes of pydantic-ai agents."""

import subprocess
import sys

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project.loader import load_project

HEADER = """
from pydantic_ai import *
from pydantic_ai.capabilities import *
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
import retinue
app = retinue.App()

def lookup(key: str, limit: int = 5) -> str:
    "Look a key up."

class Client: ...

def add(fields={}, model="test", **options):
    app.pydantic_agent(Agent(model, **{"name": "a"} | options), **fields)
"""


@pytest.fixture
def load(tmp_path):
    def load(code):
        (tmp_path / "retinue.yaml").write_text("models: {big: {provider: anthropic, model: large}}")
        (tmp_path / "app.py").write_text(HEADER + code)
        return load_project(tmp_path)

    return load


def test_a_definition_is_read_off_the_agent(load):
    project = load(
        "add({'tools': {'board_read': {}}}, description='Counts.', tools=[lookup], "
        "output_type=list[int] | DeferredToolRequests)\n"
        "add({'model': 'big', 'tools': {'lookup': {'effect': 'read'}}}, None, name='b', tools=[lookup], "
        "toolsets=[FunctionToolset([lookup], id='t').prefixed('x').renamed({'find': 'x_lookup'})])"
    )
    a, b, lookup = *project.catalog.agents.values(), project.catalog.tools["lookup"]
    assert (a.runtime, a.description, a.tools) == ("pydantic-ai", "Counts.", ("lookup", "board_read"))
    assert (a.output_schema, b.output_schema) == ({"type": "array", "items": {"type": "integer"}}, None)
    assert (lookup.effect, lookup.description, lookup.parameters["required"]) == ("read", "Look a key up.", ["key"])
    assert b.tools == ("lookup", "find") and project.warnings == []


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("app.pydantic_agent(lookup, 'a')", "Pass the `pydantic_ai.Agent`"),
        ("add(name=None)", "name"),
        ("add(model=None)", "It has no model"),
        ("add({'handoffs': ['a']})", "has no hand-offs"),
        ("add({'prompt': 'Hi'})", "its own instructions"),
        ("add({'memory': True})", "recalls no notes"),
        ("add({'output_schema': {'type': 'object'}})", "`output_type` is its contract"),
        ("add({'context': dict})", "Give `deps`"),
        ("add({'usage_limits': UsageLimits()})", "max_requests"),
        ("add({'deps': lambda: 1})", "the parameters (context)"),
        ("add(deps_type=Client)", "cannot be read from a JSON object"),
        ("add(deps_type=str)", "cannot be read from a JSON object"),
        ("add({'tools': {'lookpu': {'effect': 'read'}}}, tools=[lookup])", "Did you mean 'lookup'"),
        ("add(toolsets=[FunctionToolset([lookup])])", "FunctionToolset(id=...)"),
        ("add(toolsets=[lambda ctx: None])", "DynamicToolset would be outside effects"),
        ("add(toolsets=[ExternalToolset([])])", "ExternalToolset would be outside effects"),
        ("add(tools=[Tool(lookup, durable=False)])", "would run again on each replay"),
        ("add(capabilities=[lambda ctx: None])", "A capability that a function chooses"),
        ("add(capabilities=[LocalWorkspace('.')])", "would not follow a job"),
        ("add(capabilities=[NativeTool(CodeExecutionTool())])", "CodeExecutionTool would act outside"),
        ("add(capabilities=[BatchModelRequests()])", "no budget reserves"),
        ("add(capabilities=[NativeCompaction()])", "Retinue compacts by itself"),
        ("add(max_concurrency=2)", "Set `concurrency`"),
        ("add(model_settings={'extra_body': {'max_tokens': 9}})", "would override the budget's cap"),
        ("add(model=WrapperModel(FallbackModel('test')))", "Make it the outermost"),
        ("add({'model': 'big'}, model_settings={'seed': 1})", "these model settings: seed"),
        ("add({'model': 'big'}, capabilities=[ModelFallback('test')])", "ModelFallback needs the agent's own model"),
        ("add({'model': 'big'}, capabilities=[NativeTool(WebSearchTool())])", "WebSearchTool needs the agent's own"),
        ("add(tools=[lookup]); app.model_agent('m', model='big', tools=['lookup'])", "from the `tools` of 'm'"),
        ("add(tools=[lookup]); add(name='b', tools=[Tool(lambda: 1, name='lookup')])", "is already defined"),
    ],
)
def test_what_would_not_be_durable_is_refused(load, code, said):
    with pytest.raises(InvalidDefinitions) as refusal:
        load(code)
    [mistake] = refusal.value.mistakes
    assert said in str(mistake) and mistake.file == "app.py"


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("add(capabilities=[NativeTool(WebSearchTool())])", "The provider runs WebSearchTool"),
        ("add(model_settings={'max_retries': 3})", "Remove `max_retries`"),
    ],
)
def test_what_works_otherwise_gets_a_warning(load, code, said):
    [warning] = load(code).warnings
    assert said in warning.message


def test_a_project_without_such_agents_does_not_import_the_library(tmp_path):
    (tmp_path / "app.py").write_text("import retinue\napp = retinue.App()\napp.tool(lambda: 0, name='nothing')")
    code = (
        "import pathlib, sys, retinue_worker.host.routing; from retinue_core.project.loader import load_project; "
        "load_project(pathlib.Path(sys.argv[1])); sys.exit('pydantic_ai' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
