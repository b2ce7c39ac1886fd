"""Approvals and questions on a real system."""

import asyncio
import functools

import pytest

import retinue
from support.plain import receive
from support.waiting import open_requests, until

CATCHING = "try:\n    return await ctx.call(refund, me, {})\nexcept retinue.TaskFailed as error:\n    return error.code"


@pytest.fixture(scope="session")
def as_person(system):
    token = functools.cache(system.token)
    return lambda person: system.client(token(person))


async def refusal(call):
    with pytest.raises(retinue.RetinueError) as caught:
        await call
    return caught.value.code


async def test_an_approval_at_any_depth_is_listed_announced_and_decided_once(client, plain, system, as_person, name):
    notices = await plain.listen("retinue.inbox.approval")
    await client.delegate(
        "script", 'return await ctx.delegate("helper", "return await ctx.call(refund, me, 50)")', session=name
    )
    [request] = await open_requests(client, name)
    assert (request.kind, request.path, request.to) == ("approval", ("script", "helper"), ("support",))
    assert (request.tool, request.args) == ("refund", {"ledger": name, "amount": 50})
    assert system.metric("approvals", "retinue_inbox_open", kind="approval") >= 1
    assert {node["state"]["status"] for node in (await client.graph(name)).value["tasks"].values()} == {"waiting"}

    async with as_person("intern") as intern, as_person("support") as support:
        assert await intern.inbox(name) == []
        assert await refusal(intern.approve(request.id)) == "forbidden"
        assert await refusal(support.answer(request.id, "yes")) == "invalid"
        assert system.ledger.read(name) == []
        decision = await support.approve(request.id, note="Fine")
        assert (decision.by, decision.decision, decision.note) == ("support", "approve", "Fine")
        assert await refusal(support.approve(request.id)) == "already_decided"
    assert (await client.result(name)).result == 50
    assert system.ledger.read(name) == [50]
    heard = []
    while len(heard) < 2:
        heard += [notice for notice in [await receive(notices)] if notice["session"] == name]
    assert [(n["event"], n["id"], "args" in n) for n in heard] == [
        ("opened", request.id, False),
        ("closed", request.id, False),
    ]


async def test_of_racing_decisions_exactly_one_wins(client, system, name):
    await client.delegate("script", CATCHING.format(5), session=name)
    [request] = await open_requests(client, name)
    answers = await asyncio.gather(
        *(client.decide(request.id, c) for c in ["reject", "approve"] * 5), return_exceptions=True
    )
    [winner] = [answer for answer in answers if not isinstance(answer, Exception)]
    assert {answer.code for answer in answers if answer is not winner} == {"already_decided"}
    approved = winner.decision == "approve"
    assert (await client.result(name)).result == (5 if approved else "rejected")
    assert system.ledger.read(name) == [5] * approved


async def test_an_edit_meets_the_schema_and_the_rules(client, system, as_person, name):
    await client.delegate("script", CATCHING.format(500), session=name)
    [request] = await open_requests(client, name)
    async with as_person("support") as support:
        for amount, code in [("lots", "invalid"), (9000, "invalid"), (2000, "forbidden")]:
            assert await refusal(support.approve(request.id, args={"ledger": name, "amount": amount})) == code
        await support.approve(request.id, args={"ledger": name, "amount": 50})
    assert (await client.result(name)).result == 50
    assert system.ledger.read(name) == [50]


async def test_a_rule_comes_before_the_tool_and_a_group_may_decide(client, as_person, name):
    await client.delegate("script", CATCHING.format(2000), session=name)
    [request] = await open_requests(client, name)
    assert request.to == ("leads",)
    async with as_person("manager") as manager:
        await manager.reject(request.id)
    assert (await client.result(name)).result == "rejected"


async def test_each_answer_reaches_its_own_question(client, as_person, name):
    body = "return [o.result for o in await ctx.join([ctx.ask_user('First?'), ctx.ask_user('é' * 40_000)])]"
    await client.delegate("script", body, session=name)
    first, second = await open_requests(client, name, 2)
    assert (first.question, second.question) == ("First?", "é" * 40_000)
    async with as_person("intern") as anyone:
        await anyone.answer(second.id, {"n": 2})
        await anyone.answer(first.id, "one")
    assert (await client.result(name)).result == ["one", {"n": 2}]


async def test_a_question_expires(client, name):
    await client.delegate("impatient", "return [await ctx.ask_user('Anyone?')]", session=name)
    strict = await client.run("strict", "await ctx.ask_user('Anyone?')")
    assert (strict.status, strict.error.code) == ("failed", "QuestionTimedOut")
    assert (await client.result(name)).result == [None]
    assert await refusal(client.answer(f"{name}-2", "Late")) == "expired"
    assert await refusal(client.answer(f"{name}-9", "Never asked")) == "invalid"


async def test_an_inbox_longer_than_a_page(client, name):
    await client.delegate("script", "await ctx.join(ctx.ask_user(f'{n}?') for n in range(1100))", session=name)
    requests = await open_requests(client, name, 1100)
    assert [request.question for request in requests] == [f"{n}?" for n in range(1100)]
    await client.abort(name)
    await until(lambda: _is_empty(client, name))


async def _is_empty(client, session):
    return not await client.inbox(session)


async def test_no_token_is_stored_or_logged(client, system, name):
    token = system.token("support")
    async with system.client(token) as support:
        await support.inbox()
    files = [path for path in system.data.rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if token.encode() in path.read_bytes()]
