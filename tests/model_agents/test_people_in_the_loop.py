"""Approvals, aborts and retries in trees of model-driven agents."""

import threading

import pytest

import retinue
from retinue.testing import ScriptedFailure
from support.scripts import by_agent, calls, delegate, repeat_results, told, who
from support.waiting import closed, open_requests, until

LOOKUP = ("lookup", {"key": "k"})


def refund(ledger, amount):
    return "refund", {"ledger": ledger, "amount": amount}


def three_levels(*worker):
    return by_agent(
        lead=[calls(delegate("middle")), repeat_results],
        middle=[calls(delegate("worker")), repeat_results],
        worker=[*worker, repeat_results],
    )


async def test_a_grandchilds_gated_call_holds_three_jobs_and_its_plain_call_runs_once(client, system, server, name):
    server.script = three_levels(calls(("send", {"ledger": name}), refund(name, 5)))
    await client.delegate("lead", "Go", session=name)
    [request] = await open_requests(client, name)
    await until(lambda: system.ledger.read(name))
    nodes = (await client.graph(name)).value["tasks"].values()
    assert [node["state"]["status"] for node in nodes if node["kind"] == "agent"] == ["waiting"] * 3
    assert request.path == ("lead", "middle", "worker")
    await client.approve(request.id)
    assert ((await client.result(name)).result, system.ledger.read(name)) == ("sent | 5", ["sent", 5])


async def test_an_edit_is_paid_and_the_same_call_again_needs_a_new_approval(client, system, server, name):
    server.script = [calls(refund(name, 500)), calls(refund(name, 500)), "Done"]
    await client.delegate("solo", "Go", session=name)
    [first] = await open_requests(client, name)
    with pytest.raises(retinue.RetinueError, match="invalid"):
        await client.approve(first.id, args={"ledger": name, "amount": "fifty"})
    assert await client.inbox(name) == [first]
    await client.approve(first.id, args={"ledger": name, "amount": 50})
    [second] = await open_requests(client, name)
    assert (second.id != first.id, second.args["amount"], system.ledger.read(name)) == (True, 500, [50])
    await client.reject(second.id)
    assert ((await client.result(name)).result, system.ledger.read(name)) == ("Done", [50])


async def test_an_abort_of_three_levels_stops_every_leaf_and_keeps_finished_results(client, server, name):
    about_to_delegate, go_on = threading.Event(), threading.Event()

    def script(request):
        if who(request) == "lead":
            return calls(delegate("worker", "Finish"), delegate("middle", "Spread"), delegate("middle", "Late"))
        if request.user_text == "Late":
            about_to_delegate.set()
            go_on.wait(30)
            return calls(delegate("worker", "Never"))
        turns = {"Spread": [delegate("worker", "Loop"), delegate("worker", "Pay")], "Pay": [refund(name, 5)]}
        if request.user_text == "Loop" and request.turn == 3:
            go_on.wait(30)
        return "Kept" if request.user_text == "Finish" else calls(*turns.get(request.user_text, [LOOKUP]))

    async def first_has_finished():
        return (await client.describe(name, [2]))[0].result == "Kept"

    server.script = script
    await client.delegate("lead", "Go", session=name)
    [request] = await open_requests(client, name)
    await until(lambda: about_to_delegate.is_set() and any(seen.turn == 3 for seen in server.requests))
    await until(first_has_finished)
    await client.abort(name)
    go_on.set()
    await closed(client, name)
    result = await client.get(name)
    assert (result.status, result.usage.requests, await first_has_finished()) == ("aborted", 9, True)
    assert "Never" not in [seen.user_text for seen in server.requests]
    with pytest.raises(retinue.RetinueError, match="withdrawn"):
        await client.approve(request.id)


async def test_a_provider_outage_fails_with_its_cause_and_a_retry_starts_at_the_failed_step(
    client, system, server, name
):
    working = three_levels(calls(("send", {"ledger": name}), ("lookup", {"key": 5})))
    seen_retrying = threading.Event()

    def broken(request):
        if request.turn == 0:
            return working(request)
        return ScriptedFailure(404, "On fire") if seen_retrying.is_set() else ScriptedFailure(503, retry_after=1)

    async def retrying():
        return [task for task in (await client.why(name)).tasks if task.waits_for == "retry"]

    server.script = broken
    await client.delegate("lead", "Go", session=name)
    assert "model_unavailable" in (await until(retrying))[0].reason
    seen_retrying.set()
    result = await client.result(name)
    assert (result.error.code, "On fire" in result.error.message) == ("model_request", True)

    server.requests.clear()
    server.script = working
    retried = await client.result(await client.retry(name))
    assert retried.result.startswith("sent | ")
    assert [(who(request), request.turn) for request in server.requests] == [("worker", 1), ("middle", 1), ("lead", 1)]
    assert system.ledger.read(name) == ["sent"]


async def test_a_retry_keeps_an_earlier_handoff_and_a_rejection_that_the_model_has_heard(client, server, name):
    down = ScriptedFailure(400, "No")
    server.script = by_agent(
        front=[calls(("handoff", {"agent": "billing"}))], billing=[None, calls(refund(name, 5)), down]
    )
    await client.delegate("front", "Go", session=name)
    await client.reject((await open_requests(client, name))[0].id)
    assert (await client.result(name)).status == "failed"
    server.requests.clear()
    server.script = ['{"ticket": 1}']
    assert (await client.result(await client.retry(name))).result == {"ticket": 1}
    [request] = server.requests
    assert (who(request), "Rejected" in told(request)[-1]) == ("billing", True)
