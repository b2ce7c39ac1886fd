"""Every fenced block is checked by its language, here or by a test that runs it."""

import shutil
import subprocess

import msgspec
import pytest
from ruamel.yaml import YAML

from docs.command_lines import check_command
from docs.manual import BLOCKS, ROOT, commands, the_block
from retinue_core.project.loader import load_project
from retinue_proto.graph import TaskGraph

# test_reference.py checks the signatures.
LANGUAGES = {"console", "json", "markdown", "python", "python signature", "sh", "yaml", "yml"}
# Blocks in no language of their own, by page and section, with the test that reads each. A drawing has none.
OTHER_BLOCKS = {
    ("docs/architecture.md", "architecture"): None,
    ("docs/projects.md", "projects"): None,
    ("docs/missions.md", "anchors"): "tests/missions/test_views.py",
    ("docs/security.md", "an-account-for-each-client"): "tests/deployment/test_access.py",
}
# tests/agents_sdk loads that page's app, and has paid for importing the SDK.
SDK_APP = the_block("docs/agents-sdk.md", "agents-of-the-openai-agents-sdk", "python")
APPS = [b for b in BLOCKS if b.language == "python" and "retinue.App()" in b.code and not b.file and b is not SDK_APP]
MESSAGES = {("docs/task-graph.md", "the-task-graph"): TaskGraph}
SETTINGS_KEYS = {"models", "sources", "people", "groups", "rules", "notify", "mcp_servers", "schedules", "expose"}
# The names that a block may use without defining them.
SURROUNDINGS = {
    "retinue.yaml": "models: {default: {provider: openai, model: gpt-6.1-terra}}\npeople: [support]",
    "app.py": """
import retinue
app = retinue.App()
for name in ("search", "search_notes", "wiki"):
    @app.tool(name=name, effect="read")
    def find(query: str = ""): "Find."
@app.tool
def refund(order: str, amount: int): "Refund."
for name in ("lead", "reviewer"):
    @app.agent(name)
    async def agent(ctx, brief): "Work."
""",
}


def unrun(*languages):
    return pytest.mark.parametrize("block", [b for b in BLOCKS if b.language in languages and not b.file], ids=str)


@pytest.fixture
def assert_lints_clean(tmp_path):
    def lint(files):
        for name, text in (SURROUNDINGS | files).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text, "utf-8")
        assert load_project(tmp_path).warnings == []

    return lint


def test_no_block_goes_unchecked():
    followed = [b for b in BLOCKS if b.file or b.language == "console"]
    assert [str(b) for b in followed if b.page not in ("docs/tutorial.md", "docs/recipes.md")] == [
        str(the_block("docs/testing.md", section, "python")) for section in ("in-process", "a-whole-system")
    ], "Only test_tutorial.py and test_recipes.py run a console block or one with a title"
    others = {(b.page, b.section) for b in BLOCKS if b.language not in LANGUAGES and not b.file}
    assert others == OTHER_BLOCKS.keys(), "Give the block a language that is checked, or list it in OTHER_BLOCKS"
    for (page, _), test in OTHER_BLOCKS.items():
        assert test is None or page.removeprefix("docs/") in (ROOT / test).read_text()


@unrun("sh")
def test_command_lines_parse(block):
    subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
    for words in commands(block.code):
        check_command(words)


@unrun("yaml", "yml")
def test_yaml_loads(block, assert_lints_clean, tmp_path):
    document = YAML(typ="safe").load(block.code)
    if "scrape_configs" in document:
        if not shutil.which("promtool"):
            pytest.skip("promtool is not on PATH, so this was only read as YAML")
        (tmp_path / "prometheus.yml").write_text(block.code)
        subprocess.run(["promtool", "check", "config", tmp_path / "prometheus.yml"], check=True)
    elif document.keys() & {"goalTemplate", "goal"}:
        assert_lints_clean({"missions/example.yaml": block.code})
    elif SETTINGS_KEYS & document.keys():
        assert_lints_clean({"retinue.yaml": block.code})
    elif block.page == "docs/projects.md":  # Its agent uses a tool of that page's MCP server.
        settings = the_block(block.page, "retinueyaml", "yaml")
        assert_lints_clean({"retinue.yaml": settings.code, "agents/example.yaml": block.code})
    else:
        assert_lints_clean({"agents/example.yaml": block.code})


@unrun("markdown")
def test_a_markdown_agent_loads(block, assert_lints_clean):
    assert_lints_clean({"agents/example.md": block.code})


@pytest.mark.parametrize("block", APPS, ids=str)
def test_an_app_loads(block, assert_lints_clean):
    assert_lints_clean({"app.py": block.code})


@unrun("json")
def test_json_is_exactly_a_message(block):
    message = msgspec.json.decode(block.code, type=MESSAGES[block.page, block.section])
    assert msgspec.json.decode(msgspec.json.encode(message)) == msgspec.json.decode(block.code)
