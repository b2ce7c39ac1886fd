"""What a caller is told of an id that is used, pruned or still queued."""

import asyncio

import retinue
from retinue_core.bus.stores import Stores
from retinue_core.retention.pruning import prune
from retinue_projection.queues import Queues
from retinue_proto import limits
from support.asking import refusal
from support.plain import receive
from support.waiting import until


async def test_with_the_scheduler_away_a_used_id_is_a_conflict_and_a_free_one_is_accepted(client, system, name):
    done, failed = (await client.run("echo", "First")).session, (await client.run("payer", name)).session
    with system.paused("scheduler"):
        queued, made_up, _, retry = await asyncio.gather(
            client.delegate("echo", "First", session=name),
            client.delegate("echo", "Mine"),
            client.delegate("echo", "First", session=done),
            client.retry(failed),
        )
        errors = await asyncio.gather(
            *(refusal(client.run("echo", "Second", session=used)) for used in (done, queued, made_up)),
            refusal(client.retry(failed)),
        )
        assert ([error.code for error in errors], retry in errors[-1].message) == (["conflict"] * 4, True)
        assert (await client.get(queued)).status == "live"
        assert (await refusal(client.get(f"{name}-never"))).code == "unknown_session"
    assert [(await client.result(session)).result for session in (queued, made_up)] == ["First", "Mine"]


async def test_with_the_scheduler_away_a_retry_takes_no_used_id_and_controls_are_kept(client, plain, system, name):
    done, failed = (await client.run("echo", "First")).session, (await client.run("payer", name)).session
    with system.paused("scheduler"):
        error, _, held = await asyncio.gather(
            refusal(client.retry(failed, new_session=done)),
            client.delegate("hanger", name, session=name),
            client.delegate("echo", "Held"),
        )
        aborted, paused = await asyncio.gather(client.abort(name), plain.api("session.pause", session=held))
        assert (error.code, aborted.status, paused["error"]["code"]) == ("conflict", "live", "unavailable")
    assert ((await client.result(name)).status, system.ledger.read(name)) == ("aborted", [])

    async def is_paused():
        return (await plain.api("session.describe", session=held)).get("paused")

    await until(is_paused)


async def test_with_the_projection_away_too_only_a_made_up_id_is_accepted(client, system, name):
    await client.run("echo", "First", session=name)
    async with retinue.Client(data=system.data, patience=0) as hasty:
        with system.paused("scheduler", "projection"):
            error, made_up = await asyncio.gather(
                refusal(hasty.run("echo", "Second", session=name)), hasty.delegate("echo", "Mine")
            )
    assert (error.code, (await client.result(made_up)).result) == ("unavailable", "Mine")


async def test_a_request_in_intake_is_live_and_can_be_aborted(client, plain, system, stores, name):
    # Delivered to a reader that never acknowledges them, they stay in INTAKE while the compiler takes calls.
    consumer = (await stores.jetstream.consumer_info("INTAKE", "compiler")).config
    with system.paused("compiler"):
        await stores.jetstream.delete_consumer("INTAKE", "compiler")
        await stores.jetstream.add_consumer("INTAKE", consumer.evolve(durable_name="idle", name="idle"))
    try:
        assigned = await plain.publish("retinue.delegate.hanger", name.encode())
        unused = await plain.publish("retinue.delegate.hanger", name.encode(), {"Retinue-Session": f"{name}-é"})
        for session in (assigned, f"{name}-é"):
            assert (await client.get(session)).status == "live"
            await client.abort(session)
            assert (await client.result(session)).status == "aborted"
        for unknown in (unused, name, "s0", "s" + "9" * 30):
            assert (await refusal(client.get(unknown))).code == "unknown_session"
    finally:
        await stores.jetstream.delete_consumer("INTAKE", "idle")

    async def is_drained():
        return not (await stores.jetstream.stream_info("INTAKE")).state.messages

    await until(is_drained)
    assert (system.ledger.read(name), (await refusal(client.get(unused))).code) == ([], "unknown_session")


async def test_a_queue_is_read_once_and_no_further_than_the_limit(plain, system, stores, name, monkeypatch):
    read, message_at, queues = [], Stores.message_at, Queues(stores)

    def counted(self, stream, sequence):
        read.extend([sequence] * (stream == "INTAKE"))
        return message_at(self, stream, sequence)

    async def publish(*numbers):
        for number in numbers:
            await plain.publish("retinue.delegate.nobody", b"Go", {"Retinue-Session": f"{name}-{number}"})

    monkeypatch.setattr(Stores, "message_at", counted)
    with system.paused("compiler"):
        await publish(0, 1, 2)
        states = [(await queues.find(f"{name}-{number}", 30)).state for number in (2, 3, 4, 0)]
        assert (states, len(read)) == (["in_intake", "unknown", "unknown", "in_intake"], 3)
        monkeypatch.setattr(limits, "INDEXED_REQUESTS", 3)
        await publish(3)
        assert (await queues.find(f"{name}-3", 30)).state == "unsure"


async def test_a_pruned_id_says_so(client, plain, stores, name):
    given = {"gate": name, "amount": 1}
    await client.run("echo", "First", session=name)
    await client.result(mission := await client.start_mission("refund", given))
    await prune(stores, 0)
    for call in (
        client.run("echo", "First", session=name),
        client.start_mission("refund", given, session=mission),
        client.result(name),
    ):
        error = await refusal(call)
        assert (error.code, "has been pruned" in error.message) == ("pruned", True)
    for call in (client.get(name), client.abort(name), client.retry(mission)):
        error = await refusal(call)
        assert (error.code, "has been pruned" in error.message) == ("unknown_session", True)
    assert (await refusal(client.run("echo", "Second", session=name))).code == "conflict"

    results = await plain.listen(f"retinue.result.{name}")
    assigned = await plain.publish("retinue.delegate.echo", b"First", {"Retinue-Session": name})
    assert (await receive(results))["error"]["code"] == (await client.result(assigned)).error.code == "pruned"
    # A closed session that is still there is a plain repeat.
    kept = await client.run("echo", "Kept")
    assert await client.run("echo", "Kept", session=kept.session) == kept
