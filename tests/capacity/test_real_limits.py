"""Shared limits on real processes, with two workers."""

import asyncio
import json
import os
import signal
import threading
import time
from pathlib import Path

import nats
import pytest

from retinue.testing import ScriptedFailure, ScriptedModelServer
from support.system import BreakableSystem
from support.waiting import until

pytestmark = pytest.mark.xdist_group("capacity")


@pytest.fixture(scope="module")
def server():
    with ScriptedModelServer() as server:
        yield server


@pytest.fixture(scope="module")
def system(server):
    with BreakableSystem(Path(__file__).parent / "project", model_server=server, workers=2) as system:
        yield system


@pytest.mark.slow
async def test_a_concurrency_holds_across_sessions_and_workers_through_kills(system):
    async def waits(session):
        return [task for task in (await client.why(session)).tasks if task.waits_for == "limit"]

    async def told(name):
        """The first release's client gives its name, and no format."""
        async with await nats.connect(system.runtime.nats_url, name=name) as plain:
            reply = await plain.request("retinue.api.session.why", json.dumps({"session": sessions[0]}).encode(), 30)
            return json.loads(reply.data)["tasks"][0]["waits_for"]

    async with system.client() as client:
        sessions = [f"guest-{number}" for number in range(12)]
        results = asyncio.gather(*(client.run("guest", "dinner", session=session) for session in sessions))
        await until(lambda: system.metric("scheduler", "retinue_tasks_over_limit", setting="concurrency") == 57)
        task = (await waits(sessions[0]))[0]
        assert task.limit == "concurrency of the tool sit" and "3 at once" in task.reason

        assert [await told(name) for name in (None, "retinue-client")] == ["limit", "worker"]

        await until(lambda: len(system.ledger.read("sat")) == 3)
        os.kill(system.ledger.read("sat")[0], signal.SIGKILL)
        await system.kill("scheduler")
        system.ledger.open_gate("dinner")
        await until(lambda: len(system.ledger.read("sat")) > 20)
        await system.kill("scheduler")
        assert [result.result for result in await results] == [5] * 12
    assert not (system.ledger.folder / "crowded").exists()


@pytest.mark.slow
async def test_requests_to_a_provider_that_refuses_most_all_complete_and_are_counted_once(system, server):
    served, lock = [], threading.Lock()

    def script(request):
        with lock:
            if len(served) >= 20 and served[-20] > time.monotonic() - 1:
                return ScriptedFailure(429, retry_after=1)
            served.append(time.monotonic())
            return "Done"

    server.script = script
    async with system.client() as client:
        results = await asyncio.gather(*(client.run("thinker", "Go") for _ in range(60)))
    assert {(result.result, result.usage.requests) for result in results} == {("Done", 1)}
