"""A mission outlives its worker, its projection's database and its own failure."""

import asyncio
import json

import pytest

from mission_runs.plans import anchor, check, echo, effect, mission, plan, sections, step, tasks, think
from support.scripts import calls, repeat_results
from support.waiting import open_requests


@pytest.mark.slow
async def test_a_mission_killed_at_any_node_boundary_runs_no_node_twice(client, system, server, run, name):
    """One session waits at each boundary, so one kill covers them all."""

    def steps(ledger):
        return [
            effect("first", ledger, "to ann@example.com"),
            check("guard", "pii"),
            effect("flaky", ledger, fails=1, retryPolicy={"maxAttempts": 2, "backoffMs": 0}),
            think(task=ledger),
            step("ask", "delegate", agent="pilot", task=ledger),
            effect("last", ledger, "{{steps.first}}"),
        ]

    def config(ledger, boundary):
        route = {"routes": [{"to": "sub"}]}
        anchors = [
            anchor("pick", "router", route, after="ask"),
            anchor("skipped", "tool", {"toolName": "effect", "args": {"ledger": ledger, "value": 0}}, after="pick"),
            anchor("sub", "subgraph", {"graphId": "child", "inputMapping": {"ledger": ledger, "value": "sub"}}),
            anchor("hold", "human", **boundary),
        ]
        anchors[1]["constraints"]["required"] = False
        anchors[2]["constraints"] = {"after": "skipped"}
        policies = {"memory": {"scope": "session"}, "guardrails": {"input": ["calm"], "output": ["secrets"]}}
        return mission(*steps(ledger), anchors=anchors, policies=policies, planner={"strategy": "react"})

    def script(request):
        if "You plan" in request.instructions:
            return plan(effect("planned", name, description="Record"))
        return '{"steps": null}' if "You review" in request.instructions else "Fine"

    server.script = script
    boundaries = [{"before": id} for id in ("first", "guard", "flaky", "think", "ask", "pick")]
    boundaries += [{"after": "sub"}, {"after": "last"}]
    sessions = [f"{name}-{number}" for number in range(len(boundaries))]
    for session, boundary in zip(sessions, boundaries, strict=True):
        await client.start_mission(config(session, boundary), {}, session=session)
    planned = mission(planner={"style": "llm"}, anchors=[anchor("hold", "human", before="planned")])
    await client.start_mission(planned, {}, session=name)
    requests = [(await open_requests(client, session))[0] for session in (*sessions, name)]
    await system.kill("worker")
    await system.ready()
    await asyncio.gather(*(client.approve(request.id) for request in requests))

    for session in sessions:
        assert (await client.result(session)).result == "to [EMAIL]"
        assert system.ledger.read(session) == ["to ann@example.com", "flaky", "flaky", "sub", "to [EMAIL]"]
        worked = [
            task.step for task in await tasks(client, session) if task.kind == "agent" and "review" not in task.name
        ]
        assert worked == ["think", "ask"]
    result = await client.result(name)
    assert (result.result, result.usage.requests, system.ledger.read(name)) == ("planned", 1, ["planned"])


@pytest.mark.slow
async def test_memory_is_rebuilt_from_the_log(client, system, server, run, name):
    server.script = ["Done"]
    await run(mission(echo("a", "neap tides"), name=name, policies={"memory": {}}))
    with system.down("projection"):
        for file in system.data.glob("projection.db*"):
            file.unlink()
    await run(mission(think(task="tides"), name=name, policies={"memory": {}}))
    assert sections(server.requests[0])["recalled note 1"] == "neap tides"


@pytest.mark.slow
async def test_a_retry_reuses_the_steps_that_had_finished(client, system, server, name):
    server.script = lambda request: repeat_results(request) or calls(("effect", {"ledger": name, "value": "tides"}))
    steps = effect("a", name), think(task="tides"), step("sign", "human_input"), effect("b", name, fails=1)
    policies = {"memory": {}, "guardrails": {"input": ["pii"], "output": ["pii"]}}
    await client.start_mission(mission(*steps, name=name, policies=policies), {}, session=name)
    await client.approve((await open_requests(client, name))[0].id)
    assert (await client.result(name)).status == "failed"
    retried = await client.result(await client.retry(name))
    assert (retried.result, retried.usage.requests) == ("b", 0)
    assert system.ledger.read(name) == ["a", "tides", "b", "b"]


@pytest.mark.slow
async def test_a_retry_asks_before_it_repeats_a_call_that_timed_out(client, system, run, name):
    assert (await run(mission(effect("a", name, gate=name, timeout=100)))).error.code == "timeout"
    system.ledger.open_gate(name)
    session = await client.retry(name)
    [request] = await open_requests(client, session)
    await client.approve(request.id)
    assert ("may have taken effect" in request.question, (await client.result(session)).result) == (True, "a")


async def test_a_step_stores_and_reads_the_same_however_long_the_plan(client, system, run, name):
    recalls = system.metric("worker", "retinue_transcript_reads_total")
    steps = [echo(f"s{number}", f"{{{{steps.s{number - 1}}}}}" if number else "x" * 500) for number in range(40)]
    assert (await run(mission(*steps))).result == "x" * 500
    assert system.metric("worker", "retinue_transcript_reads_total") == recalls
    entries = (await client.transcript(name, 1)).entries
    assert len(entries) == 40 and max(len(json.dumps(entry.value)) for entry in entries) < 100
