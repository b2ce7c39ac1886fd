"""Changing any one field of a MissionConfig changes what it compiles to."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from missions.configs import CATALOG, SCHEMA, anchor, config, think
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.compiler import compile_mission
from retinue_core.missions.describe import describe_mission
from retinue_proto.codec import pack, unpack
from retinue_proto.missions import Mission

BASE = config(
    planner={"plan": None, "style": "research"},
    policyConfig={"memory": {}, "discovery": {}, "personality": {}, "guardrails": {"output": ["pii"]}},
    anchors=[
        anchor("m", "gmi", options={"retryPolicy": {"maxAttempts": 2}}, phase="gather"),
        anchor("t", "tool", {"toolName": "search", "args": {"query": "q"}}),
        anchor("h", "human"),
        anchor("g", "guardrail", {"guardrailIds": ["pii"]}),
        anchor("s", "subgraph", {"graphId": "child"}),
        anchor("a", "agent", {"agent": "writer"}, required=False),
        anchor("r", "router", {"routes": [{"to": "a"}]}, before="a"),
    ],
)
CHANGES = {
    "name": "Another",
    "inputSchema": SCHEMA | {"required": ["topic"]},
    "goalTemplate": "Review {{topic}}",
    "returnsSchema": {"type": "object"},
    "plannerConfig.strategy": "react",
    "plannerConfig.maxSteps": 2,
    "plannerConfig.maxIterationsPerNode": 1,
    "plannerConfig.parallelTools": True,
    "plannerConfig.style": "qa",
    "plannerConfig.plan": {"steps": [think()]},
    "policyConfig.memory.consistency": "journaled",
    "policyConfig.memory.scope": "namespace",
    "policyConfig.memory.read": {"maxTraces": 2},
    "policyConfig.memory.write": "off",
    "policyConfig.discovery.kind": "agent",
    "policyConfig.discovery.fallback": "error",
    "policyConfig.personality.traitRouting": True,
    "policyConfig.personality.adaptStyle": True,
    "policyConfig.personality.mood": "calm",
    "policyConfig.personality.traits": {"bold": 0.5},
    "policyConfig.guardrails": ["secrets"],
    "policyConfig.guardrails.input": ["secrets"],
    "policyConfig.guardrails.onViolation": "block",
    "anchors.0.id": "n",
    "anchors.0.constraints.required": False,
    "anchors.0.constraints.phase": "validate",
    "anchors.1.constraints.after": "gather-info",
    "anchors.0.constraints.before": "gather-info",
    "anchors.0.node.type": "human",
    "anchors.0.node.timeout": 500,
    "anchors.0.node.retryPolicy.maxAttempts": 3,
    "anchors.0.node.retryPolicy.backoff": "fixed",
    "anchors.0.node.retryPolicy.backoffMs": 5,
    "anchors.0.node.llm": {"model": "big"},
    "anchors.0.node.effectClass": "pure",
    "anchors.0.node.executionMode": "single_turn",
    "anchors.0.node.guardrailPolicy": {"input": ["length"]},
    "anchors.0.node.memoryPolicy": {"consistency": "snapshot"},
    "anchors.0.node.discoveryPolicy": {"kind": "any"},
    "anchors.0.node.personaPolicy": {"mood": "stern"},
    "anchors.0.node.executorConfig.instructions": "Check",
    "anchors.0.node.executorConfig.maxInternalIterations": 3,
    "anchors.0.node.executorConfig.parallelTools": False,
    "anchors.0.node.executorConfig.temperature": 0,
    "anchors.0.node.executorConfig.maxTokens": 9,
    "anchors.0.node.executorConfig.tools": [],
    "anchors.1.node.executorConfig.toolName": "other",
    "anchors.1.node.executorConfig.args": {"query": "{{topic}}"},
    "anchors.2.node.executorConfig.prompt": "Fine?",
    "anchors.2.node.executorConfig.deadline": "1h",
    "anchors.3.node.executorConfig.guardrailIds": ["tone"],
    "anchors.3.node.executorConfig.onViolation": "sanitize",
    "anchors.4.node.executorConfig.graphId": "other",
    "anchors.4.node.executorConfig.inputMapping": {"query": "{{steps.t}}"},
    "anchors.5.node.executorConfig.bestOf": {"n": 2, "judge": "big", "rubric": "Short"},
    "anchors.5.node.llm": "big",
    "anchors.6.node.executorConfig.routes.0.to": "end",
    "anchors.6.node.executorConfig.routes.0.when": {"required": ["input"]},
}


def changed(path, value):
    given = target = copy.deepcopy(BASE)
    *outer, last = path.split(".")
    for key in outer:
        target = target[int(key) if key.isdigit() else key]
    target[last] = value
    return given


@pytest.mark.parametrize("path", CHANGES)
def test_a_field_changes_the_mission_and_how_it_is_described(path):
    before, after = (compile_mission(given) for given in (BASE, changed(path, CHANGES[path])))
    assert describe_mission(before) | {"warnings": []} != describe_mission(after) | {"warnings": []}
    assert unpack(pack(after), Mission) == after
    assert pack(compile_mission(BASE)) == pack(before)


ODD = [None, True, 0, -1, 1.5, 2**63, "", " ", "\0", "{{x}}", "{{steps.x}}", [], [None], [[]], [{}], {}, {"": 1}]


@settings(max_examples=300)
@given(st.sampled_from([*CHANGES, "anchors", "plannerConfig", "anchors.0.node", "policyConfig"]), st.sampled_from(ODD))
def test_any_value_in_any_field_gives_mistakes_or_a_mission_that_can_be_stored(path, value):
    try:
        mission = compile_mission(changed(path, value), CATALOG)
    except InvalidDefinitions as error:
        assert error.mistakes
    else:
        assert unpack(pack(mission), Mission) == mission
