"""A retry's receipt has what lies behind the work that it took over."""

from support.scripts import calls
from support.waiting import closed, open_requests


async def approve(client, session):
    [request] = await open_requests(client, session)
    await client.approve(request.id)
    return request.id


async def test_it_reaches_any_depth_through_a_chain_of_retries(client, system, name):
    await client.delegate("lead", name, session=name)
    await approve(client, name)
    await client.result(name)
    await client.result(await client.retry(name))
    system.ledger.open_gate(name)
    last = await client.retry(name)
    assert (await client.result(last)).result == "checked"

    first, receipt = await client.receipt(name), await client.receipt(last)
    for part in ("decisions", "evidence", "best_of"):
        [own], [taken] = getattr(first, part), getattr(receipt, part)
        assert (own.session, own.reused, taken.session, taken.reused) == (name, False, name, True)
        assert all(getattr(own, field) == getattr(taken, field) for field in own.__struct_fields__ if field != "reused")
    rows = system.command("receipt", last).stdout.splitlines()
    assert [row.split()[0] for row in rows if f"(reused from {name})" in row] == ["Evidence", "Decision", "Best-of"]


async def test_it_has_a_models_earlier_turns_and_not_what_was_done_again(client, server, name):
    server.script = lambda request: calls(("sign", {"what": f"turn {request.turn}"})) if request.turn < 3 else "Done"
    session, approved = await client.delegate("clerk", "Go", session=name), []
    for _ in range(2):
        approved.append(await approve(client, session))
        await open_requests(client, session)
        await client.abort(session)
        await closed(client, session)
        session = await client.retry(session)
    approved.append(await approve(client, session))
    assert (await client.result(session)).result == "Done"
    decisions = (await client.receipt(session)).decisions
    assert [(each.id, each.reused) for each in decisions] == list(zip(approved, [True, True, False], strict=True))
