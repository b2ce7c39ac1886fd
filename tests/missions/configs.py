"""Short ways to write a MissionConfig, and a catalog that has every name they use."""

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission
from retinue_proto.catalog import Agent, Catalog, Model, Tool
from retinue_proto.missions import Mission

PARAMETERS = {"properties": {"query": {}}, "required": ["query"], "additionalProperties": False}
CATALOG = Catalog(
    agents={"writer": Agent("writer", "python")},
    tools={"search": Tool("search", PARAMETERS)},
    missions={"child": Mission("child", "Go", (), PARAMETERS)},
    models={"default": Model("openai", "small"), "big": Model("openai", "large")},
    people=("editor",),
    guardrails=("tone",),
    graders=("score",),
)
SCHEMA = {
    "properties": {"topic": {"type": "string"}, "who": {"$ref": "#/$defs/who"}, "free": {"type": "object"}},
    "$defs": {"who": {"properties": {"name": {}}}},
}


def tool(id="find", phase="gather", **fields):
    return {"id": id, "action": "tool_call", "phase": phase, "toolName": "search", "args": {"query": "q"}} | fields


def think(id="think", phase="process", **fields):
    return {"id": id, "action": "reasoning", "phase": phase} | fields


def human(**fields):
    return {"id": "check", "action": "human_input", "phase": "validate"} | fields


def delegate(**fields):
    return {"id": "write", "action": "delegate", "phase": "process", "agent": "writer"} | fields


def anchor(id, type="human", executor=None, options=None, **constraints):
    node = {"type": type, "executorConfig": executor or {}} | (options or {})
    return {"id": id, "node": node, "constraints": constraints}


def config(*steps, planner=None, **fields):
    planner = {"strategy": "linear", "maxSteps": 10, "plan": {"steps": list(steps or [tool()])}} | (planner or {})
    mission = {"name": "A survey", "inputSchema": SCHEMA, "goalTemplate": "Survey {{topic}}", "anchors": []}
    return mission | {"plannerConfig": planner} | fields


def order(mission):
    return [node.id for node in mission.nodes]


def mistakes(given, catalog=CATALOG):
    with pytest.raises(InvalidDefinitions) as caught:
        compile_mission(given, catalog)
    return [str(mistake).removeprefix("plannerConfig.plan.") for mistake in caught.value.mistakes]
