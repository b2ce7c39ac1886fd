"""Code that crashes, blocks, stalls or hangs is charged to its own task, on real processes."""

import asyncio
import json
import shutil
from pathlib import Path

import psutil
import pytest

from retinue_proto import codec, limits
from retinue_proto.work import Heartbeat
from support.plain import flush
from support.system import BreakableSystem
from support.waiting import open_requests, until

PROJECT = Path(__file__).parent / "project"
slow = pytest.mark.slow


@pytest.fixture
def system(tmp_path, request):
    slots = getattr(request, "param", 1024)
    project = shutil.copytree(PROJECT, tmp_path / "project")
    with BreakableSystem(project, env={"RETINUE_WORKER_SLOTS": str(slots)}) as running:
        yield running


@pytest.fixture
async def client(system):
    async with system.client() as connected:
        yield connected


async def begin(system, client, tool, session=None):
    before = len(system.ledger.read(tool))
    await client.delegate("caller", tool, session=session or tool)
    await until(lambda: len(system.ledger.read(tool)) > before)


async def echoes(client):
    return (await client.result(await client.delegate("caller", "echo"))).result == "echo"


@slow
@pytest.mark.parametrize("agent", ["caller", "crasher"])
async def test_code_that_kills_its_process_kills_the_worker_once_and_fails_alone(system, client, agent):
    readers = [f"reader-{number}" for number in range(4)]
    for session in readers:
        await begin(system, client, "read", session)
    first = system.runtime.pids["worker"]
    await client.delegate(agent, "crash", session="culprit")
    second = await until(lambda: (pid := system.runtime.pids["worker"]) != first and pid)

    assert "Does it crash the worker?" in (await client.result("culprit")).error.message
    system.ledger.open_gate("read")
    assert [(await client.result(session)).result for session in readers] == ["read"] * len(readers)
    assert system.runtime.pids["worker"] == second not in system.ledger.read("crash")
    await until(lambda: len(psutil.Process(second).children()) == 1)  # Its sentinel.


@pytest.mark.slow
async def test_the_end_of_a_worker_is_announced(system, client):
    await begin(system, client, "read")
    async with system.stores() as stores:
        states = []
        await stores.bus.listen(stores.names.heartbeat, lambda m: states.append(codec.unpack(m.data, Heartbeat).state))
        await flush(stores.bus.nats)
        await system.kill("worker")
        await until(lambda: "gone" in states)
    system.ledger.open_gate("read")
    assert (await client.result("read")).result == "read"


@slow
async def test_the_neighbours_of_a_blocked_loop_move_on_and_the_blocking_call_runs_once(system, client):
    await begin(system, client, "read")
    await begin(system, client, "pay")
    await begin(system, client, "block")
    for gate in ("read", "pay"):
        system.ledger.open_gate(gate)
    assert (await client.result("read")).result == "read"
    assert await echoes(client)
    assert system.metric("worker", "retinue_impaired") == 1
    assert "of session block blocks the event loop" in (await system.command_in_thread("doctor")).stdout

    system.ledger.open_gate("block")
    assert [(await client.result(session)).result for session in ("block", "pay")] == ["block", "pay"]
    worker = system.runtime.pids["worker"]
    assert system.ledger.read("block") == system.ledger.read("pay") == [worker]
    await until(lambda: len(psutil.Process(worker).children(recursive=True)) == 1)  # The relief has left.


@slow
async def test_a_timeout_or_an_abort_interrupts_code_that_blocks_the_loop(system, client):
    worker = system.runtime.pids["worker"]
    assert await echoes(client)  # A worker's first call is slow to begin, and could time out before it blocks.
    await begin(system, client, "block_briefly")
    assert (await client.result("block_briefly")).error.code == "timeout"
    await begin(system, client, "block")
    await client.abort("block")
    assert (await client.result("block")).status == "aborted"
    await begin(system, client, "pay")
    assert system.ledger.read("pay") == [worker]


@slow
async def test_a_worker_starts_afresh_if_the_code_cannot_be_interrupted(system, client):
    await begin(system, client, "block_deafly")
    await client.abort("block_deafly")
    assert (await client.result("block_deafly")).status == "aborted"

    def is_well():
        try:
            return not system.metric("worker", "retinue_impaired")
        except OSError:
            return False

    await until(is_well)
    assert await echoes(client)


@slow
async def test_a_timeout_ends_even_code_that_cannot_be_interrupted(system, client):
    assert await echoes(client)  # A worker's first call is slow to begin, and could time out before it blocks.
    await begin(system, client, "block_deafly_and_briefly")
    assert (await client.result("block_deafly_and_briefly")).error.code == "timeout"


@slow
async def test_an_agent_that_blocks_in_its_own_code_after_a_call_can_be_aborted(system, client):
    await client.delegate("blocker", "Go", session="blocker")
    await until(lambda: system.ledger.read("blocker"))
    await client.abort("blocker")
    assert (await client.result("blocker")).status == "aborted"
    await begin(system, client, "pay")
    assert system.ledger.read("pay") == [system.runtime.pids["worker"]]


@slow
async def test_a_call_that_stalls_the_interpreter_ends_late_and_nothing_runs_twice(system, client):
    await begin(system, client, "read")
    await begin(system, client, "stall")
    system.ledger.open_gate("read")
    assert [(await client.result(session)).result for session in ("stall", "read")] == ["stall", "read"]
    assert len(system.ledger.read("stall")) == len(system.ledger.read("read")) == 1
    assert not system.metric("scheduler", "retinue_silent_attempts_total")


@slow
async def test_a_worker_sheds_its_abandoned_threads(system, client):
    await begin(system, client, "pay")
    count = limits.ABANDONED_THREADS + 50
    await client.delegate("crowd", json.dumps(["hang", count]), session="crowd")
    assert (await client.result("crowd")).result == count
    assert await echoes(client)
    system.ledger.open_gate("pay")
    assert (await client.result("pay")).result == "pay"
    await until(lambda: psutil.Process(system.runtime.pids["worker"]).num_threads() < 100)
    assert await echoes(client)


@pytest.mark.parametrize("system", [8], indirect=True)
@pytest.mark.slow
async def test_a_session_whose_calls_hang_leaves_slots_for_others(system, client):
    await client.delegate("crowd", json.dumps(["read", 50]), session="crowd")
    await until(lambda: len(system.ledger.read("read")) >= 6)
    assert await echoes(client)
    assert system.metric("scheduler", "retinue_tasks_queued", priority="normal") == 50 - 6


@slow
async def test_a_blocked_task_goes_to_the_worker_that_fits(system, client):
    sessions = [await client.delegate("asker", "Go") for _ in range(10)]
    questions = [(await open_requests(client, session))[0] for session in sessions]
    app = system.project / "app.py"
    app.write_text(app.read_text().replace('await ctx.step(note, "asker")', "await ctx.call(echo)"))
    await system.kill("worker")
    for question in questions:
        await client.answer(question.id, "Yes")
    await until(lambda: system.metric("projection", "retinue_tasks", status="pending") == len(sessions))
    with system.extra("worker", PROJECT):
        async with asyncio.timeout(limits.OFFER_LIFETIME / 2):  # After that, any worker would be tried again.
            assert [(await client.result(session)).result for session in sessions] == ["Yes"] * len(sessions)
