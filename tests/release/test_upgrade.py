"""Upgrade a running system of the release that stored format 1, in the documented order and out of it."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

import retinue
from release.fleet import ROOT, Fleet, broker, stores_on
from release.stored_system import script
from retinue.testing import ScriptedFailure, ScriptedModelServer
from retinue_core.bus.backlog import oldest_waiting
from retinue_proto import subjects
from support.scripts import calls
from support.system import Ledger
from support.waiting import open_requests, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

PROJECT = Path(__file__).parent / "format_1/project"
OTHERS = ("compiler", "scheduler", "projection", "approvals")
# It starts a session on the old services and stays connected. Once it is told to, it goes on with the new ones.
RELEASED_PROGRAM = """
import asyncio, json, os, sys
import retinue
from retinue_proto.codec import FORMAT

async def park(client, order):
    await client.delegate("clerk", order, session=f"old-client-{order}")
    while not (requests := await client.inbox(f"old-client-{order}")):
        await asyncio.sleep(0.02)
    return requests[0]

async def main(url, token):
    async with retinue.Client(url, token=token) as client:
        before = await park(client, "Q")
        results = [asyncio.create_task(client.result(before.session))]
        print("parked", flush=True)
        while not os.path.exists("upgraded.gate"):
            await asyncio.sleep(0.1)
        after = await park(client, "R")
        results.append(client.result(after.session))
        for request in (before, after):
            async with client.watch(request.session) as watch:
                await client.approve(request.id)
                assert [frame async for frame in watch]
        for session in (before.session, after.session, "first-turn", "second-turn"):
            for read in (client.summary, client.why, client.history, client.receipt, client.graph):
                await read(session)
        await client.sessions(), await client.results(), await client.audit()
        waits = [task.waits_for for task in (await client.why("second-turn")).tasks]
        print(json.dumps([FORMAT, waits, *[(await result).result for result in results]]))

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.fixture
async def fleet(tmp_path, released):
    """With the project deployed by the release, and no service yet."""
    async with broker(tmp_path / "broker") as url:
        with ScriptedModelServer(script) as server, Fleet(url, tmp_path, PROJECT) as fleet:
            fleet.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "scripted-placeholder"}
            fleet.env |= {"LEDGER": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
            await fleet.command(released, "deploy")
            fleet.token = json.loads(await fleet.command(released, "token", "support", "--json"))["token"]
            fleet.model_server = server
            yield fleet


@pytest.fixture
async def client(fleet):
    """It stays connected through the upgrade."""
    async with retinue.Client(fleet.url, token=fleet.token) as connected:
        yield connected


@pytest.fixture
async def stores(fleet):
    async with stores_on(fleet.url) as opened:
        yield opened


def effects(fleet):
    return sorted(Ledger(fleet.folder).read("effects"))


async def park(client, agent, brief, session):
    await client.delegate(agent, brief, session=session)
    return (await open_requests(client, session))[0]


async def test_waiting_sessions_finish_after_an_upgrade_in_order(fleet, client, stores, released):
    """The numbers are those of the steps in docs/upgrading.md."""

    async def is_asleep():
        return any(task.kind == "timer" for task in (await client.why("timer")).tasks)

    old = await fleet.serve(released, "worker", *OTHERS)
    await park(client, "clerk", "A", "approval")
    await park(client, "lead", "Settle it.", "model")
    await fleet.command(released, "prune", "--older-than", "1d")
    await park(client, "banker", "Credit it.", "sdk")
    await client.start_mission("review", {"topic": "tides"}, session="mission")
    await open_requests(client, "mission")
    await client.reject((await park(client, "clerk", "B", "failed")).id)
    await client.result("failed")
    offered = await park(client, "clerk", "C", "offered")
    await client.pause((await park(client, "clerk", "D", "paused")).session)
    program = fleet.python(released, "-c", RELEASED_PROGRAM, fleet.url, fleet.token)
    await until(lambda: "parked" in program.output or program.has_ended)
    await fleet.command(ROOT, "lint", PROJECT)
    await client.delegate("sleeper", "10", session="timer")
    await until(is_asleep)

    await old["worker"].stop()  # 1
    await client.approve(offered.id)  # It leaves a `once` call on WORK, in format 1.
    assert (await client.get("timer")).status == "live"
    for name in OTHERS:  # 2
        await old[name].stop()
    await stores.append(stores.names.delegate("sleeper"), b'"0"', {subjects.SESSION_HEADER: "queued"})
    shutil.copytree(fleet.folder / "broker", fleet.folder / "back-up")  # 3
    await fleet.command(ROOT, "deploy")  # 4
    await fleet.serve(ROOT, "worker", *OTHERS)  # 5

    await client.resume("paused")
    await client.delegate("clerk", "A", session="approval")  # A repeat, which starts nothing.
    await client.retry("failed", new_session="retried")
    for session in ("approval", "model", "sdk", "mission", "retried", "paused"):
        [request] = await open_requests(client, session)
        await client.approve(request.id)
    expected = {
        "approval": ["opened A", 100_000, "paid A", []],
        "retried": ["opened B", 100_000, "paid B", []],
        "offered": ["opened C", 100_000, "paid C", []],
        "paused": ["opened D", 100_000, "paid D", []],
        "model": "Saw Saw paid M",
        "sdk": "Saw credited 5",
        "mission": "noted A thought",
        "timer": "awake",
        "queued": "awake",
    }
    assert {session: (await client.result(session)).result for session in expected} == expected
    clerks = [f"{done} {order}" for done in ("opened", "paid") for order in "ABCD"]
    assert effects(fleet) == sorted(["credited 5", "noted A thought", *clerks, "paid M", "opened Q"])
    assert len(fleet.model_server.requests) == 7

    for session in ("first-turn", "second-turn"):
        await client.delegate("asker", "Well?", session=session, thread="chat")
    await open_requests(client, "first-turn")
    Ledger(fleet.folder).open_gate("upgraded")
    assert await program.ended() == 0, program.output
    results = [[f"opened {order}", 100_000, f"paid {order}", []] for order in "QR"]
    assert json.loads(program.output.splitlines()[-1]) == [1, ["worker"], *results]

    for process in [fleet.launch(released, name) for name in old]:
        assert await process.ended() == 3, process.output
        assert '"started"' not in process.output
    assert await stores.last_sequence(subjects.ASIDE) == 0


RAISING = """
import retinue
app = retinue.App()

@app.tool(effect="once")
def pay(amount: int):
    if amount == 900:
        raise TimeoutError
    return object()
"""


@pytest.mark.parametrize("amount", [900, 1])
async def test_a_call_that_the_release_left_in_doubt_needs_a_person_in_a_retry(tmp_path, released, amount):
    project = tmp_path / "project"
    (project / "agents").mkdir(parents=True)
    shutil.copy(PROJECT / "retinue.yaml", project)
    (project / "app.py").write_text(RAISING)
    (project / "agents/payer.yaml").write_text("prompt: Pay.\ntools: [pay]")
    heard = [calls(("pay", {"amount": each})) for each in (900, 1)]
    replies = [*heard, calls(("pay", {})), ScriptedFailure(400), calls(("pay", {"amount": amount}))]
    async with broker(tmp_path / "broker") as url:
        with ScriptedModelServer(replies) as server, Fleet(url, tmp_path, project) as fleet:
            fleet.env |= {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "scripted-placeholder"}
            await fleet.command(released, "deploy")
            old = await fleet.serve(released, "worker", *OTHERS)
            token = json.loads(await fleet.command(released, "token", "support", "--json"))["token"]
            async with retinue.Client(url, token=token) as client:
                await client.delegate("payer", "Go", session="first")
                assert (await client.result("first")).status == "failed"
                for process in old.values():
                    await process.stop()
                await fleet.command(ROOT, "deploy")
                await fleet.serve(ROOT, "worker", *OTHERS)
                await client.retry("first", new_session="second")
                [request] = await open_requests(client, "second")
    assert "in session first, and may have taken effect" in request.question


async def test_released_services_that_are_left_running_stop_and_lose_nothing(fleet, client, stores, released):
    old = await fleet.serve(released, "worker", *OTHERS)
    request = await park(client, "clerk", "A", "approval")
    await old.pop("worker").stop()
    await client.approve(request.id)

    await fleet.serve(ROOT, "worker")
    assert await old.pop("scheduler").ended() == 3
    assert await oldest_waiting(stores), "the new worker's claim waits for the next scheduler"
    await fleet.serve(ROOT, "scheduler")
    assert [await old[name].ended() for name in ("projection", "approvals")] == [3, 3]
    await fleet.command(ROOT, "deploy")
    await stores.append(stores.names.delegate("sleeper"), b'"0"', {subjects.SESSION_HEADER: "queued"})
    assert await old["compiler"].ended() == 3

    await fleet.serve(ROOT, "compiler", "projection", "approvals")
    assert (await client.result("approval")).result == ["opened A", 100_000, "paid A", []]
    assert (await client.run("sleeper", "0", session="queued")).result == "awake"
    assert effects(fleet) == ["opened A", "paid A"]
    assert await stores.last_sequence(subjects.ASIDE) == 0


async def test_the_claim_of_a_released_worker_that_is_left_running_puts_no_call_in_doubt(
    fleet, client, stores, released
):
    async def outcome():
        with contextlib.suppress(retinue.RetinueError):
            return await client.inbox("approval") or (await client.get("approval")).result

    async def is_offered():
        return (await stores.jetstream.stream_info(subjects.WORK)).state.messages

    old = await fleet.serve(released, "worker", *OTHERS)
    request = await park(client, "clerk", "A", "approval")
    await old["worker"].stop()
    await client.approve(request.id)
    await until(is_offered)
    for name in OTHERS:
        await old[name].stop()
    assert not await oldest_waiting(stores)
    worker = fleet.launch(released, "worker")
    await until(lambda: oldest_waiting(stores))

    await fleet.serve(ROOT, *OTHERS)
    assert await worker.ended() == 3
    await fleet.serve(ROOT, "worker")
    assert await until(outcome) == ["opened A", 100_000, "paid A", []]
    assert effects(fleet) == ["opened A", "paid A"]
