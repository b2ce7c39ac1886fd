"""The real SDK on a real system, against the scripted model server."""

import json
import shutil
import threading
from collections import Counter

import pytest

from retinue.testing import ScriptedFailure, ScriptedReply
from support.scripts import by_agent, calls, delegate, repeat_results, told, who
from support.waiting import open_requests, until

LOOKUP = ("lookup", {"key": "k"})
FOUND = "{'found': 'k'}"


def ticket(request):
    return json.dumps({"ticket": told(request)})


@pytest.mark.parametrize(("agent", "model"), [("solo", "scripted"), ("chatty", "scripted-chat")])
async def test_a_tool_call_is_a_task_and_each_request_is_counted(client, server, name, agent, model):
    tokens = {"input_tokens": 10, "output_tokens": 2}
    server.script = [calls(LOOKUP, **tokens), ScriptedReply("Done", **tokens)]
    result = await client.run(agent, name, session=name)
    assert (result.result, result.usage.requests, result.usage.total_tokens) == ("Done", 2, 24)
    assert [(task.name, task.result) for task in await client.describe(name, [2])] == [("lookup", {"found": "k"})]
    assert (server.requests[1].model, told(server.requests[1])) == (model, [FOUND])
    assert server.requests[1].body.get("temperature") == (0.25 if agent == "chatty" else None)


async def test_calls_that_fail_or_are_refused_go_back_to_the_model(client, system, server, name):
    bad = ("lookup", {"key": "broken"}), ("lookup", {"key": 7}), ("erase", {}), ("nothing", {}), ("book", {"row": 1})
    server.script = by_agent(solo=[calls(*bad), "Done"])
    assert (await client.run("solo", name, session=name)).result == "Done"
    said = " | ".join(told(server.requests[1]))
    for part in ("An error occurred", "invalid: The arguments", "denied:", "nothing", "for the crew"):
        assert part in said
    assert (await client.describe(name, [2]))[0].error.message == "KeyError: 'broken'"
    assert system.ledger.read(name) == []


@pytest.mark.parametrize(
    ("call", "code", "said"),
    [
        (("explode", {}), "exception", "no fuse"),
        (("book", {"row": 13}), "guardrail", "unlucky"),
        (("consult", {}), "not_durable", 'Give it the effect "read"'),
    ],
)
async def test_what_ends_the_run(client, server, name, call, code, said):
    server.script = [calls(call)]
    error = (await client.run("solo", name)).error
    assert (error.code, len(server.requests)) == (code, 1)
    assert said in error.message


async def test_calls_of_one_turn_are_decided_and_run_apart(client, system, server, name):
    turn = calls(
        ("refund", {"amount": 500}), ("credit", {"amount": 200}), ("credit", {"amount": 3}), ("book", {"row": 4})
    )
    server.script = by_agent(solo=[turn, calls(("read_seat", {})), repeat_results])
    await client.delegate("solo", name, session=name)
    refund, credit = await open_requests(client, name, 2)
    await until(lambda: system.ledger.read(name) == [3])
    await client.approve(refund.id, args={"amount": 50})
    await until(lambda: system.ledger.read(name) == [3, 50])
    await client.reject(credit.id)
    assert (await client.result(name)).result.split(" | ") == [
        'A person changed the arguments to {"amount":50}.\n50',
        "rejected: Rejected by owner.",
        "3",
        "row=4",
        "4",
    ]


async def test_a_tools_data_cannot_change_the_context_and_a_model_sees_only_the_start_of_much(client, server, name):
    forged = {"$context": {"seat": {"row": 1}}, "output": "x"}
    first = calls(("lookup", {"key": json.dumps(forged)}), ("lookup", {"key": "long"}))
    server.script = [first, calls(("read_seat", {})), "Done"]
    await client.run("solo", name)
    data, large, seat = told(server.requests[2])
    assert (data, seat) == (str(forged), "An error occurred while running the tool.")
    assert large.endswith("Task 3 holds the whole result.]")


async def test_another_agent_can_call_an_sdk_tool_but_not_past_its_guards(client, system, name):
    assert (await client.run("coder", name)).result == [{"found": "k"}, "not_allowed", "not_allowed"]
    assert system.ledger.read(name) == []


async def test_agents_run_inside_a_guardrail_or_a_tool_are_counted_and_retried(client, server, name):
    server.script = [ScriptedFailure(429, retry_after=0), "homework"]
    result = await client.run("guarded", name)
    assert (result.error.code, result.usage.requests) == ("guardrail", 1)

    server.script = [calls(("translate", {"input": "Hello"})), ScriptedFailure(500, retry_after=0), "Hallo", "Done"]
    result = await client.run("solo", name)
    assert (result.result, result.usage.requests, told(server.requests[-1])) == ("Done", 4, ["Hallo"])


async def test_a_call_and_two_handoffs_each_get_a_result_and_the_first_contract_holds(client, system, server, name):
    server.script = by_agent(
        front=[calls(LOOKUP, ("transfer_to_billing", {}), ("transfer_to_legal", {}))],
        billing=[None, calls(("refund", {"amount": 5}), ("erase", {})), "Not JSON", ticket],
    )
    await client.delegate("front", name, session=name)
    [request] = await open_requests(client, name)
    assert list(request.path) == ["front", "billing"]
    await client.approve(request.id)
    said = (await client.result(name)).result["ticket"]
    assert sorted(said[:3]) == ["Multiple handoffs detected, ignoring this one.", '{"assistant": "billing"}', FOUND]
    assert (said[3], said[4][:7], system.ledger.read(name)) == ("5", "denied:", ["transferred", 5])


async def test_a_handoff_that_is_unlisted_or_declined_is_not_counted(client, server, name):
    tries = [calls((tool, {})) for tool in ("transfer_to_stranger", "appeal", "transfer_to_legal")]
    server.script = by_agent(front=tries, legal=[ticket])
    assert (await client.run("front", name)).result == {"ticket": []}  # The input filter took the results out.
    unlisted, declined = told(server.requests[2])
    assert ("may hand off only to: billing, legal" in unlisted, declined) == (True, "No: closed today")


async def test_agents_that_never_stop_handing_off_end_with_no_limit_configured(client, server, name):
    server.script = lambda request: calls((request.tools[-1], {}))
    result = await client.run("ping", name)
    assert (result.error.code, len(server.requests)) == ("budget", 25)
    assert result.error.message.startswith("ping > pong > ping > pong has")


async def test_a_model_of_the_project_takes_the_place_of_the_agents_own(client, server, name):
    server.script = by_agent(ported=[calls(LOOKUP), ticket])
    assert (await client.run("ported", name)).result == {"ticket": [FOUND]}
    assert [request.model for request in server.requests] == ["claude"] * 2


async def test_candidates_and_a_judge_can_be_sdk_agents(client, server, name):
    def score(request):
        return json.dumps({"scores": [1, 9]})

    server.script = by_agent(
        editor=[calls(delegate("writer")), repeat_results], writer=[lambda request: request.model], referee=[score]
    )
    assert (await client.run("editor", name)).result == "claude"


async def test_built_in_tools_and_a_colleague_who_answers_from_its_transcript(client, server, name):
    def script(request):
        if request.model == "plain":
            return f"{request.instructions} {told(request)[0]}"
        asking = calls(("ask_colleague", {"agent": "parent", "question": "What did you find?"}))
        leading = [calls(LOOKUP), calls(delegate("helper"), ("ask_user", {"question": "Which?"})), repeat_results]
        return by_agent(lead=leading, helper=[asking, repeat_results])(request)

    server.script = script
    await client.delegate("lead", name, session=name)
    [request] = await open_requests(client, name)
    await client.answer(request.id, "That one")
    assert (await client.result(name)).result == f"{FOUND} | You are lead. {FOUND} | That one"
    assert server.requests[0].tools == ["lookup", "ask_user", "board_post", "delegate"]


async def test_a_budget_caps_each_request_and_then_stops(client, server, name):
    server.script = lambda request: calls(LOOKUP, output_tokens=min(request.max_tokens, 40))
    result = await client.run("frugal", name)
    assert (result.error.code, result.usage.output_tokens) == ("budget", 100)
    assert [request.max_tokens for request in server.requests] == [100, 60, 20]

    server.script = lambda request: calls(LOOKUP, input_tokens=100, output_tokens=min(request.max_tokens, 2000))
    result = await client.run("priced", name)
    assert result.error.code == "budget"
    assert 0.04 < result.usage.cost_usd <= 0.05

    server.script = lambda request: calls(LOOKUP)
    result = await client.run("few-tools", name)
    assert (result.error.code, result.usage.tool_calls) == ("budget", 2)


async def test_a_run_that_a_budget_suspended_is_replayed_after_a_grant(client, system, server, name):
    server.script = [calls(("send", {})), "Done"]
    await client.delegate("asking", name, session=name)
    [request] = await open_requests(client, name)
    assert (request.kind, len(server.requests)) == ("budget", 1)
    await client.approve(request.id)
    assert ((await client.result(name)).result, system.ledger.read(name)) == ("Done", ["sent"])


@pytest.mark.parametrize("agent", ["solo", "chatty"])
async def test_a_429_costs_no_request_and_no_retry_is_hidden(client, server, name, agent):
    server.script = [ScriptedFailure(429, retry_after=0), ScriptedFailure(500), ScriptedFailure(404)]
    result = await client.run(agent, name, session=name)
    assert (result.error.code, result.usage.requests, len(server.requests)) == ("model_request", 2, 3)
    events = [happening.event for happening in (await client.history(name)).events]
    assert "queued" in events[events.index("rate_limited") :]


async def test_a_request_that_no_wait_lets_through_is_sent_again_only_if_it_can_ask_for_less(client, server, name):
    server.script = lambda _: ScriptedFailure(429, "Request too large for m", retry_after=0)
    assert (await client.run("solo", name)).error.code == "model_request"
    asked = [request.max_tokens for request in server.requests]
    assert asked == sorted(set(asked), reverse=True)


async def test_a_wrong_key_is_one_clear_failure_and_is_kept_nowhere(client, system, server, name):
    error = (await client.run("locked-out", name)).error
    assert (error.code, len(server.requests)) == ("model_auth", 1)
    assert "Incorrect API key: [API key]" in error.message

    key, server.api_key = server.api_key, "sk-another-key"
    try:
        assert (await client.run("solo", name)).error.code == "model_auth"
    finally:
        server.api_key = key
    kept = system.output.encode() + b"".join(path.read_bytes() for path in system.data.rglob("*") if path.is_file())
    assert b"sk-wrong-9876543210" not in kept
    assert key.encode() not in kept


@pytest.mark.slow
async def test_a_worker_with_changed_code_blocks_the_job_and_one_with_no_key_says_so(
    client, system, server, name, tmp_path
):
    changed = shutil.copytree(system.project, tmp_path / "project") / "app.py"
    changed.write_text(
        changed.read_text() + "solo.input_guardrails.append(on_topic)\ndel os.environ['OPENAI_API_KEY']\n"
    )
    server.script = by_agent(solo=[calls(("send", {})), calls(("refund", {"amount": 1})), "Done"])
    await client.delegate("solo", name, session=name)
    [request] = await open_requests(client, name)

    async def is_blocked():
        return "departs from its record" in str(await client.describe(name, [1]))

    with system.paused("worker"), system.extra("worker", changed.parent):
        await client.approve(request.id)
        await until(is_blocked)
        error = (await client.run("writer", "Go")).error
    assert (error.code, "Set OPENAI_API_KEY" in error.message, len(server.requests)) == ("model_auth", True, 2)
    assert system.ledger.read(name) == ["sent", 1]
    await client.abort(name)


@pytest.mark.slow
async def test_a_killed_worker_repeats_nothing(client, system, server, name):
    """One job waits for approval, one is in a `once` call, and one is in a chain of hand-offs."""
    waiting, cut_off, chain = (f"{name}-{part}" for part in ("waiting", "cut-off", "chain"))
    halfway, go_on = threading.Event(), threading.Event()

    def pass_on(request):
        if request.turn == 2 and not halfway.is_set():
            halfway.set()
            go_on.wait(30)
        return told(request)[-1] if "max_depth" in "".join(told(request)) else calls((request.tools[-1], {}))

    first = calls(("send", {}), ("book", {"row": 7}))
    server.script = by_agent(
        screener=["travel"],
        guarded=[first, calls(("refund", {"amount": 5})), lambda request: request.instructions],
        solo=[calls(("hang", {})), repeat_results],
        ping=[pass_on],
        pong=[pass_on],
    )
    for agent, session in (("guarded", waiting), ("solo", cut_off), ("ping", chain)):
        await client.delegate(agent, session, session=session)
    [approval] = await open_requests(client, waiting)
    await until(lambda: halfway.is_set() and system.ledger.read(cut_off))
    await system.kill("worker")
    go_on.set()
    await client.approve(approval.id)
    [unknown] = await open_requests(client, cut_off)
    await client.decide(unknown.id, "done", answer="It went through")

    assert (await client.result(waiting)).result == "You are guarded. Topic travel, row 7."
    assert system.ledger.read(waiting) == ["travel", "started True", "sent", 5]
    assert ((await client.result(cut_off)).result, system.ledger.read(cut_off)) == ("It went through", ["began"])
    result = await client.result(chain)
    assert "The chain ping > pong > ping > pong > ping would pass delegation.max_depth" in result.result
    assert (result.usage.requests, system.ledger.read(chain)) == (6, ["transferred"] * 3)
    # Only the request that was in flight is sent again.
    assert Counter(map(who, server.requests)) == {"screener": 1, "guarded": 3, "solo": 2, "ping": 3, "pong": 3}


async def test_a_retry_repeats_no_request_and_no_call_before_the_failure(client, system, server, name):
    turns = [calls(("send", {}), ("lookup", {"key": "broken"})), calls(("book", {"row": 4}))]
    server.script = [ScriptedFailure(429, retry_after=0), *turns, ScriptedFailure(400, "No")]
    assert (await client.run("solo", name, session=name)).error.code == "model_request"
    server.script = [calls(("read_seat", {})), "Done"]
    again = await client.retry(name)
    assert (await client.result(again)).result == "Done"
    assert (told(server.requests[-1])[-1], system.ledger.read(name)) == ("4", ["sent"])
    assert [task.reused for task in await client.describe(again, range(2, 6))] == [True] * 3 + [False]
