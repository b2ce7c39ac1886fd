"""A file that looks like a definition is loaded, or lint names it."""

import pytest

AGENT, MISSION, PROSE = "prompt: Help", "goal: Why?", "---\ndescription: Helps\n---\nHelp."
BASE = {"agents/lead.yaml": AGENT}
STRAYS = {
    "agents/team/helper.md": (PROSE, "agents/"),
    "agents/team/helper.yaml": (AGENT, "agents/"),
    "agents/helper.markdown": (PROSE, "agents/"),
    "agents/helper.yaml.txt": (AGENT, "agents/"),
    "agents/helper": (AGENT, "agents/"),
    "agents/helper.py": ("@app.agent('helper')\nasync def helper(ctx, brief): ...", "Import it from app.py"),
    "Agents/helper.md": (PROSE, "agents/"),
    "agent/helper.yml": ("description: Helps", "agents/"),
    "helper.md": (PROSE, "agents/"),
    "src/team/helper.json": ('{"description": "Helps", "prompt": "Help"}', "agents/"),
    "missions/why.md": ("---\ngoal: Why?\n---", "missions/"),
    "missions/old/why.yaml": (MISSION, "missions/"),
    "Mission/why.yaml": (MISSION, "missions/"),
    "why.mission.yaml": ("name: Why\ngoalTemplate: Why?", "missions/"),
    "App.py": ("", "Name it app.py"),
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_is_named_with_where_it_belongs(load, name):
    text, fix = STRAYS[name]
    [warning] = load(BASE | {name: text}).warnings
    assert warning.file == name and fix in warning.message


def test_other_files_are_left_alone(load):
    files = {
        "app.py": "import missions.own\nopen(__file__.replace('app.py', 'prompts/tone.md')).close()",
        "missions/own.py": "def add(app): app.model_agent('own', prompt='P')",
        "prompts/tone.md": PROSE,
        "agents/lead.yaml~": AGENT,
        "agents/.lead.yaml.swp": AGENT,
        "missions/README.md": "# Missions",
        "docs/page.md": "---\ntitle: A page\nlayout: wide\ndescription: About\n---\nText",
        "plans.yaml": "goal: Grow\nyear: 2027\nowner: Sales",
        "other/retinue.yaml": "",
        "other/agents/helper.yaml": AGENT,
        "env/pyvenv.cfg": "",
        "env/helper.yaml": AGENT,
    }
    assert load(BASE | files).warnings == []


def test_a_stray_is_listed_with_the_mistake_that_it_explains(mistakes):
    found = mistakes({"agents/lead.yaml": "delegation.allow: [helper]", "agents/team/helper.md": PROSE})
    assert [mistake.split(":")[0] for mistake in found] == ["agents/lead.yaml", "agents/team/helper.md"]


def test_any_case_of_a_suffix_is_loaded(load):
    catalog = load({"agents/helper.MD": PROSE, "missions/why.mission.YAML": MISSION}).catalog
    assert (catalog.agents["helper"].prompt, catalog.missions["why"].goal) == ("Help.", "Why?")


def test_fields_below_a_doubled_opening_are_not_taken_for_the_prompt(load):
    project = load(BASE | {"agents/helper.md": f"---\n{PROSE}"})
    assert "helper" not in project.catalog.agents and "two lines of ---" in project.warnings[0].message
