"""An edited call that a rule gives to other people."""

import json

import pytest

from retinue import RetinueError
from support.waiting import open_requests, until


async def refusal(attempt):
    with pytest.raises(RetinueError) as raised:
        await attempt
    return raised.value


async def test_an_edited_call_runs_only_once_its_new_people_approve(system, client, ask, token_of, hook, slack, name):
    first = await ask(name, "wire", amount=700)
    async with (
        system.client(token=await token_of("manager")) as manager,
        system.client(token=await token_of("support")) as support,
    ):
        assert "pass it on" in (await refusal(manager.approve(first.id, args={"amount": 30}))).message
        for args in (None, {"amount": 600}, {"amount": "few"}):
            assert (await refusal(manager.approve(first.id, args=args, pass_on=True))).code == "invalid"
        passed = await manager.approve(first.id, args={"amount": 30}, note="Less", pass_on=True)
        [second] = await support.inbox(name)
        assert (passed.passed_to, passed.next_request) == (("support",), second.id)
        assert (second.args, second.passed_by, second.next_escalation.to) == ({"amount": 30}, "manager", ("intern",))
        shown = await support.request(second.id)
        assert (shown.asked_args, shown.passed_note, shown.may_decide) == ({"amount": 700}, "Less", True)
        assert not (await manager.request(second.id)).may_decide
        assert (await refusal(manager.approve(second.id))).code == "forbidden"
        assert (await refusal(manager.approve(first.id))).code == "already_decided"
        assert (await refusal(support.approve(second.id, args={"amount": 700}))).code == "forbidden"
        await until(lambda: any(second.id.encode() in post.body for post in hook.posts))
        await until(lambda: any(b"manager passed it on" in post.body for post in slack.posts))
        await support.approve(second.id)
    assert (await client.result(name)).result == 30
    assert [(e.event, e.by, e.passed_to, e.passed_by) for e in (await client.audit(name)).entries] == [
        ("opened", None, None, None),
        ("decided", "manager", ("support",), None),
        ("opened", None, None, "manager"),
        ("decided", "support", None, "manager"),
    ]


async def test_a_retry_gives_the_edit_to_the_same_people(system, client, ask, token_of, name):
    first = await ask(name, "wire", amount=700)
    said = system.command("approve", first.id, "--edit", json.dumps({"amount": 30}), "--pass-on").stdout
    assert "passed on to support" in said
    assert (await client.receipt(name)).decisions[0].passed_to == ("support",)
    await client.abort(name)
    await client.result(name)
    [again] = await open_requests(client, retry := await client.retry(name))
    async with system.client(token=await token_of("manager")) as manager:
        assert again.args == {"amount": 30}
        assert (await refusal(manager.approve(again.id))).code == "forbidden"
        passed = await manager.approve(again.id, pass_on=True)
    await client.approve(passed.next_request)
    assert (await client.result(retry)).result == 30
