"""Limits that a model cannot talk its way past."""

import json
import threading

import pytest

import retinue
from support.scripts import by_agent, calls, delegate, repeat_results, told, who
from support.waiting import open_requests, until

LOOKUP = ("lookup", {"key": "k"})
OTHER = {"ping": "pong", "pong": "ping"}


@pytest.mark.parametrize("tool", ["delegate", "handoff"])
@pytest.mark.slow
async def test_two_agents_that_always_pass_work_on_stop_at_the_limit_across_a_restart(own_system, server, name, tool):
    halfway, go_on = threading.Event(), threading.Event()

    def script(request):
        if len(server.requests) == 3:
            halfway.set()
            go_on.wait(30)
        if any("max_depth" in result for result in told(request)):
            return told(request)[-1]
        return calls((tool, {"agent": OTHER[who(request)]} | ({"task": "Go"} if tool == "delegate" else {})))

    server.script = script
    async with own_system.client() as client:
        await client.delegate("ping", "Go", session=name)
        await until(halfway.is_set)
        await own_system.kill("worker")
        go_on.set()
        result = await client.result(name)
    assert "The chain ping > pong > ping > pong > ping would pass delegation.max_depth" in result.result
    assert result.usage.requests == len(server.requests)


@pytest.mark.slow
async def test_agents_that_never_give_up_end_with_no_limit_configured(client, server):
    server.script = lambda request: calls(("handoff", {"agent": OTHER[who(request)]}))
    result = await client.run("ping", "Go")
    assert (result.error.code, len(server.requests)) == ("budget", 25)
    assert "ping > pong > ping > pong" in result.error.message

    server.requests.clear()
    server.script = lambda request: calls(delegate(OTHER[who(request)]))
    result = await client.run("ping", "Go")
    assert (result.error.code, len(server.requests), result.usage.requests) == ("budget", 500, 500)


@pytest.mark.slow
async def test_eight_children_on_three_workers_share_nine_requests_though_one_worker_dies(own_system, server, name):
    held = threading.Event()

    def work(request):
        held.wait(60)
        return calls(LOOKUP, input_tokens=10, output_tokens=1)

    server.script = by_agent(nine=[calls(*[delegate("worker")] * 8, input_tokens=10, output_tokens=1)], worker=[work])
    slots = {"RETINUE_WORKER_SLOTS": "4"}  # One session gets all but the last.
    async with own_system.client() as client:
        with own_system.paused("worker"), own_system.extra("worker", **slots) as doomed:
            await client.delegate("nine", "Go", session=name)
            await until(lambda: len(server.requests) == 4)
            doomed.kill()  # While it is alone: the slots of other workers would let the session have its last.
            with own_system.extra("worker", **slots), own_system.extra("worker", **slots):
                await until(lambda: len(server.requests) == 9)
                held.set()
                result = await client.result(name)
        children = await client.describe(name, range(2, 10))
    assert (result.error.code, len(server.requests), result.usage.requests) == ("budget", 9, 9)
    # Three requests were in the worker that died, so nobody heard what they used.
    assert result.usage.total_tokens == 6 * 11
    assert sum(child.usage.total_tokens for child in children) == 5 * 11


async def test_parallel_children_cannot_overshoot_a_token_limit(client, server):
    def spend_all_that_is_allowed(request):
        return calls(LOOKUP, input_tokens=500, output_tokens=request.max_tokens - 1)

    server.script = by_agent(frugal=[calls(*[delegate("worker")] * 8)], worker=[spend_all_that_is_allowed])
    result = await client.run("frugal", "Go")
    assert result.error.code == "budget"
    assert 50_000 < result.usage.total_tokens <= 60_000


async def test_a_cost_limit_lowers_max_tokens_and_then_stops(client, server):
    server.script = lambda request: calls(LOOKUP, input_tokens=200, output_tokens=min(request.max_tokens, 400))
    result = await client.run("cheap", "Go")
    assert result.error.code == "budget"
    assert 4 <= result.usage.cost_usd <= 5
    assert server.requests[0].max_tokens < 2500


async def test_a_tool_call_limit_stops_the_job_and_keeps_finished_results(client, server, name):
    server.script = lambda request: calls(LOOKUP)
    result = await client.run("few-tools", "Go", session=name)
    assert (result.error.code, result.usage.tool_calls) == ("budget", 2)
    assert [task.result for task in await client.describe(name, [2, 3])] == [{"found": "k"}] * 2


async def test_a_person_can_grant_more_or_refuse(client, system, server, name):
    server.script = lambda request: calls(LOOKUP)
    await client.delegate("asking", "Go", session=name)
    [request] = await open_requests(client, name)
    assert (request.kind, len(server.requests)) == ("budget", 1)
    with pytest.raises(retinue.RetinueError, match="invalid"):
        await client.approve(request.id, args={"max_requests": -1})
    with pytest.raises(retinue.RetinueError, match="is for more of max_requests"):
        await client.approve(request.id, args={"max_tool_calls": 5})
    assert system.command("approve", request.id, "--edit", '{"max_requests": 2}').returncode == 0
    [request] = await open_requests(client, name)
    assert len(server.requests) == 3
    await client.reject(request.id)
    assert ((await client.result(name)).error.code, len(server.requests)) == ("budget", 3)


async def test_a_timeout_ends_the_job_and_withdraws_its_request(client, server, name):
    server.script = [calls(("refund", {"ledger": name, "amount": 1}))]
    error = (await client.run("hasty", "Go", session=name)).error
    assert (error.code, "hasty reached its timeout (2 s)" in error.message) == ("budget", True)
    assert await client.inbox(name) == []


async def test_a_person_can_grant_more_time_and_a_refusal_runs_the_abort_handler(client, system, name):
    async def request_for_time():
        return next((request for request in await client.inbox(name) if request.kind == "budget"), None)

    await client.delegate("slow", "Go", session=name)
    first = await until(request_for_time)
    for wrong in (600, "soon", "0s", "99999d"):
        with pytest.raises(retinue.RetinueError, match="invalid: A grant says"):
            await client.decide(first.id, "approve", args={"timeout": wrong})
    await client.decide(first.id, "approve", args={"timeout": "500ms"})
    second = await until(request_for_time)
    assert "slow reached its timeout (1.5 s)" in second.question
    await client.reject(second.id)
    result = await client.result(name)
    assert (result.status, result.error.code, system.ledger.read(name)) == ("failed", "budget", ["tidied"])


async def test_a_denied_tool_never_runs_through_a_child_a_handoff_or_a_candidate(client, system, server, name):
    erasing = [calls(("erase", {"ledger": name})), repeat_results]
    server.script = by_agent(
        lead=[calls(delegate("worker")), repeat_results],
        graded=[calls(delegate("writer")), repeat_results],
        front=[calls(("handoff", {"agent": "billing"}))],
        billing=[None, erasing[0], lambda request: json.dumps({"ticket": told(request)})],
        worker=erasing,
        writer=erasing,
    )
    for agent in ("lead", "graded", "front"):
        assert "Do without it" in str((await client.run(agent, "Go")).result)
    assert system.ledger.read(name) == []
