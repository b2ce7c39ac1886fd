import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return [code.encode() for code in re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.S)]


def test_the_examples_of_the_manual_make_a_project(load):
    settings, agent = examples("projects.md", "yaml")
    [app] = examples("projects.md", "python")
    mission = examples("missions.md", "yaml")[0]
    project = load({"retinue.yaml": settings, "agents/desk.yaml": agent, "app.py": app, "missions/pay.yaml": mission})
    assert project.warnings == []
    assert list(project.catalog.agents) == ["lead", "desk"]
    assert [node.id for node in project.catalog.missions["pay"].nodes] == ["assess", "confirm", "pay"]
