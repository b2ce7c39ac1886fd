"""Short ways to write a mission, and to read what it did."""

import json
import re


def mission(*steps, goal="Survey tides", planner=None, anchors=(), policies=None, **fields):
    planner = ({"plan": {"steps": list(steps)}} if steps else {}) | (planner or {})
    config = {"name": "survey", "goalTemplate": goal, "plannerConfig": planner, "anchors": list(anchors)}
    return config | {"inputSchema": {"properties": {"topic": {}}}, "policyConfig": policies or {}} | fields


def step(id, action, **fields):
    return {"id": id, "action": action, "phase": "process"} | fields


def echo(id, value, **fields):
    return step(id, "tool_call", toolName="echo", args={"value": value}, **fields)


def effect(id, ledger, value=None, gate="", fails=0, **fields):
    args = {"ledger": ledger, "value": value or id, "gate": gate, "fails": fails}
    return step(id, "tool_call", toolName="effect", args=args, **fields)


def think(id="think", task=None, **fields):
    return step(id, "reasoning", description=task or id, **fields)


def check(id, guardrail, on_violation="sanitize", **fields):
    return step(id, "validation", guardrailIds=[guardrail], onViolation=on_violation, **fields)


def anchor(id, type, executor=None, **constraints):
    return {"id": id, "node": {"type": type, "executorConfig": executor or {}}, "constraints": constraints}


def sections(request):
    """By name, under the mark that the instructions give."""
    mark = re.search(r"tags end in -(\w+)", request.instructions)[1]
    found = re.findall(rf'<(\w+)-{mark}(?: name="(.*?)")?>\n(.*?)\n</\1-{mark}>', request.user_text, re.S)
    return {name or tag: text for tag, name, text in found}


def task_of(request):
    return sections(request)["task"]


def plan(*steps):
    return json.dumps({"steps": list(steps)})


async def tasks(client, session):
    """All but the root."""
    return await client.describe(session, range(2, (await client.summary(session)).tasks + 1))
