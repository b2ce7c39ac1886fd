"""Hand-offs, best-of, colleagues and the board."""

import json
import threading

from retinue.testing import ScriptedFailure
from support.scripts import by_agent, calls, delegate, repeat_results, told, who
from support.waiting import open_requests, until


def ask(agent, question="Well?"):
    return "ask_colleague", {"agent": agent, "question": question}


def is_question(request):
    return "asks you this" in request.user_text


async def test_of_two_handoffs_in_a_turn_the_first_wins_and_the_first_contract_holds(client, system, server, name):
    turn = calls(("handoff", {"agent": "billing"}), ("lookup", {"key": "k"}), ("handoff", {"agent": "legal"}))
    refund = calls(("refund", {"ledger": name, "amount": 5}))
    server.script = by_agent(front=[turn], billing=[None, refund, '{"amount": 5}', '{"ticket": 1}'])
    await client.delegate("front", "Go", session=name)
    [request] = await open_requests(client, name)
    assert request.path == ("front", "billing")
    await client.approve(request.id)
    assert (await client.result(name)).result == {"ticket": 1}
    taken_over = server.requests[1]
    assert (who(taken_over), taken_over.model, taken_over.tools) == ("billing", "gpt", ["refund", "erase", "ask_user"])
    won, found, lost = told(taken_over)
    assert ("billing has this conversation" in won, found, "earlier hand-off" in lost) == (True, '{"found":"k"}', True)


async def test_a_judge_picks_among_the_candidates_that_finished(client, server, name):
    def script(request):
        if who(request) == "writer":
            return ScriptedFailure(400) if request.model == "gpt" else f"By {request.model}"
        if who(request) == "judged":
            return repeat_results(request) or calls(delegate("writer", "A poem"), delegate("writer", "Another"))
        assert all(text in request.user_text for text in ("Prefer rhymes", "A poem", "By plain", "By claude"))
        return '{"scores": [3, 8.5]}'

    server.script = script
    best, refused = (await client.run("judged", "Go", session=name)).result.split(" | ")
    assert (best, "max_children" in refused) == ("By claude", True)
    [contest] = await client.describe(name, [2])
    assert (contest.kind, contest.scores, contest.usage.requests) == ("best_of", {4: 3, 6: 8.5}, 4)
    receipt = await client.receipt(name)
    assert ([best_of.scores for best_of in receipt.best_of], receipt.evidence) == ([contest.scores], [])


async def test_a_grader_picks_and_a_best_of_with_no_finisher_fails(client, server, name):
    lead = [calls(delegate("writer")), repeat_results]
    server.script = by_agent(graded=lead, writer=[lambda request: request.model])
    assert (await client.run("graded", "Go", session=name)).result == "claude"
    assert (await client.describe(name, [2]))[0].scores == {3: 5, 4: 3, 5: 6}
    server.script = by_agent(graded=lead, writer=[ScriptedFailure(400, "No")])
    assert "All 3 candidates failed" in (await client.run("graded", "Go")).result


async def test_colleagues_answer_while_they_wait_and_others_fail_at_once(client, server, name):
    aborted, both_asked = threading.Event(), threading.Barrier(2, timeout=30)
    stay = calls(("ask_user", {"question": "Stay a while?"}))
    questions = {"a": calls(*map(ask, ["parent", "b", "worker", "nobody", "hermit"])), "b": calls(ask("a"))}

    def script(request):
        agent = who(request)
        if is_question(request):
            assert request.tools == []
            return f"{agent} was told {request.user_text.split()[0]}"
        if agent == "lead":
            return repeat_results(request) or calls(delegate("a", "A!"), delegate("b", "B!"), delegate("worker"))
        if agent == "worker" or request.turn == 1:
            return stay
        if request.turn == 0:
            aborted.wait(30)
            both_asked.wait()
            return questions[agent]
        return json.dumps(told(request)[:-1])

    server.script = script
    await client.delegate("lead", "Lead!", session=name)
    await open_requests(client, name)
    await client.abort(name, task=4)
    aborted.set()
    for request in await open_requests(client, name, 2):
        await client.answer(request.id, "No")
    from_a, from_b, _ = (await client.result(name)).result.split(" | ")
    parent, sibling, *errors = json.loads(from_a)
    assert (parent, sibling) == ("lead was told Lead!", "b was told B!")
    assert json.loads(from_b) == ["a was told A!"]
    codes = ["no_colleague", "no_colleague", "colleague_refuses"]
    assert all(code in error for code, error in zip(codes, errors, strict=True))


async def test_questions_are_counted(client, server):
    def asking(request):
        return repeat_results(request) or calls(*[ask("parent")] * 7)

    script = by_agent(lead=[calls(delegate("a")), repeat_results], a=[asking])
    server.script = lambda request: "Yes" if is_question(request) else script(request)
    *answers, last = (await client.run("lead", "Go")).result.split(" | ")
    assert (answers, "max_questions" in last) == (["Yes"] * 6, True)


async def test_python_and_model_agents_ask_each_other_and_share_a_board(client, server):
    working = [calls(ask("parent", "Hello"), ("board_post", {"text": "The worker is here."})), repeat_results]
    script = by_agent(lead=[calls(delegate("coder")), repeat_results], worker=working)
    server.script = lambda request: "The plan" if is_question(request) else script(request)
    assert json.loads((await client.run("lead", "Go")).result) == [
        "The plan",
        "The coder tells worker: Hello | Posted.",
        [{"agent": "coder", "text": "The coder is here."}, {"agent": "worker", "text": "The worker is here."}],
    ]
    server.script = [calls(("board_read", {})), "Done"]
    await client.run("lead", "Another session")
    await until(lambda: told(server.requests[-1]) == ["[]"])
