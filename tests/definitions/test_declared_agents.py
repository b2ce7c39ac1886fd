"""Model agents that are declared in app.py or in Markdown, and the fields for their guardrails and memory."""

import pytest

from retinue_core.project.app_module import load_registry
from retinue_proto.missions import GuardrailPolicy, MemoryPolicy, Policies

HELPER = "---\ndescription: Helps\nmodel: big\nlimits.max_requests: 3\n---\n\n# Role\n\nHelp.\n\n---\nBriefly.\n"


def warnings(project):
    return [str(warning) for warning in project.warnings]


def test_a_declared_agent_is_that_of_a_file(load, write):
    app = """
        import pydantic

        class Answer(pydantic.BaseModel):
            text: str

        def plain(city: str) -> str:
            "Not declared."

        def later(city: str) -> str: ...

        name = app.model_agent("a", prompt="Help.", tools=[plain, later, "ask_user"], output_schema=Answer, model="big")
        app.model_agent("b", tools=[plain], output_schema=list[int], delegation={"allow": [name]})
        app.tool(later, name="renamed", effect="read")
    """
    schema = "{properties: {text: {title: Text, type: string}}, required: [text], title: Answer, type: object}"
    file = f"{{prompt: Help., tools: [plain, renamed, ask_user], model: big, output_schema: {schema}}}"
    catalog = load({"app.py": app, "agents/c.yaml": file}).catalog
    a, b, c = (catalog.agents[name] for name in "abc")
    assert [field for field in a.__struct_fields__ if getattr(a, field) != getattr(c, field)] == ["name"]
    assert (b.output_schema["type"], b.delegation.allow) == ("array", ("a",))
    assert {name: (tool.effect, tool.description) for name, tool in catalog.tools.items()} == {
        "plain": ("once", "Not declared."),
        "renamed": ("read", ""),
    }
    assert set(load_registry(write({})).tools) == {"plain", "renamed"}  # As a worker loads it.


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('app.model_agent("a", tools=[lambda: 1])', "app.py:3: tools[0]: This function has no name."),
        ('app.model_agent("a", promt="Hi")', "app.py:3: promt: Unknown key. Did you mean 'prompt'?"),
        ('app.model_agent("a", runtime="python")', "app.py:3: runtime: This makes an agent of the runtime 'model'."),
        ('app.model_agent("a", output_schema=App)', "app.py:3: output_schema: This model has no JSON Schema."),
        (
            'app.model_agent("a")\n@app.agent\nasync def a(ctx, brief): ...',
            "app.py:4: The agent 'a' is already defined",
        ),
        (
            '@app.tool\ndef f(): ...\ndef f(): ...\napp.model_agent("a", tools=[f])',
            "app.py:6: tools[0]: Another function",
        ),
        (
            'def f(): ...\napp.tool(f)\napp.tool(f, name="g")\napp.model_agent("a", tools=f)',
            "app.py:6: tools[0]: This function is the tools 'f' and 'g'.",
        ),
        ('app.model_agent("a", guardrails=["pi"])', "app.py:3: guardrails[0]: There is no guardrail 'pi'."),
        ('app.model_agent("a", memory={"scope": "mission"})', "app.py:3: memory.scope: This is not one of the"),
        ('app.model_agent("a", memory={"consistency": "live"})', "app.py:3: memory.consistency: A job recalls once"),
        ("@app.agent(memory=True)\nasync def a(ctx, brief): ...", "app.py:3: memory: A Python agent has no model"),
        ('@app.agent(guardrails="pii")\nasync def a(ctx, brief): ...', "app.py:3: guardrails: A Python agent has no"),
        ("@app.agent(compaction=False)\nasync def a(ctx, brief): ...", "app.py:3: compaction: A Python agent has no"),
    ],
)
def test_mistakes_in_a_declaration(mistakes, code, expected):
    [mistake] = mistakes({"app.py": code})
    assert mistake.startswith(expected)


def test_policies_are_written_as_a_missions_are(load):
    files = {
        "agents/a.yaml": "guardrails: {input: pii, onViolation: block}\nmemory.read.max_traces: 2\ncompaction: off",
        "agents/b.yaml": "guardrails: {}\nmemory: false\nhandoffs: a\ndelegation.allow: a",
    }
    project = load(files)
    a, b = project.catalog.agents.values()
    memory = MemoryPolicy("live", 2, "mission", True, "mission")
    assert (a.policies, a.compaction) == (Policies(GuardrailPolicy(("pii",), (), "block"), memory), False)
    assert b.policies == Policies()
    [warning] = warnings(project)
    assert warning.startswith("agents/b.yaml:3: handoffs[0]: 'a' would read this conversation unchecked")


@pytest.mark.parametrize(
    "content",
    [
        HELPER.encode(),
        HELPER.replace("\n", "\r\n").encode("utf-8-sig"),
        HELPER.encode("utf-16"),
        ("\n" + HELPER.replace("---\n", "--- \n", 2)).encode(),
    ],
)
def test_markdown_is_an_agent_however_it_is_saved(load, content):
    project = load({"agents/helper.md": content})
    agent = project.catalog.agents["helper"]
    assert (agent.prompt, agent.description) == ("# Role\n\nHelp.\n\n---\nBriefly.", "Helps")
    assert (agent.model, agent.limits.max_requests, project.warnings) == ("big", 3, [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# About these agents\n", ":1: It has no front matter."),
        ("\n---\nmodel: big\nHelp.\n", ":2: The front matter that starts here never ends."),
        ("---\nname: x\ncolor: blue\n---\nHelp.\n", ":3: color: Unknown key."),
        ("---\nmodel: big\ntools: Read, Grep\n---\nHelp.\n", ":3: tools[0]: There is no tool 'Read, Grep'."),
        ("---\nmodel: big\ndescription: a: b\n---\nHelp.\n", ":3: It cannot be parsed"),
        ("---\nJust a rule above.\n---\n", ":2: Front matter holds fields"),
        ("---\nprompt: One\n---\nTwo\n", ":2: prompt: The text below the front matter is the prompt."),
        ("---\nname: kept\n---\nHelp.\n", ":1: The agent 'kept' is already defined, at agents/kept.yaml"),
        ("---\nhandoffs: [kept]\n---\nHelp.\n", ":2: handoffs[0]: A hand-off is a delegation too."),
        (b"\xff\xd8\xff", ": The file is neither UTF-8 nor UTF-16 text."),
    ],
)
def test_markdown_that_does_not_fit_is_only_a_warning(load, text, expected):
    content = text if isinstance(text, bytes) else text.encode()
    project = load({"agents/a.md": content, "agents/kept.yaml": "prompt: Stay."})
    [warning] = warnings(project)
    assert warning.startswith(f"agents/a.md{expected}")
    assert {name: agent.prompt for name, agent in project.catalog.agents.items()} == {"kept": "Stay."}


def test_what_needs_a_file_that_was_left_out_says_why(load, mistakes):
    files = {"agents/a.md": "---\ncolor: blue\n---\n", "agents/b.md": "---\ndelegation.allow: a\n---\n"}
    project = load(files | {"agents/c.yaml": "prompt: Stay."})
    assert list(project.catalog.agents) == ["c"]
    found = mistakes({"agents/c.yaml": "delegation.allow: a"})
    assert [mistake.partition(": ")[0] for mistake in found] == ["agents/a.md:2", "agents/c.yaml:1"]


def test_fallbacks_are_checked(load, mistakes):
    models = "models:\n  default: {provider: openai, model: a, fallback: [%s]}\n"
    local = "  local: {provider: openai-compatible, model: b, base_url: 'http://127.0.0.1:9/v1'}\n"
    agent = {"agents/a.yaml": "limits.max_cost_usd: 1"}
    [mistake] = mistakes(agent | {"retinue.yaml": models % "default"})
    assert mistake.startswith("retinue.yaml:2: models.default.fallback[0]: A model cannot be its own fallback.")
    [warning] = warnings(load(agent | {"retinue.yaml": models % "local" + local}))
    assert "its fallback 'local' has no price" in warning
