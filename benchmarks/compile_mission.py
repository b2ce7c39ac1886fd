"""Time the compiler on a plan of 1,000 steps with 200 anchors. Exits 1 if the median misses the target."""

import statistics
import sys
import time
from typing import Any

from retinue_core.missions.compiler import compile_mission
from retinue_proto.catalog import Agent, Catalog, Model, Tool
from retinue_proto.missions import PHASES

STEPS, ANCHORS, RUNS, TARGET_MS = 1000, 200, 15, 100
CATALOG = Catalog(
    agents={"writer": Agent("writer", "python")},
    tools={"search": Tool("search", {"properties": {"query": {}}})},
    models={"default": Model("openai", "any")},
)
ACTIONS = [
    {"action": "reasoning", "maxIterations": 6},
    {"action": "tool_call", "toolName": "search", "args": {"query": "{{topic}}"}},
    {"action": "delegate", "agent": "writer"},
    {"action": "validation"},
    {"action": "human_input"},
]


def step(number: int) -> dict[str, Any]:
    previous = f"s{number - 1}"
    text = f"Relate {{{{steps.{previous}}}}} to {{{{topic}}}}." if number else "Begin."
    fields = {"id": f"s{number}", "phase": PHASES[number * len(PHASES) // STEPS], "description": text}
    return fields | ACTIONS[number % len(ACTIONS)] | ({"needs": [previous]} if number % 3 else {})


def anchor(number: int) -> dict[str, Any]:
    beside = f"s{number * STEPS // ANCHORS}"
    constraints = [{"after": beside}, {"after": f"a{number - 1}"}, {"before": beside}, {"phase": PHASES[number % 3]}]
    node = {"type": "tool", "executorConfig": {"toolName": "search", "args": {"query": "{{topic}}"}}, "timeout": 5000}
    return {"id": f"a{number}", "node": node, "constraints": constraints[number % len(constraints)]}


def main() -> None:
    config = {
        "name": "large",
        "goalTemplate": "Survey {{topic}}",
        "inputSchema": {"properties": {"topic": {"type": "string"}}},
        "plannerConfig": {"maxIterationsPerNode": 4, "plan": {"steps": [step(number) for number in range(STEPS)]}},
        "policyConfig": {"guardrails": ["pii"], "memory": {"consistency": "live"}},
        "anchors": [anchor(number) for number in range(ANCHORS)],
    }
    times = []
    for _ in range(RUNS):
        began = time.perf_counter()
        mission = compile_mission(config, CATALOG)
        times.append((time.perf_counter() - began) * 1000)
    median = statistics.median(times)
    print(f"{len(mission.nodes):,} nodes: median {median:.0f} ms of {RUNS} runs, target {TARGET_MS} ms")
    print(f"The first run, which also builds the validators, took {times[0]:.0f} ms.")
    sys.exit(median >= TARGET_MS)


if __name__ == "__main__":
    main()
