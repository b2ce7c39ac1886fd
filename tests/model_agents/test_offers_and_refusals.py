"""The built-in tools that a model is offered, and what its definition refuses it."""

import threading

import pytest

from support.scripts import by_agent, calls, delegate, repeat_results, told, who
from support.waiting import open_requests

BRIEF = ["agent", "task", "constraints", "evidence", "deliverable", "stop_conditions", "data", "files"]
ASK_USER = {"ask_user": ["question"]}
TEAMWORK = {"ask_colleague": ["agent", "question"], "board_post": ["text"], "board_read": []}


@pytest.mark.parametrize(
    ("agent", "offered"),
    [
        ("typed", ASK_USER),
        ("aloof", {"delegate": BRIEF}),
        ("ping", {"delegate": BRIEF, "handoff": ["agent"], **ASK_USER, **TEAMWORK}),
        ("a", {"ask_colleague": ["agent", "question"], "ask_user": ["question"]}),
        ("worker", ASK_USER | TEAMWORK),
    ],
)
async def test_built_in_tools_and_their_parameters(client, server, agent, offered):
    server.script = ['{"n": 1}']
    await client.run(agent, "Go")
    functions = [tool["function"] for tool in server.requests[0].body.get("tools", ())]
    own = {"lookup", "refund", "send", "erase"}
    assert {f["name"]: list(f["parameters"]["properties"]) for f in functions if f["name"] not in own} == offered


async def test_a_child_has_the_default_tools_and_a_switch_holds_for_its_own_agent_alone(client, server):
    tries = calls(("board_post", {"text": "Hi"}), ("ask_colleague", {"agent": "parent", "question": "Well?"}))
    script = by_agent(aloof=[calls(delegate("legal")), tries, "Done"], legal=[tries, "Done"])
    server.script = lambda request: "Fine" if "Your colleague" in request.user_text else script(request)
    await client.run("aloof", "Go")
    _, child, answer, told_child, _, told_lead = server.requests
    assert (set(child.tools), answer.tools) == ({"lookup", *ASK_USER, *TEAMWORK}, [])
    assert told(told_child)[-1] == "Fine" and "unknown_tool" not in told(told_child)[0]
    assert all("unknown_tool" in result for result in told(told_lead)[-2:])


async def test_the_switches_hold_for_a_python_agent(client):
    assert (await client.run("recluse", "Go")).result == ["not_allowed"] * 4


async def test_a_lead_with_the_default_tools_fits_in_2000_tokens(client, server):
    server.script = ["Done"]
    assert (await client.run("modest", "What went wrong with the orders last week?")).result == "Done"
    assert len(server.requests[0].tools) == 5 and server.requests[0].max_tokens > 300


async def test_a_bad_brief_is_recorded_and_goes_back_to_the_model_with_its_code(client, server, name):
    briefs = {
        "invalid": {"task": " "},
        "oversized": {"task": "x" * 70_000},
        "missing": {"evidence": [{"source_id": "nothing", "revision": "r1"}]},
        "stale": {"evidence": [{"source_id": "policy", "revision": "r0"}]},
    }
    server.script = [calls(*(delegate("worker", **brief) for brief in briefs.values()), output_tokens=10), "Done"]
    await client.run("middle", "Go", session=name)
    assert [who(request) for request in server.requests] == ["middle"] * 2
    assert all(f"{code}: " in result for code, result in zip(briefs, told(server.requests[1]), strict=True))
    recorded = await client.describe(name, range(2, 6))
    assert [(task.status, task.error.code) for task in recorded] == [("refused", code) for code in briefs]


async def test_a_child_that_could_make_no_request_is_refused(client, server, name):
    server.script = [calls(delegate("worker"))]
    await client.run("thrifty", "Go", session=name)
    [child] = await client.describe(name, [2])
    assert (child.status, child.error.code, len(server.requests)) == ("refused", "budget", 1)


async def test_only_a_listed_colleague_is_asked_and_the_answer_is_not_awaited_for_ever(client, server):
    over = threading.Event()
    asking = [("ask_colleague", {"agent": agent, "question": "Well?"}) for agent in ("legal", "worker")]
    script = by_agent(picky=[calls(delegate("worker"), *asking), repeat_results], worker=["Done"])
    server.script = lambda request: (over.wait(30) and "Late") if "Well?" in request.user_text else script(request)
    _, unlisted, late = (await client.run("picky", "Go")).result.split(" | ")
    over.set()
    assert ("not_allowed: picky may ask only: worker" in unlisted, "timeout: " in late) == (True, True)


async def test_approval_true_is_for_anyone_with_a_token_and_has_no_ladder(client, system, server, name):
    server.script = [calls(("notify", {"ledger": name})), "Done"]
    await client.delegate("solo", "Go", session=name)
    [request] = await open_requests(client, name)
    assert (request.to, request.next_escalation) == ((), None)
    async with system.client(system.token("support")) as anyone:
        await anyone.approve(request.id)
    assert ((await client.result(name)).result, system.ledger.read(name)) == ("Done", ["notified"])


async def test_a_model_is_told_of_an_edit_and_of_a_rejection(client, server, name):
    server.script = [calls(*[("refund", {"ledger": name, "amount": 500})] * 2), "Done"]
    await client.delegate("solo", "Go", session=name)
    first, second = await open_requests(client, name, 2)
    await client.approve(first.id, args={"ledger": name, "amount": 50})
    await client.reject(second.id, note="Twice")
    assert (await client.result(name)).result == "Done"
    edited, rejected = told(server.requests[1])
    assert ('"amount":50}' in edited, "Rejected by owner: Twice" in rejected) == (True, True)


async def test_a_cost_limit_on_a_model_of_unknown_price_sends_nothing(client, server):
    error = (await client.run("unpriced", "Go")).error
    assert (error.code, "price: {" in error.message, server.requests) == ("unknown_price", True, [])


async def test_a_small_token_limit_lets_a_short_request_through_and_says_what_a_long_one_needs(client, server):
    server.script = ["Done"]
    assert (await client.run("tiny", "Go")).result == "Done"
    error = (await client.run("tiny", "Go " * 500)).error
    assert (error.code, "may take up to" in error.message, len(server.requests)) == ("budget", True, 1)


async def test_tokens_and_cost_are_counted_by_model(client, system, server):
    def counted():
        tokens = [
            system.metric("worker", "retinue_model_tokens_total", model="plain", direction=d)
            for d in ("input", "output")
        ]
        return [*tokens, system.metric("worker", "retinue_model_cost_usd_total", model="plain")]

    server.script, before = ["Done"], counted()
    usage = (await client.run("legal", "Go")).usage
    added = [now - then for now, then in zip(counted(), before, strict=True)]
    assert added == pytest.approx([usage.input_tokens, usage.output_tokens, usage.cost_usd]) and all(added)
