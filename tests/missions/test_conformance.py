import json
from pathlib import Path

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.describe import describe_mission
from retinue_core.missions.styles import classify
from retinue_proto.codec import pack, unpack
from retinue_proto.missions import Mission

CASES = [json.loads(line) for line in (Path(__file__).parent / "conformance/missions.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case):
    expected = dict(case["expect"])
    if expected.get("error"):
        with pytest.raises(InvalidDefinitions):
            compile_mission(case["config"])
        return
    mission = compile_mission(case["config"])
    assert unpack(pack(mission), Mission) == mission
    assert mission.planner.style == case.get("classified_as", mission.planner.style)
    graph = describe_mission(mission)
    for id, summary in expected.pop("nodes").items():
        node = graph["nodes"][id]
        found = node | node["executorConfig"] | {"outputGuardrails": node.get("guardrailPolicy", {}).get("output", [])}
        for key, value in summary.items():
            assert value.items() <= found[key].items() if key.endswith("Policy") else found.get(key) == value, (id, key)
    assert expected.items() <= graph.items()


@pytest.mark.parametrize(
    ("goal", "style"),
    [
        ("What's a tidal bore", "qa"),
        ("Why can't we ship", "qa"),
        ("Summarize the minutes", "qa"),
        ("潮汐とは何ですか？", "qa"),
        ("Compose something?", "creative"),
        ("Do a survey of ferries", "research"),
        ("Island ferries in winter", "research"),
        ("Inventory of the depot", "research"),
        ("Write another report", "research"),
    ],
)
def test_goals_are_classified_by_whole_words(goal, style):
    assert classify(goal) == style
