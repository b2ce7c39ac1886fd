"""Tokens and the audit trail."""

import csv
import io
import json
from datetime import datetime, timedelta

import pytest

import retinue
from retinue_core.auth.tokens import revoke_token, revoke_tokens_of
from retinue_proto import limits
from support.waiting import open_requests, until


async def test_a_token_is_listed_and_revoked_at_once(system, token_of):
    first, second, third = [await token_of("leaver") for _ in range(3)]

    async def works(token):
        async with system.client(token) as person:
            try:
                return await person.inbox("none") == []
            except retinue.RetinueError as error:
                assert error.code == "forbidden"
                return False

    listing = system.command("token", "leaver", "--list", "--json").stdout
    ids = [token["id"] for token in json.loads(listing)["tokens"]]
    assert len(ids) == 3 and first not in listing
    assert "revoked" in system.command("token", "--revoke", ids[0]).stdout
    assert [await works(token) for token in (first, second, third, ids[1])] == [False, True, True, False]
    async with system.stores() as stores:
        assert [token.id for token in await revoke_token(stores, second)] == ids[1:2]
        assert [await works(second), await works(third)] == [False, True]
        assert all(token.revoked for token in await revoke_tokens_of(stores, "leaver"))
        assert not await works(third)
        with pytest.raises(retinue.RetinueError, match="no such token"):
            await revoke_token(stores, "")


async def test_the_trail_says_who_decided_what_and_is_shown_to_those_who_could(system, client, ask, token_of, name):
    request = await ask(name, "urgent", amount=500, memo="a;=1+1")
    async with system.client(await token_of("manager")) as manager, system.client(await token_of("intern")) as intern:
        await open_requests(manager, name)
        refused = system.metric("approvals", "retinue_decisions_refused_total", code="forbidden")
        with pytest.raises(retinue.RetinueError, match="forbidden"):
            await intern.approve(request.id)
        assert system.metric("approvals", "retinue_decisions_refused_total", code="forbidden") == refused + 1
        attempt = f'"person": "intern", "request": "{request.id}"'
        await until(lambda: attempt in (system.data / "logs" / "approvals.log").read_text())
        decision = await manager.approve(request.id, args={"amount": 50}, note="=1+1;@a\n-b \x1b[2J")
        assert (await intern.audit(name)).entries == []
        entries = (await manager.audit(name)).entries
    assert entries == (await client.audit(name)).entries
    assert [(e.event, e.to, e.by, e.args["amount"], e.edited_args) for e in entries] == [
        ("opened", ("support",), None, 500, None),
        ("escalated", ("support", "leads"), None, 500, None),
        ("decided", ("support", "leads"), "manager", 500, {"amount": 50}),
    ]
    assert (entries[2].at, entries[2].note) == (decision.at, decision.note)
    since = datetime.fromisoformat(entries[0].at) + timedelta(milliseconds=2)
    assert (await client.audit(name, since=since)).entries == entries[1:]

    lines = system.command("audit", "--session", name, "--after", entries[1].position).stdout.splitlines()
    assert [json.loads(line)["note"] for line in lines] == [decision.note]
    exported = system.command("audit", "--session", name, "--csv", "--since", "24h").stdout
    *_, row = csv.DictReader(io.StringIO(exported))
    assert (row["by"], row["note"]) == ("manager", "'=1+1;'@a\n'-b \\u001b[2J")
    assert ";" not in row["args"]
    assert (json.loads(row["args"]), json.loads(row["edited_args"])) == (entries[2].args, {"amount": 50})


async def test_a_long_trail_comes_in_pages_with_its_withdrawals(client, plain, name):
    count = limits.AUDIT_PAGE // 2 + 5
    await client.delegate("crowd", {"task": str(count)}, session=name)
    await open_requests(client, name, count)
    await client.abort(name)
    await client.result(name)
    first = await client.audit(name)
    rest = await client.audit(name, after=first.cursor)
    assert rest.cursor is None
    assert [entry.event for entry in first.entries + rest.entries] == ["opened"] * count + ["withdrawn"] * count
    assert (await plain.api("audit.list", token="rt_unknown"))["error"]["code"] == "forbidden"
    with pytest.raises(retinue.RetinueError, match="invalid"):
        await client.audit(after="yesterday")
