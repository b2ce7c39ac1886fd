"""Processes die, stall and come back, and the ledger says what really ran."""

import asyncio
import collections
import contextlib
import signal
from pathlib import Path

import pytest

from retinue_core.bus.readers import follow_log
from retinue_proto.events import Append
from support.plain import connect
from support.system import BreakableSystem
from support.waiting import open_requests, until

CHILD = """
for n in range(3):
    await ctx.step(write, me + "-steps", [{0}, n])
    await ctx.call(note, me, [{0}, n], then_wait_for=me if n == 1 else "")
return {0}
"""
LEAD = f"""
await ctx.step(write, me + "-steps", "lead")
return [o.result for o in await ctx.join(ctx.delegate("helper", {CHILD!r}.format(n)) for n in range(8))]
"""


@pytest.fixture(scope="module")
def restarting():
    with BreakableSystem(Path(__file__).parent / "project") as running:
        yield running


@pytest.fixture
async def system(restarting):
    """Shared by the tests whose victims come back unchanged, and which read none of its counters."""
    await restarting.ready()
    return restarting


@pytest.mark.parametrize(
    "victim",
    [
        "scheduler",
        "worker",
        *(pytest.param(other, marks=pytest.mark.slow) for other in ("nats", "compiler", "approvals", "projection")),
    ],
)
async def test_a_run_survives_kill_9_and_no_recorded_step_runs_twice(system, name, victim):
    ledger = system.ledger
    async with system.client() as client:
        await client.delegate("script", LEAD, session=name)
        await until(lambda: len(ledger.read(name)) == 16)
        if victim != "worker":
            ledger.open_gate(name)  # The rest of the run then races the crash.
        await system.kill(victim)
        ledger.open_gate(name)
        assert (await client.result(name)).result == list(range(8))
    steps = collections.Counter(map(str, ledger.read(f"{name}-steps")))
    assert (len(steps), set(steps.values())) == (25, {1})
    keys = collections.defaultdict(list)
    for call in ledger.read(name):
        keys[tuple(call["value"])].append(call["key"])
    # Only the calls that the worker was in the middle of run again, with the same key.
    assert {call: len(seen) for call, seen in keys.items()} == {
        (child, n): 1 + (victim == "worker" and n == 1) for child in range(8) for n in range(3)
    }
    assert len({key for seen in keys.values() for key in seen}) == 24


@pytest.mark.slow
async def test_a_brief_published_while_the_compiler_and_scheduler_are_down_runs_later(system):
    async with connect(system.runtime.nats_url) as plain, system.client() as client:
        with system.down("compiler", "scheduler"):
            session = await plain.publish("retinue.delegate.echo", b"Kept")
        assert (await client.result(session)).result["task"] == "Kept"


async def test_a_once_call_that_was_cut_off_goes_to_a_person(system):
    ledger, choices = system.ledger, ("done", "retry", "fail")
    async with system.client() as client:
        for choice in choices:
            await client.delegate("script", "return await ctx.call(send, me, 1, then_wait_for='go')", session=choice)
        await until(lambda: all(map(ledger.read, choices)))
        await system.kill("worker")
        ledger.open_gate("go")
        for choice in choices:
            [request] = await open_requests(client, choice)
            assert (request.kind, request.tool, request.args["ledger"]) == ("unknown_outcome", "send", choice)
            assert ledger.read(choice) == [1]
            await client.decide(request.id, choice, answer="it went" if choice == "done" else None)
        done, retried, failed = [await client.result(choice) for choice in choices]
    assert (done.result, retried.result, failed.error.code) == ("it went", "sent 1", "unknown_outcome")
    assert [len(ledger.read(choice)) for choice in choices] == [1, 2, 1]


@pytest.mark.slow
async def test_a_worker_that_was_suspended_past_its_lease_starts_nothing_more(own_system, name):
    ledger = own_system.ledger
    body = (
        "async def first(): write(me, ['first', os.getpid()]); await gate(me); return os.getpid()\n"
        "pid = await ctx.step(first)\n"
        "await ctx.step(lambda: write(me, ['second', os.getpid()]))\n"
        "return pid"
    )
    async with own_system.client() as client:
        await client.delegate("script", body, session=name)
        await client.delegate("script", "return await ctx.call(send, me, 1, then_wait_for='late')", session="late")
        await until(lambda: ledger.read(name) and ledger.read("late"))
        sleeper = own_system.runtime.pids["worker"]
        with own_system.paused("worker"), own_system.extra("worker") as heir:
            ledger.open_gate(name)
            assert (await client.result(name)).result == heir.pid
            await open_requests(client, "late")
        ledger.open_gate("late")

        # A `once` call's late result is the answer that a person was asked for.
        assert (await client.result("late")).result == "sent 1"
        assert await client.inbox("late") == []
        await until(lambda: own_system.metric("worker", "retinue_worker_attempts") == 0)
        assert (await client.get(name)).result == heir.pid
    assert ledger.read(name) == [["first", sleeper], ["first", heir.pid], ["second", heir.pid]]


@pytest.mark.slow
async def test_blocking_the_event_loop_past_the_lease_does_not_lose_it(own_system, name):
    async with own_system.client() as client:
        assert (await client.run("script", "return await ctx.call(hog, me, 5.5)", session=name)).result == "done"
    assert own_system.metric("scheduler", "retinue_silent_attempts_total") == 0


@pytest.mark.slow
async def test_waits_and_timers_outlast_a_full_restart_that_loses_every_database(own_system, name):
    body = (
        "await ctx.step(write, me, 1); nap = ctx.sleep('1s')\n"
        "said = await ctx.ask_user('Well?'); await nap; return said"
    )
    async with own_system.client() as client:
        earlier = await client.run("echo", "Before")
        await client.delegate("script", body, session=name)
        [request] = await open_requests(client, name)
        cursor = (await client.results()).cursor
    own_system.stop()
    databases = list(own_system.data.glob("*.db*"))
    assert databases
    for database in databases:
        database.unlink()
    own_system.start()
    async with own_system.client() as client:
        assert await client.get(earlier.session) == earlier
        assert await client.inbox() == [request]
        await client.answer(request.id, "Yes")
        assert (await client.result(name)).result == "Yes"
        assert [result.session for result in (await client.results(cursor)).results] == [name]
    assert own_system.ledger.read(name) == [1]


@pytest.mark.slow
async def test_changed_code_blocks_a_task_visibly_until_the_earlier_code_is_back(own_system):
    app = own_system.project / "app.py"
    original = app.read_text()
    bodies = {
        "departs": "await ctx.call(repeat, 'a', len(EVERYONE)); return await ctx.ask_user('Go?')",
        "version": "await ctx.ask_user('Go?'); return await ctx.call(send, me, 1)",
        "schema": "return await ctx.call(refund, me, 1)",
    }
    async with own_system.client() as client:

        async def is_blocked(session, reason):
            tasks = await client.describe(session, map(int, (await client.graph(session)).value["tasks"]))
            return any(reason in (task.blocked or "") for task in tasks)

        for session, body in bodies.items():
            await client.delegate("script", body, session=session)
        requests = await open_requests(client, None, 3)
        app.write_text(
            original.replace('"tight"]', '"tight", "typed"]')
            .replace("@app.tool\nasync def send", '@app.tool(version="2")\nasync def send')
            .replace("amount: int)", "amount: float)")
        )
        await own_system.kill("worker")
        for request in requests:
            await (client.approve(request.id) if request.tool else client.answer(request.id, "Yes"))
        await until(lambda: is_blocked("departs", "departs from its record"))
        await until(lambda: is_blocked("version", "No live worker has the tool send"))
        await until(lambda: is_blocked("schema", "changed its parameters"))
        assert own_system.ledger.read("version") == own_system.ledger.read("schema") == []

        app.write_text(original)
        await own_system.kill("worker")
        assert [(await client.result(session)).result for session in bodies] == ["Yes", "sent 1", 1]


async def assert_epochs_only_rise(stores, up_to):
    """It reads the log from its start, and waits until every partition has reached the epoch `up_to`."""
    epochs = {stores.names.commits(partition): 0 for partition in range(stores.partitions)}
    log = follow_log(stores, "COMMITS", stores.names.commits("*"), 0)
    async with asyncio.timeout(40), contextlib.aclosing(log):
        while min(epochs.values()) < up_to:
            for delivery in await anext(log):
                append = await stores.unpack(delivery.body, Append)
                assert append.epoch >= epochs[delivery.subject], f"a stale owner wrote {delivery.sequence}"
                epochs[delivery.subject] = append.epoch


@pytest.mark.slow
async def test_a_scheduler_that_was_fenced_out_writes_nothing(own_system, name):
    async with own_system.client() as client, own_system.stores() as stores:
        await client.delegate("script", "await ctx.step(gate, me); return await ctx.call(send, me, 1)", session=name)
        with own_system.extra("scheduler") as heir:
            with own_system.paused("scheduler"):
                own_system.ledger.open_gate(name)
                assert (await client.result(name)).result == "sent 1"
                await assert_epochs_only_rise(stores, up_to=2)
            heir.send_signal(signal.SIGTERM)
            assert await asyncio.to_thread(heir.wait, 30) == 0
        # Once it has taken every partition back, nothing is left of its first epoch that could still write.
        await assert_epochs_only_rise(stores, up_to=3)
        assert (await client.run("echo", "Back")).status == "completed"
    assert own_system.ledger.read(name) == [1]
    await until(lambda: own_system.metric("scheduler", "retinue_partitions_owned") == stores.partitions)


@pytest.mark.slow
async def test_an_unreadable_command_is_set_aside_and_a_newer_format_stops_the_system(own_system):
    async with own_system.client() as client, own_system.stores() as stores:
        for partition in range(stores.partitions):
            await stores.append(stores.names.commands(partition), b"\xc1 no message")
        assert (await client.run("echo", "Still going")).status == "completed"
        await until(lambda: own_system.metric("scheduler", "retinue_commands_set_aside_total") == stores.partitions)
        assert await stores.last_sequence("ASIDE") == stores.partitions

        await stores.append(stores.names.commands(0), b"\x92\x63\xc0")
        await until(lambda: not (own_system.data / "runtime.json").exists())
    await until(lambda: "format 99" in own_system.output)


@pytest.mark.slow
async def test_a_secret_in_an_error_is_neither_stored_nor_logged(tmp_path, own_system):
    own_system.stop()
    own_system.env["SOME_API_KEY"] = secret = "sk-0123456789abcdef"
    own_system.start()
    async with own_system.client() as client:
        result = await client.run("script", "await ctx.call(misbehave, 'raise')")
    assert result.error.message == "ValueError: the key is [SOME_API_KEY]"
    own_system.stop()
    assert "Traceback" in (own_system.data / "logs" / "worker.log").read_text()
    assert not [path for path in own_system.data.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()]


@pytest.mark.slow
async def test_an_offer_that_the_broker_lost_is_made_again_long_before_it_would_expire(system, name):
    async with system.client() as client, system.stores() as stores:

        async def is_offered():
            return (await stores.jetstream.stream_info("WORK")).state.messages

        with system.down("worker"):
            await client.delegate("echo", "hello", session=name)
            await until(is_offered)
            await stores.jetstream.purge_stream("WORK")
            await until(is_offered, seconds=30)
        assert (await client.result(name)).status == "completed"
