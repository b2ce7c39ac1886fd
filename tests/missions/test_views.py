import re
from pathlib import Path

from missions.configs import anchor, config, tool
from retinue_cli.commands.projects import compile as compile_command
from retinue_cli.mission_views import as_mermaid, as_tree
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.describe import describe_mission

MANUAL = (Path(__file__).parents[2] / "docs/missions.md").read_text("utf-8")


def graph(*steps, **fields):
    return describe_mission(compile_mission(config(*steps, **fields)))


def test_the_manual_shows_what_its_examples_compile_to(tmp_path, capsys):
    [example], [tree], [code] = (
        re.findall(rf"```{kind}\n(.*?)```", MANUAL, re.S) for kind in ("yml", "text", "python")
    )
    (tmp_path / "brief.yaml").write_text(example)
    compile_command(tmp_path / "brief.yaml", json=False, mermaid=False)
    assert capsys.readouterr() == (tree, "")
    names = {}
    exec(code, names)
    assert names["survey"].order == ["gather-info", "process-info", "sign-off", "deliver-result", "refine-output"]


def test_a_policy_that_every_node_has_is_shown_once():
    policies = {"guardrails": ["pii"], "memory": {}}
    tree = as_tree(graph(tool("a"), tool("b", memoryPolicy={"read": False}), policyConfig=policies))
    assert (tree.count("guardrailPolicy"), tree.count("memoryPolicy")) == (1, 2)


def test_a_chart_has_an_edge_for_each_wait_and_route():
    router = anchor("end", "router", {"routes": [{"to": "c"}]}, before="c")
    chart = as_mermaid(graph(tool("a"), tool("b", needs=[]), tool("c"), anchors=[router]))
    assert [line.strip() for line in chart.splitlines() if "->" in line] == [
        *("start --> n1", "start --> n2", "n1 --> n3", "n2 --> n3"),
        *("n3 -. route 1 .-> n4", "n3 --> n4", "n4 --> done"),
    ]


def test_a_plan_that_is_still_to_be_written_says_so():
    unwritten = graph(planner={"plan": None, "style": "llm"})
    assert "A model writes the steps" in as_tree(unwritten)
    assert "plan --> done" in as_mermaid(unwritten)


def test_users_text_stays_text():
    text = '"]) --> x\n\x1b[2J<b>`%%{a}%% direction LR #35; 方針'
    odd = graph(tool("a]|<b", args={"query": text}), name=text, goalTemplate=text)
    assert as_tree(odd).count("\n") == as_tree(graph()).count("\n")
    assert "\x1b" not in as_tree(odd)
    title, node = re.findall('"(.*)"', as_mermaid(odd))[:2]
    assert re.fullmatch(r"(#\d+;|[\w -])+", title)
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), title) == text
    assert node.startswith("a#93;#124;#60;b<br/>")
