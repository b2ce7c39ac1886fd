import json

import pytest

from retinue_core.project.loader import load_project

APP = """
@app.tool({options})
def pay(): ...

@app.agent(tools=["pay"])
async def clerk(ctx, brief): ...

@app.agent(tools=["look"], delegation=dict(allow=["clerk", "lead"]))
async def lead(ctx, brief): ...

@app.tool(effect="read")
def look(): ...
"""


def warnings(tmp_path):
    return [str(each) for each in load_project(tmp_path / "project").warnings if "`effect`" in each.message]


@pytest.mark.parametrize(("effect", "count"), [("", 1), ("effect='once', ", 0)])
def test_a_tools_retry_asks_for_its_effect(load, tmp_path, effect, count):
    load(APP.format(options=f"{effect}retry=dict(attempts=2)"))
    assert len(warnings(tmp_path)) == count


@pytest.mark.parametrize(
    ("step", "asks"),
    [
        ({"action": "tool_call", "toolName": "pay"}, True),
        ({"action": "tool_call", "toolName": "look"}, False),
        ({"action": "reasoning"}, True),
        ({"action": "reasoning", "tools": ["look"]}, False),
        ({"action": "delegate", "agent": "lead"}, True),
    ],
)
def test_a_retry_policy_asks_for_the_effect_of_all_that_it_can_reach(load, tmp_path, step, asks):
    step = {"id": "a", "phase": "deliver", "retryPolicy": {"maxAttempts": 2}} | step
    config = {"goalTemplate": "Pay", "plannerConfig": {"plan": {"steps": [step]}}}
    load(APP.format(options=""), missions_bill=json.dumps(config))
    assert ["missions/bill.yaml" in each and "'pay'" in each for each in warnings(tmp_path)] == [True] * asks


def test_an_mcp_tool_takes_a_timeout_and_a_retry(load):
    tools = "{find: {effect: read, timeout: 30s, retry: {attempts: 3, backoff: 10m}}}"
    tool = load("", project=f"mcp_servers: {{files: {{command: [server], tools: {tools}}}}}")[0].tools["find"]
    assert (tool.timeout, tool.retry.attempts, tool.retry.backoff, tool.retry.max_backoff) == (30, 3, 600, 600)
