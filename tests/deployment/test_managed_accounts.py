"""Accounts with the limits that managed NATS services set."""

import asyncio
import contextlib

import pytest

import retinue
from deployment.conftest import PROJECT
from retinue_cli.checkup.namespace import streams_of
from retinue_cli.connect import open_stores
from retinue_core.bus.admission import Admission
from retinue_core.bus.connection import is_full_store
from retinue_core.bus.readers import follow_log, follow_queue, is_following
from retinue_core.config.settings import Settings
from support.system import BreakableSystem
from support.waiting import until

MIB = 2**20
STREAMS = 13  # Without LOGS.
STRICT = f"max_bytes_required: true, max_mem: 0, max_file: 100MB, disk_max_stream_bytes: 20MB, max_streams: {STREAMS}"


@pytest.fixture
def account(start_broker, tmp_path):
    def start(limits, server=""):
        broker = start_broker(f"""
            jetstream {{store_dir: ".", {server} limits {{max_request_batch: 100, duplicate_window: "30s"}}}}
            accounts {{A {{jetstream {{{limits}}}, users: [{{user: a, password: a}}]}}}}
            no_auth_user: a
        """)
        return Settings(nats_url=broker.url, data=str(tmp_path))

    return start


@pytest.mark.slow
async def test_a_system_runs_on_a_strict_account(account):
    url = account(STRICT).nats_url
    with BreakableSystem(PROJECT, env={"RETINUE_NATS_URL": url}):
        async with retinue.Client(url) as client:
            script = "return await ctx.join([ctx.call(repeat, 'x', size) for size in range(0, 60_000, 200)])"
            outcomes = (await client.run("script", script)).result
    assert [len(outcome["result"]) for outcome in outcomes] == list(range(0, 60_000, 200))


@pytest.mark.parametrize(
    ("limits", "server", "work_storage"),
    [
        (STRICT, "", "file"),
        ("max_bytes_required: true, max_mem: 8MB, max_file: 50MB", "", "memory"),
        ("max_bytes_required: true", "max_file_store: 1GB,", "memory"),
        ("max_file: 50MB", "max_memory_store: 0,", "file"),
    ],
)
async def test_services_that_start_together_create_streams_that_fit(account, limits, server, work_storage):
    settings = account(limits, server)

    async def open_and_list():
        async with open_stores(settings) as stores:
            return await streams_of(stores)

    streams, *_ = await asyncio.gather(*(open_and_list() for _ in range(5)))
    assert len(streams) == STREAMS + ("LOGS" in streams) and ("LOGS" in streams) == (limits != STRICT)
    assert streams["WORK"].config.storage == work_storage


async def test_pulls_keep_to_the_servers_largest_batch(account):
    async with open_stores(account(STRICT)) as stores:
        subject, seen = stores.names.set_aside("test"), []
        await asyncio.gather(*(stores.append(subject, b"") for _ in range(250)))
        async with contextlib.aclosing(follow_log(stores, "ASIDE", subject, 0)) as batches:
            while len(seen) < 250:
                seen += await asyncio.wait_for(anext(batches), 30)
    assert [delivery.ordinal for delivery in seen] == list(range(1, 251))


async def test_a_stream_that_fills_refuses_requests_and_then_writes_but_forgets_nothing(account):
    settings = account("max_bytes_required: true, max_file: 10MB")
    async with open_stores(settings) as stores:
        admission, subject = Admission(stores, settings), stores.names.commits("filler")
        while not (refusal := (await admission.look()).refusal):
            await stores.append(subject, bytes(MIB // 4))
        assert "the stream COMMITS has" in refusal
        with pytest.raises(retinue.RetinueError) as full:
            for _ in range(10):
                await stores.append(subject, bytes(MIB // 4))
        assert is_full_store(full.value)
        assert (await streams_of(stores))["COMMITS"].state.first_seq == 1


async def test_too_few_streams_is_said_before_any_is_created(account):
    with pytest.raises(retinue.RetinueError, match=f"allows 10 streams and has 0. This namespace needs {STREAMS} more"):
        async with open_stores(account("max_streams: 10")):
            pass


async def test_too_few_consumers_ends_a_service_that_alone_needs_more_and_impairs_one_that_can_wait(account):
    async def room():
        return 1

    def pull(stores, route):
        return asyncio.ensure_future(anext(follow_queue(stores, "WORK", route, room, stores.names.work(route))))

    settings = account("max_consumers: 1")
    async with open_stores(settings) as first, open_stores(settings) as second:
        holding = pull(first, "a")
        assert not is_following(first, "a")
        await until(lambda: is_following(first, "a"))
        with pytest.raises(retinue.RetinueError, match="needs 2 consumers on WORK, and may have 1"):
            await pull(first, "b")
        assert not is_following(first, "a", "b")
        waiting = pull(second, "c")
        await until(lambda: any("max_consumers" in (reader.refusal or "") for reader in second.readers))
        assert not is_following(second, "c")
        holding.cancel()
        await first.jetstream.delete_consumer("WORK", "a")
        await second.append(second.names.work("c"), b"offer")
        assert [delivery.body for delivery in await waiting] == [b"offer"]


@pytest.mark.slow
def test_up_ends_with_the_reason_if_a_worker_needs_more_consumers_than_it_may_have(account):
    system = BreakableSystem(PROJECT, env={"RETINUE_NATS_URL": account("max_consumers: 6").nats_url})
    with pytest.raises(retinue.RetinueError, match="consumers on WORK, and may have 6"), system:
        pass
