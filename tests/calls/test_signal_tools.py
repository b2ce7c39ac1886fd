"""The built-in tool `wait_for_signal`, and a mission's `receive` node."""

import json

import pytest

from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_proto.commands import Send
from retinue_proto.tasks import Signal
from support.scripts import calls, codes, told

WAIT = "wait_for_signal"
WAITER = "{prompt: Wait., tools: [wait_for_signal]}"
SDK_WAITER = 'import agents\napp.openai_agent(agents.Agent("waiter"), model="default", tools=["wait_for_signal"])'
DENY = "rules: [{tool: wait_for_signal, action: deny, when: {properties: {name: {const: secret}}}}]"
OWN_TOOL = """
@app.tool(effect="read")
def wait_for_signal(channel: int):
    return f"own {channel}"
"""
PAY = """
@app.tool(effect="read")
def pay(note: str):
    ran.append(note)
    return 1 / (len(ran) - 1)
"""


def send(world, session, name, value):
    assert world.send(Send(session, Signal(name, json.dumps(value).encode()), key=name)).status == "ok"


def mission(*steps, **fields):
    steps = [{"id": f"s{index}", "phase": "gather"} | step for index, step in enumerate(steps)]
    given = {"goalTemplate": "Go", "inputSchema": {"properties": {"order": {}}}}
    return json.dumps(given | {"plannerConfig": {"plan": {"steps": steps}}} | fields)


@pytest.mark.parametrize(
    ("code", "files"),
    [
        ("", {"agents_waiter": WAITER}),
        pytest.param(SDK_WAITER, {}, marks=pytest.mark.xdist_group("agents_sdk")),
        ("", {"missions_waiter": mission({"action": "reasoning", "tools": [WAIT]})}),
    ],
    ids=["model", "sdk", "node"],
)
async def test_a_model_gets_the_value_or_hears_of_the_timeout(project, server, code, files):
    timeouts = [calls((WAIT, {"name": "paid", "timeout": timeout})) for timeout in (0, 30, "30", "1m")]
    server.script = [calls((WAIT, {"name": "paid", "timeout": None})), *timeouts, "Done"]
    async with project(code, **files) as world:
        began = world.now
        session = world.start_mission("waiter", {}) if world.catalog.missions else await world.delegate("waiter", "Go")
        await world.settle()
        world.kill_worker()
        send(world, session, "other", 1)
        send(world, session, "paid", {"amount": 5})
        assert await world.result(session) == "Done"
        assert world.now == began + 120
    value, *errors = told(server.requests[-1])
    assert json.loads(value) == {"amount": 5}
    assert ["timeout: paid" in error for error in errors] == [True] * 4


async def test_wrong_and_denied_calls_are_errors_for_the_model(project, server):
    wrong = [{}, {"name": " "}, {"name": "a", "timeout": "soon"}, {"name": "a", "timeout": -1}, {"name": "secret"}]
    server.script = [calls(*((WAIT, args) for args in wrong)), "Done"]
    async with project("", agents_waiter=WAITER, project=DENY) as world:
        assert await world.result(await world.delegate("waiter", "Go")) == "Done"
    assert codes(server.requests[-1]) == [*["invalid"] * 4, "denied"]


async def test_it_is_never_offered_unasked(project, server):
    server.script = lambda request: "Done" if request.turn else calls((WAIT, {"name": "paid"}))
    async with project(PAY, agents_plain="prompt: Go.", missions_plain=mission({"action": "reasoning"})) as world:
        for session in (await world.delegate("plain", "Go"), world.start_mission("plain", {})):
            await world.result(session)
    assert not any(WAIT in json.dumps(request.body["tools"]) for request in server.requests)
    assert [codes(request) for request in server.requests if request.turn] == [["unknown_tool"]] * 2


async def test_a_projects_own_tool_keeps_the_name_and_its_rules(project, load, server):
    ask = "rules: [{tool: wait_for_signal, action: ask}]"
    with pytest.raises(InvalidDefinitions, match="can only deny a built-in tool"):
        load("", agents_waiter=WAITER, project=ask)
    server.script = [calls((WAIT, {"channel": 7})), "Done"]
    async with project(OWN_TOOL, agents_waiter=WAITER, project=ask) as world:
        session = await world.delegate("waiter", "Go")
        await world.settle()
        assert len(world.requests) == 1
        await world.result(session, lambda request: ("approve", {}))
    assert list(server.requests[0].body["tools"][0]["function"]["parameters"]["properties"]) == ["channel"]
    assert told(server.requests[-1]) == ["own 7"]


async def test_a_node_passes_on_a_checked_value_which_a_retry_keeps(project):
    steps = (
        {"action": "receive", "name": "paid-{{order}}"},
        {"action": "tool_call", "toolName": "pay", "args": {"note": "{{steps.s0.note}}"}},
    )
    policy = {"guardrails": {"input": ["pii"], "output": ["pii"], "onViolation": "sanitize"}}
    async with project(PAY, missions_order=mission(*steps, policyConfig=policy)) as world:
        session = world.start_mission("order", {"order": "ann@example.com"})
        send(world, session, "paid-ann@example.com", {"note": "From bob@example.com"})
        assert (await world.outcome(session)).status == "failed"
        assert await world.result(world.retry(session)) == 1
        assert world.ran == ["From [EMAIL]"] * 2


async def test_a_node_waits_again_by_its_retry_policy_and_then_fails(project):
    retry = {"maxAttempts": 2, "backoffMs": 0}
    step = {"action": "receive", "signal": "{{order}}", "timeout": "1h", "retryPolicy": retry}
    async with project("", missions_order=mission(step), project=DENY) as world:
        session = world.start_mission("order", {"order": 7})
        await world.settle()
        world.pass_time()
        send(world, session, "7", "late")
        assert await world.result(session) == "late"
        for input, code, hours in (
            ({"order": 7}, "timeout", 2),
            ({}, "invalid", 0),
            ({"order": "secret"}, "denied", 0),
        ):
            began = world.now
            assert (await world.outcome(world.start_mission("order", input))).error.code == code
            assert world.now == began + hours * 3600
