"""Compiling the action `receive`, and a reasoning node's `wait_for_signal`."""

import pytest
from msgspec.structs import replace

import retinue
from missions.configs import CATALOG, anchor, config, mistakes, order, think
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.discovery import offer
from retinue_core.missions.plan_prompts import open_steps
from retinue_core.missions.planning import with_plan, with_revision
from retinue_proto.catalog import Tool
from retinue_proto.missions import ReceiveExecutor

WAIT = "wait_for_signal"


def receive(**fields):
    return {"id": "wait", "action": "receive", "phase": "deliver"} | fields


@pytest.mark.parametrize(
    "given",
    [
        config(receive(name="on-{{topic}}", timeout="1h")),
        config(receive(signal="on-{{topic}}", timeout=3_600_000)),
        config(anchors=[anchor("wait", "receive", {"name": "on-{{topic}}"}, {"timeout": "1h"})]),
        config(anchors=[anchor("wait", "receive", {"signal": "on-{{topic}}", "timeout": "1h"})]),
    ],
)
def test_each_spelling_gives_the_same_node(given):
    mission = compile_mission(given, CATALOG)
    node = mission.nodes[-1]
    assert (node.executor, node.timeout, mission.warnings) == (ReceiveExecutor("on-{{topic}}"), 3600, ())


def test_the_builder_describes_it():
    built = retinue.mission("m").goal("Go").anchor("wait", {"type": "receive", "executor_config": {"signal": "paid"}})
    node = built.compile().nodes["wait"]
    assert (node["type"], node["executorConfig"]) == ("receive", {"name": "paid"})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (config(receive()), "steps[0].name: Say which signal"),
        (config(receive(name="a", signal="a")), "steps[0].signal: This is the same as `name`"),
        (config(receive(name=" ")), "steps[0].name: A signal's name must be"),
        (config(receive(signal="{{topci}}")), "steps[0].signal: The inputSchema has no 'topci'"),
        (config(receive(action={"type": "receive", "name": "a"})), "steps[0].action: An action is a name"),
        (
            config(anchors=[anchor("wait", "receive", {"name": "a", "timeout": "1h"}, {"timeout": "2h"})]),
            "anchors[0].node.executorConfig.timeout: The node has a `timeout` too",
        ),
    ],
)
def test_mistakes(given, expected):
    [mistake] = mistakes(given)
    assert mistake.startswith(expected)


def test_a_model_can_keep_a_wait_but_cannot_write_one():
    unwritten = compile_mission(config(planner={"plan": None, "style": "llm"}), CATALOG)
    for step in (receive(name="paid"), think(tools=[WAIT])):
        with pytest.raises(InvalidDefinitions, match="Only the mission's author"):
            with_plan(unwritten, {"steps": [step]}, CATALOG)
    assert with_plan(unwritten, {"steps": [think(tools=[WAIT])]}, replace(CATALOG, tools={WAIT: Tool(WAIT, {})}))

    mission = compile_mission(config(think(), receive(name="paid"), planner={"strategy": "react"}), CATALOG)
    assert "a model may remove this step" in mission.warnings[0]
    revised = with_revision(mission, open_steps(mission, {"think"}), {"steps": [{"keep": "wait"}]}, CATALOG)
    assert order(revised) == ["think", "wait"]


@pytest.mark.parametrize("tools", [None, [WAIT], ["search", WAIT]])
def test_discovery_leaves_the_tool_to_a_node_that_lists_it(tools):
    [node] = compile_mission(config(think(tools=tools, discoveryPolicy={"fallback": "error"})), CATALOG).nodes
    assert offer(node, "search", CATALOG).tools == tuple(tools or ["search"])
