"""Timeouts, retries, resources and isolation, across the death of a real worker."""

import asyncio
from pathlib import Path

import psutil
import pytest

from support.system import BreakableSystem
from support.waiting import open_requests, until

PROJECT = Path(__file__).parent / "project"


@pytest.mark.slow
async def test_each_goes_on_as_declared_after_its_worker_is_killed():
    with BreakableSystem(PROJECT) as system:
        async with system.client() as client:
            await client.delegate("shopper", "Go", session="shopper")
            [question] = await open_requests(client, "shopper")
            await client.delegate("caller", "spin", session="spin")
            [pid] = await until(lambda: system.ledger.read("spin"))
            for tool in ("hang", "flaky"):
                await client.delegate("caller", tool, session=tool)

            async def is_backing_off():
                return any(task.waits_for == "retry" for task in (await client.why("flaky")).tasks)

            await until(is_backing_off)
            await system.kill("worker")
            await client.answer(question.id, "Yes")

            shopper, hang, flaky = await asyncio.gather(*map(client.result, ["shopper", "hang", "flaky"]))
            assert (flaky.result, system.ledger.read("flaky")[-1]) == ("worked", 3)
            assert hang.error.code == "timeout"
            assert (shopper.result, system.ledger.read("db")) == ([1, 2, 3], ["opened", "opened"])
            [doubt] = await open_requests(client, "spin")
            assert (doubt.kind, system.ledger.read("spin")) == ("unknown_outcome", [pid])
            assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        system.stop()
        assert system.ledger.read("db") == ["opened", "opened", "closed"]
