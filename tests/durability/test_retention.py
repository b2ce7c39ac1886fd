"""Snapshots, pruning, damaged databases and back-ups."""

import asyncio
import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

import retinue
from retinue_core.bus.commands import Commands
from retinue_core.retention import checkpoints, pruning
from retinue_proto import limits
from retinue_proto.commands import Decide
from retinue_proto.lines import ALL_THREADS
from retinue_proto.subjects import partition_of
from retinue_proto.tasks import Decision
from support.system import BreakableSystem
from support.waiting import open_requests, until

PROJECT = Path(__file__).parents[1] / "system" / "project"
CITED = {"source_id": "policy", "revision": "r1"}
WAITING = {
    "task": "big = await ctx.call(repeat, me, 9000); await ctx.step(write, me, 1)\n"
    "return [await ctx.ask_user('Well?'), ctx.evidence[0].text, len(big)]",
    "evidence": CITED,
}


def databases(system):
    return list(system.data.glob("*.db*"))


async def finish_waiting(system, name):
    async with system.client() as client:
        await client.answer((await open_requests(client, name))[0].id, "Yes")
        assert (await client.result(name)).result == ["Yes", "Refunds up to 100.", 9000 * len(name)]
    return system.ledger.read(name)


async def stored(stores):
    infos = [await stores.jetstream.stream_info(stream) for stream in ("COMMITS", "OBJ_blobs")]
    return sum(info.state.bytes for info in infos)


@pytest.mark.slow
async def test_a_thousand_sessions_are_pruned_and_an_older_one_that_waits_goes_on(system, name, monkeypatch):
    monkeypatch.setattr(limits, "SHORTEST_GRACE", 0)  # Nothing is in flight.
    async with system.client() as client, system.stores() as stores:
        await client.delegate("script", WAITING, session=name)
        await open_requests(client, name)
        await client.put_source("policy", "r2", "Refunds up to 5.")
        approved = await client.delegate("script", "await ctx.call(refund, me, 1)")
        await client.approve((await open_requests(client, approved))[0].id)
        await client.result(approved)
        briefs = [{"task": f"{n} " + "x" * (40_000 if n < 20 else 2000), "evidence": CITED} for n in range(999)]
        old = await asyncio.gather(*(client.run("echo", brief) for brief in briefs))
        before = await stored(stores)

        assert json.loads((await system.command_in_thread("prune", "--json")).stdout)["sessions"] == 0
        assert await client.get(old[0].session) == old[0]
        on_disk = sum(path.stat().st_size for path in databases(system))
        report = await pruning.prune(stores, 0)
        assert (report.sessions, report.values) == (1000, 40)
        # What stays is the checkpoints and each partition's last append, whose size depends on the batching.
        assert (await stores.jetstream.stream_info("COMMITS")).state.messages == stores.partitions
        assert await stored(stores) < before / 5
        assert sum(path.stat().st_size for path in databases(system)) < on_disk / 5
        with pytest.raises(retinue.RetinueError, match="unknown_session"):
            await client.get(old[0].session)
        assert (await client.run("echo", briefs[0])).result == old[0].result

    # All that is left of the log is each partition's last message and what came after.
    system.stop()
    for path in databases(system):
        path.unlink()
    system.start()
    assert await finish_waiting(system, name) == [1]
    async with system.client() as client:
        with pytest.raises(retinue.RetinueError, match="conflict"):
            await client.delegate("echo", "Another", session=old[1].session)
        with pytest.raises(retinue.RetinueError, match="already_decided"):
            await client.reject(f"{approved}-3")


@pytest.mark.slow
async def test_pruning_under_load_keeps_what_live_sessions_and_retries_need(system, client, name):
    body = f"""
big = await ctx.call(send, {name!r}, "x" * 40_000)
await ctx.step((FOLDER / "{name}.gate").read_text)
await ctx.ask_user("Go?")
return len(big)
"""
    failed = await client.run("script", body)
    system.ledger.open_gate(name)
    again = await client.retry(failed.session)
    [request] = await open_requests(client, again)
    busy = asyncio.gather(
        *(client.run("script", "for n in range(30): await ctx.call(repeat, 'ab', 20_000)") for _ in range(5))
    )
    async with system.stores() as stores:
        while not busy.done():
            await pruning.prune(stores, 0)
    assert {result.status for result in await busy} == {"completed"}
    await system.kill("scheduler", "worker")
    await client.answer(request.id, "Yes")
    assert ((await client.result(again)).result, len(system.ledger.read(name))) == (40_005, 1)


@pytest.mark.slow
async def test_a_replica_that_was_left_behind_by_a_prune_starts_from_the_checkpoint(system, client, name, tmp_path):
    await client.delegate("script", WAITING, session=name)
    await open_requests(client, name)
    system.stop()
    for path in databases(system):
        shutil.copy(path, tmp_path)
    system.start()
    async with system.client() as later:
        result = await later.run("echo", "While it was away")
    assert system.command("prune").returncode == 0
    system.stop()
    for path in databases(system):
        path.unlink()
    shutil.copytree(tmp_path, system.data, dirs_exist_ok=True)
    system.start()
    async with system.client() as later:
        assert await later.get(result.session) == result
    assert await finish_waiting(system, name) == [1]


@pytest.mark.slow
async def test_a_scheduler_snapshots_by_itself_and_recovers_from_that(system, client, name):
    await client.delegate("script", WAITING, session=name)
    await open_requests(client, name)
    await asyncio.gather(
        *(client.run("script", "for n in range(40): await ctx.step(str, 'x' * 30_000)") for _ in range(40))
    )
    async with system.stores() as stores:

        async def some_snapshot():
            return any([await checkpoints.latest(stores, f"partition.{n}") for n in range(stores.partitions)])

        await until(some_snapshot)
    await system.kill("scheduler")
    assert await finish_waiting(system, name) == [1]


@pytest.mark.slow
async def test_a_back_up_restores_and_damaged_databases_are_rebuilt(system, name, tmp_path):
    async with system.client() as client:
        await client.delegate("script", WAITING, session=name)
        await open_requests(client, name)
    system.stop()
    restored = shutil.copytree(system.data, tmp_path / "restored")
    (restored / "approvals.db").write_bytes(b"not a database" * 1000)
    for suffix in ("-wal", "-shm"):
        (restored / f"approvals.db{suffix}").unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(restored / "projection.db")) as database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = 'tasks'")
    with (restored / "projection.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    with BreakableSystem(system.project, data=restored) as copy:
        assert await finish_waiting(copy, name) == []
        assert copy.output.count("is damaged, and is being rebuilt") == 2


@pytest.mark.slow
async def test_services_stop_when_an_older_copy_of_the_brokers_data_is_swapped_in(system, client, name, tmp_path):
    store = system.data / "broker" / "jetstream"
    await client.delegate("script", "await ctx.call(refund, me, 1); await ctx.ask_user('More?')", session=name)
    [request] = await open_requests(client, name)
    with system.paused("nats"):
        shutil.copytree(store, tmp_path / "older")
    await client.approve(request.id)
    await open_requests(client, name)
    with system.down("nats"):
        await until(lambda: not client._bus.is_connected)
        shutil.rmtree(store)
        shutil.copytree(tmp_path / "older", store)
    await until(
        lambda: "Going on could repeat side effects" in system.output and not (system.data / "runtime.json").exists()
    )
    system.stop()
    with pytest.raises(retinue.RetinueError, match="older"):
        system.start()
    assert system.ledger.read(name) == [1]


@pytest.mark.slow
async def test_a_retention_setting_prunes_by_itself():
    with BreakableSystem(PROJECT, env={"RETINUE_RETENTION": "1s"}) as system:
        async with system.client() as client:

            async def is_forgotten():
                return not (await client.sessions()).sessions

            await client.run("echo", "Soon gone")
            await until(is_forgotten)


@pytest.mark.slow
async def test_a_prune_spares_each_partitions_last_message_even_the_first_of_the_log(system):
    async with system.stores() as stores:

        async def heads():
            return [await stores.last_on("COMMITS", stores.names.commits(n)) for n in range(stores.partitions)]

        before = await heads()
        await pruning.prune(stores, 0)
        after, own = await heads(), partition_of(ALL_THREADS, stores.partitions)  # That has the prune's own commit.
        assert after.pop(own) > max(before) and (after, min(before)) == (before[:own] + before[own + 1 :], 1)


async def test_a_prune_spares_a_value_that_is_on_its_way_into_the_log(system, client, stores, name, monkeypatch):
    monkeypatch.setattr(limits, "SHORTEST_GRACE", 0)
    commands = Commands(stores)
    answer = await stores.blobs.put(b"a" * 40_000)
    assert (await pruning.prune(stores, 0)).values == 1
    stores.blobs._just_written.clear()  # As after a long cut.
    sending = asyncio.create_task(commands.run())
    await commands.tell(Decide(name, 1, Decision("key", "answer", "owner", answer=answer)))
    sending.cancel()
    async with system.stores() as others:
        assert await others.blobs.get(answer) == b"a" * 40_000

    # Its worker may be the one that is cut off, so a task that runs keeps whatever was written since it began.
    await client.delegate("script", "await ctx.step(write, me, 1); await ctx.step(asyncio.sleep, 60)", session=name)
    await until(lambda: system.ledger.read(name))
    result = await stores.blobs.put(b"r" * 40_000)
    await pruning.prune(stores, 0)
    async with system.stores() as others:
        assert await others.blobs.get(result) == b"r" * 40_000


@pytest.mark.slow
async def test_the_count_of_results_outlasts_a_restart_a_prune_and_a_rebuild(system):
    def counted():
        """It is left out until the projection has caught up, which may be after it is ready."""
        return system.metric("projection", "retinue_results_total", status="completed")

    async with system.client() as client, system.stores() as stores:
        for _ in range(3):
            await client.run("echo", "Go")
        await system.kill("projection")
        await system.ready()
        assert await until(counted) == 3
        assert (await pruning.prune(stores, 0)).sessions == 3
        await client.run("echo", "Go")
    system.stop()
    for path in databases(system):
        path.unlink()
    system.start()
    assert await until(counted) == 4
