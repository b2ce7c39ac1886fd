"""What `retinue lint` makes of SDK agents."""

import re
from pathlib import Path

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.project.loader import load_project

pytestmark = pytest.mark.xdist_group("agents_sdk")  # The SDKs take seconds to import, so one process does it.

HEADER = """
from agents import *
from agents.mcp import MCPServerStdio
import retinue
app = retinue.App()

@function_tool
def lookup(key: str, limit: int = 5) -> str:
    "Look a key up."

a, b = Agent("a", tools=[lookup]), Agent("b", tools=[lookup])
"""
TO_B = 'handoffs=["b"], delegation={"allow": ["b"]}'
BOTH = f"app.openai_agent(a, {TO_B}); app.openai_agent(b)"


@pytest.fixture
def load(tmp_path):
    def load(code, project_file="models: {big: {provider: anthropic, model: large}}"):
        (tmp_path / "retinue.yaml").write_text(project_file)
        (tmp_path / "app.py").write_text(HEADER + code)
        return load_project(tmp_path)

    return load


def test_a_definition_is_read_off_the_sdks_agent(load):
    catalog = load(
        "a.output_type, a.handoff_description = list[int], 'Counts.'\n"
        "app.openai_agent(a, name='counter', tools={'board_read': {}})\n"
        "app.openai_agent(b, tools={'lookup': {'effect': 'read', 'approval': True}})\n"
        "b.tools.append(Agent('c').as_tool('ask_c', 'Ask c.'))"
    ).catalog
    counter, lookup = catalog.agents["counter"], catalog.tools["lookup"]
    assert (counter.runtime, counter.description, counter.tools) == (
        "openai-agents",
        "Counts.",
        ("lookup", "board_read"),
    )
    assert counter.output_schema == {"type": "array", "items": {"type": "integer"}}
    assert (lookup.effect, lookup.description, lookup.parameters["required"]) == ("read", "Look a key up.", ["key"])
    assert lookup.approval is not None
    assert (catalog.tools["ask_c"].effect, catalog.tools["ask_c"].approval) == ("read", None)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("app.openai_agent('a', name='a')", "Pass the `agents.Agent`"),
        ("app.openai_agent(Agent('Triage agent'))", "name: This name goes into a subject"),
        ("app.openai_agent(a, prompt='Hi')", "has its own instructions"),
        ("app.openai_agent(a, session=SQLiteSession('s'))", "session: A job keeps its own conversation"),
        ("app.openai_agent(a, max_turns=3)", "max_requests"),
        ("app.openai_agent(a, context={})", "context: Give this function the parameters (brief)"),
        ("app.openai_agent(a, tools={'lookp': {'effect': 'read'}})", "Did you mean 'lookup'?"),
        ("app.openai_agent(a, tools={'lookup': 'read'})", "Give any of effect, approval, version"),
        ("app.openai_agent(a, tools={'lookup': {'effect': 'twice'}})", "tools.lookup.effect"),
        ("app.openai_agent(a, tools=['nothing'])", "no tool 'nothing'"),
        (
            "app.openai_agent(a, tools={'lookup': {'effect': 'read'}})\n"
            "app.openai_agent(b, tools={'lookup': {'effect': 'once'}})",
            "Another agent gives this tool a different `effect`",
        ),
        ("app.tool(lambda: 1, name='lookup'); app.openai_agent(a)", "already defined"),
        ("a.output_type = int; app.openai_agent(a, output_schema={})", "has an `output_type`"),
        ("a.mcp_servers = [MCPServerStdio({'command': 'x'})]; app.openai_agent(a)", "Move them to retinue.yaml"),
        ("a.tools = [LocalShellTool(print)]; app.openai_agent(a)", "LocalShellTool would act outside"),
        ("a.tools = [b.as_tool('b', 'B')]; app.openai_agent(a)", "list it in `delegation.allow`"),
        ("a.prompt = {'id': 'p'}; app.openai_agent(a)", "Put its text in `instructions`"),
        ("a.model_settings.extra_body = {'max_tokens': 9}; app.openai_agent(a)", "override the budget's cap"),
        ("a.model_settings = ModelSettings(top_p=0.5); app.openai_agent(a, model='big')", "ModelSettings: top_p"),
        ("a.tools = [WebSearchTool()]; app.openai_agent(a, model='big')", "needs the SDK's own model"),
        (
            "lookup.needs_approval, b.tools = print, []; app.openai_agent(a); app.openai_agent(b, tools=['lookup'])",
            "Remove it from the `tools` of 'b'",
        ),
        (BOTH, "has no hand-off to 'b'"),
        ("a.handoffs = [b]; app.openai_agent(a, handoffs=['b']); app.openai_agent(b)", "to `delegation.allow`"),
    ],
)
def test_refused(load, code, said):
    with pytest.raises(InvalidDefinitions) as caught:
        load(code)
    [mistake] = caught.value.mistakes
    assert (mistake.file, mistake.line >= 12) == ("app.py", True)
    assert said in str(mistake)


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("a.handoffs = [b]; app.openai_agent(a)", "will be refused. Register that agent"),
        ("a.handoffs = [handoff(b)]; app.openai_agent(a); app.openai_agent(b)", "will be refused. Add 'b'"),
        (f"a.handoffs = [b]; b.output_type = int; {BOTH}", "another output_schema"),
        ("a.tools = [WebSearchTool()]; app.openai_agent(a)", "no rule covers it"),
        ("a.model_settings.retry = ModelRetrySettings(); app.openai_agent(a)", "Remove ModelSettings.retry"),
        ("app.openai_agent(a, tools=['ask_colleague']); app.openai_agent(b)", "Name a model `default`"),
    ],
)
def test_warned_of(load, code, said):
    [warning] = load(code).warnings
    assert said in str(warning)


def test_the_manuals_example_is_clean(load):
    manual = (Path(__file__).parents[2] / "docs" / "agents-sdk.md").read_text()
    project = load(re.search("```python\n(.*?)```", manual, re.DOTALL)[1], "people: [support]")
    assert (sorted(project.catalog.agents), project.warnings) == (["billing", "triage"], [])
