"""What format 2 was the first to store: how `record` leaves each kind of thing, and how it must go on.

What waits is left twice. The `early` sessions are in a checkpoint, and the `late` ones only in the log after it.
"""

import hashlib

import pytest

import retinue
from support.plain import connect
from support.waiting import open_requests, until

SIDES = ("early", "late")
CONTEXT = {"account": 7}


def token_of(system, person):
    return (system.data / f"{person}.token").read_text()


async def waits_for(client, session, what):
    async def is_waiting():
        return any(task.waits_for == what for task in (await client.why(session)).tasks)

    await until(is_waiting)


async def approve(client, session):
    [request] = await open_requests(client, session)
    await client.approve(request.id)


async def leave_waiting(system, client, side):
    await client.run("talker", "Hello", thread=side, session=f"{side}-said")
    await client.delegate("talker", "Pay", thread=side, session=f"{side}-live")
    await open_requests(client, f"{side}-live")
    await client.delegate("talker", "Quickly", thread=side, session=f"{side}-steering", when_busy="steer")
    await client.delegate("talker", "Thanks", thread=side, session=f"{side}-queued")

    await client.delegate("listener", "Go", session=f"{side}-signals")
    await client.send(f"{side}-signals", "read", 1)
    await client.send(f"{side}-signals", "early", 3, key="once")
    await waits_for(client, f"{side}-signals", "signal")

    for session, awaited in ("holder", "signal"), ("limited", "limit"):
        await client.delegate("single", "Go", session=f"{side}-{session}", labels={"tenant": side})
        await waits_for(client, f"{side}-{session}", awaited)

    async with system.client(token_of(system, "shop")) as shop:
        brief = {"task": "Keep it", "data": [side], "files": [retinue.File.from_bytes(side.encode(), "kept.txt")]}
        options = {"context": CONTEXT, "labels": {"side": side}, "priority": "high"}
        await shop.delegate("keeper", brief, session=f"{side}-kept", **options)
    await client.delegate("changer", "Go", session=f"{side}-changed")
    for session in ("kept", "changed"):
        await waits_for(client, f"{side}-{session}", "signal")

    await client.delegate("caller", {"task": "wire", "data": {"amount": 700}}, session=f"{side}-passed")
    async with system.client(token_of(system, "manager")) as manager:
        [request] = await open_requests(manager, f"{side}-passed")
        await manager.approve(request.id, args={"amount": 30}, note="Less", pass_on=True)

    for agent in ("teller", "reader"):
        await client.delegate(agent, "Go", session=f"{side}-{agent}")
        await open_requests(client, f"{side}-{agent}")

    await client.pause_schedule("yearly")
    await client.trigger_schedule("yearly", new_session=f"{side}-fired")


async def leave_the_rest(client):
    """These rest on closed sessions, which a prune would take."""
    await client.delegate("writer", "Go", session="original")
    await client.answer((await open_requests(client, "original"))[0].id, "First")
    await client.result("original")
    await open_requests(client, await client.fork("original", redo="asker", new_session="forked"))

    assert (await client.run("caller", "ship", session="doubted")).status == "failed"
    await open_requests(client, await client.retry("doubted", new_session="doubted-again"))

    await client.run("talker", "Forget", thread="deleted")
    await client.delete_thread("deleted")


async def finish(system):
    before = len(system.ledger.read("effects"))
    async with system.client() as client, system.client(token_of(system, "support")) as support:
        await _read_people_and_schedule(system, client)
        for side in SIDES:
            await _read_waiting(client, support, side)
            await _finish_waiting(client, support, side)
        await _finish_the_rest(client)
    on_each_side = ["debited 7", "paid R", "paid T", "wired 30"]
    assert sorted(system.ledger.read("effects")[before:]) == sorted([*on_each_side * 2, "shipped"])


async def _read_people_and_schedule(system, client):
    async with connect(system.runtime.nats_url) as plain:
        people = [await plain.api("token.check", token=token_of(system, person)) for person in ("manager", "shop")]
    assert [person["role"] for person in people] == ["approver", "caller"]
    [schedule] = await client.schedules()
    assert (schedule.paused, schedule.last.labels) == (True, {"schedule": "yearly"})
    assert (await client.summary("late-fired")).tasks <= 1, "it waits for the run before it"


async def _read_waiting(client, support, side):
    thread = await client.thread(side)
    assert ([message.content for message in thread.messages[:3]], thread.live) == (
        ["Hello", "Hello", "Pay"],
        f"{side}-live",
    )

    [kept] = (await client.sessions(labels={"side": side}, started_by="shop", text="keep")).sessions
    assert (kept.session, kept.priority) == (f"{side}-kept", "high")
    file = await client.describe_file(hashlib.sha256(side.encode()).hexdigest())
    assert (file.size, file.stored_by) == (len(side), ["shop"])

    assert [task.waits_for for task in (await client.why(f"{side}-limited")).tasks] == ["limit"]

    [request] = await support.inbox(f"{side}-passed")
    shown = await support.request(request.id)
    assert (request.args, request.passed_by) == ({"amount": 30}, "manager")
    assert (shown.asked_args, shown.passed_note) == ({"amount": 700}, "Less")


async def _finish_waiting(client, support, side):
    for session in ("live", "passed", "teller", "reader"):
        await approve(support, f"{side}-{session}")
    for name, value, key in ("early", "A repeat", "once"), ("early", 4, None), ("awaited", 2, None):
        await client.send(f"{side}-signals", name, value, key=key)
    for session in ("holder", "limited", "kept", "changed", "fired"):
        await client.send(f"{side}-{session}", "go", session)

    looked = [side, CONTEXT, {"side": side}]
    expected = {
        "live": "Hello Pay Quickly paid T",
        "steering": "Hello Pay Quickly paid T",
        "queued": "Hello Pay Quickly Thanks paid T",
        "signals": [1, 2, 3, 4],
        "holder": "holder",
        "limited": "limited",
        "kept": [[side], looked, looked],
        "changed": ["changed", True],
        "passed": "wired 30",
        "teller": "Saw debited 7",
        "reader": "<page 0> <page 1> <page 2> <page 3>",
        "fired": "fired",
    }
    assert {session: (await client.result(f"{side}-{session}")).result for session in expected} == expected


async def _finish_the_rest(client):
    assert "Looking at kept.txt" in [record.message for record in (await client.logs("late-kept", task=2)).records]

    assert (await client.summary("forked")).fork_of == "original"
    await client.answer((await open_requests(client, "forked"))[0].id, "Second")
    assert (await client.result("forked")).result == ["drafted", "Second"]

    assert (await client.summary("doubted")).retried_as == "doubted-again"
    with pytest.raises(retinue.RetinueError, match="conflict"):
        await client.retry("doubted")
    [request] = await open_requests(client, "doubted-again")
    assert "may have taken effect" in request.question
    await client.approve(request.id)
    assert (await client.result("doubted-again")).result == "shipped"

    assert {thread.thread for thread in (await client.threads()).threads} == set(SIDES)
    spent = {row.key: row.usage.requests for row in (await client.spend("agent")).rows}
    assert (spent["talker"], spent["teller"]) == (9, 4)
