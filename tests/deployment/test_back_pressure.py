"""A full store or queue refuses new requests, and what was accepted goes on once there is room."""

import asyncio
import contextlib
import json
import signal
import subprocess

import nats.js.errors
import pytest

import retinue
from deployment.brokers import CLEAN_ENVIRONMENT, RETINUE
from deployment.composed import BACKLOG, get
from retinue_cli.checkup.namespace import streams_of
from retinue_cli.commands.doctor import examine
from retinue_cli.connect import open_stores
from retinue_core.bus.admission import Admission
from retinue_core.bus.storage import BrokerStorage
from retinue_core.config.settings import Settings
from retinue_proto.commands import CommandBatch
from support.plain import connect
from support.waiting import closed, until

MIB = 2**20


def is_accepting(composed):
    return "retinue_accepting_requests 1.0" in get(composed.ports["compiler"], "/metrics")


async def refusal(call):
    try:
        await call
    except retinue.RetinueError as error:
        assert error.code == "overloaded"
        return error.message


async def problems(settings):
    return {finding.check: finding.message for finding in await examine(settings) if finding.status == "problem"}


@contextlib.asynccontextmanager
async def store_filled(stores):
    """Somebody else's stream takes the room, and the block's end gives it back."""
    await stores.jetstream.add_stream(name="filler_0", subjects=["filler"])

    async def leave(free):
        while (excess := min(space.free for space in await BrokerStorage(stores.bus).spaces()) - free) > 0:
            try:
                await stores.append("filler", bytes(min(excess, 4 * MIB)))
            except retinue.RetinueError:
                return

    try:
        yield leave
    finally:
        await stores.jetstream.delete_stream("filler_0")


@pytest.mark.slow
async def test_a_filling_store_refuses_requests_while_running_work_commits_and_a_full_one_loses_nothing(composed, name):
    body = "await ctx.call(send, me, 1, then_wait_for=me); return await ctx.call(send, me, 2)"
    early, late = f"{name}-early", f"{name}-late"
    async with composed.stores() as stores, connect(composed.url) as plain, retinue.Client(composed.url) as client:
        for session in (early, late):
            await client.delegate("script", body, session=session)
        await until(lambda: composed.ledger.read(early) and composed.ledger.read(late))
        acknowledged, jetstream = [], plain.nats.jetstream(timeout=1)

        async def publish_until_refused():
            try:
                acknowledged.append(f"s{(await jetstream.publish('retinue.delegate.echo', b'Go')).seq}")
            except nats.js.errors.APIError as error:
                return error.description
            except (nats.js.errors.NoStreamResponseError, TimeoutError):
                return None  # It fell in the moment between INTAKE's closing and the compiler's standing in.

        async with store_filled(stores) as leave:
            await leave(4 * MIB)
            assert "New requests are refused: the store of retinue has" in await until(publish_until_refused)
            assert "retinue prune" in await refusal(client.delegate("echo", "Go"))
            assert await refusal(client.put_source("notes", "r1", "Text"))
            refused = await asyncio.to_thread(composed.command, "delegate", "echo", "Go", "--json")
            assert (refused.returncode, json.loads(refused.stdout)["error"]["code"]) == (1, "overloaded")
            assert "new requests are refused" in (await problems(composed.settings))["storage"]
            composed.ledger.open_gate(early)
            assert (await client.result(early)).result == "sent 2"

            await leave(-MIB)
            composed.ledger.open_gate(late)
            await until(lambda: "store is full" in composed.log("worker"))
            assert "store is full" in (await asyncio.to_thread(composed.command, "token", "owner")).stderr

        assert (await client.result(late)).result == "sent 2"
        assert composed.ledger.read(early) == composed.ledger.read(late) == [1, 2]
        for session in acknowledged:
            assert (await client.result(session)).status == "completed"

        async def is_open():
            return "retinue.delegate.*" in (await streams_of(stores))["INTAKE"].config.subjects

        await until(is_open)
        assert (await plain.run("retinue.delegate.echo", b"Again"))["status"] == "completed"


async def test_a_session_can_be_paused_and_aborted_but_not_retried_while_requests_are_refused(composed, name):
    async with composed.stores() as stores, retinue.Client(composed.url) as client:
        await until(lambda: is_accepting(composed))
        await client.delegate("script", "await ctx.sleep('1d')", session=name)
        async with store_filled(stores) as leave:
            await leave(4 * MIB)
            await until(lambda: not is_accepting(composed))
            assert (await client.pause(name)).paused
            assert not (await client.resume(name)).paused
            await client.abort(name)
            assert (await client.result(name)).status == "aborted"
            await closed(client, name)
            assert await refusal(client.retry(name))
        await until(lambda: is_accepting(composed))


async def test_an_abort_does_not_wait_for_a_deploy(start_broker, tmp_path):
    url = start_broker('jetstream {store_dir: "."}').url
    env = CLEAN_ENVIRONMENT | {"RETINUE_NATS_URL": url, "RETINUE_DATA": str(tmp_path), "RETINUE_METRICS_PORT": "0"}
    with contextlib.ExitStack() as stack:
        for service in ("compiler", "projection"):
            stack.callback(stack.enter_context(subprocess.Popen([*RETINUE, "serve", service], env=env)).kill)
        async with retinue.Client(url, patience=60) as client:
            with pytest.raises(retinue.RetinueError, match="unknown_session"):
                await client.abort("nobody")


@pytest.mark.slow
async def test_requests_stay_in_intake_while_the_scheduler_is_far_behind(composed, name):
    scheduler = composed.processes["scheduler"]
    async with composed.stores() as stores, connect(composed.url) as plain, retinue.Client(composed.url) as client:
        scheduler.send_signal(signal.SIGSTOP)
        try:
            sessions = [await plain.publish("retinue.delegate.echo", b"Before")]
            empty = await stores.pack(CommandBatch("", []))
            for _ in range(BACKLOG):
                await stores.append(stores.names.commands(0), empty)
            await until(lambda: not is_accepting(composed))
            assert "batches of commands behind" in await refusal(client.delegate("echo", "Go", session=name))
            sessions += [await plain.publish("retinue.delegate.echo", b"During") for _ in range(3)]
            assert (await streams_of(stores))["INTAKE"].state.messages >= 3
        finally:
            scheduler.send_signal(signal.SIGCONT)
        assert [(await client.result(session)).status for session in sessions] == ["completed"] * 4
        with pytest.raises(retinue.RetinueError, match="unknown_session"):
            await client.get(name)


async def test_a_limit_that_cannot_be_seen_refuses_requests_once_it_is_met(start_broker, tmp_path):
    settings = Settings(
        nats_url=start_broker('jetstream {store_dir: ".", max_file_store: 1MB}').url, data=str(tmp_path)
    )
    async with open_stores(settings) as stores:
        admission = Admission(stores, settings)
        assert (await admission.look()).refusal is None
        await stores.jetstream.add_stream(name="filler_0", subjects=["filler"])
        with pytest.raises(retinue.RetinueError, match="insufficient resources"):
            for size in [MIB // 4] * 3 + [4096] * 64 + [1] * 200:
                await stores.append("filler", bytes(size))
        assert "store is full" in (await admission.look()).refusal
        await stores.jetstream.delete_stream("filler_0")
        assert (await admission.look()).refusal is None


async def test_intake_alone_cannot_fill_the_store_and_outlives_a_store_that_shrinks(start_broker):
    config = 'jetstream {store_dir: "."}\naccounts {A {jetstream {max_file: 40MB}, users: [{user: a, password: a}]}}'
    broker = start_broker(config)
    settings = Settings(nats_url=broker.url, nats_user="a", nats_password="a")
    async with open_stores(settings) as stores:
        with pytest.raises(retinue.RetinueError, match="maximum bytes exceeded"):
            for _ in range(5):
                await stores.append("retinue.delegate.echo", bytes(MIB // 2))
    # The broker leaves out a stream whose limit it can no longer reserve.
    broker.stop()
    broker.config = config.replace('"."', '".", max_file_store: 2000KB').replace("{max_file: 40MB}", ": enabled")
    broker.start()
    async with open_stores(settings) as stores:
        assert (await streams_of(stores))["INTAKE"].state.messages == 3
