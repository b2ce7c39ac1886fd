"""Retinue through its public API: `retinue up` with default settings, and a subscriber that takes every frame.

It runs as `on_retinue.py WORKLOAD [SIZE]` on a fresh store, and prints its figures.
"""

import asyncio
import contextlib
import json
import os
import shutil
import sys
import tempfile
import urllib.request
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

import nats
import psutil
from model_server import model_server, task_of
from nats.aio.msg import Msg
from prometheus_client.parser import text_string_to_metric_families
from workloads import WORKLOADS, each, until, warm_up

import retinue
from retinue.testing import System

HERE = Path(__file__).parent
QUESTION_TASK = 2  # The agent is a session's first task, and its question the second.


class Retinue:
    def __init__(self, system: System, client: retinue.Client, watcher: nats.NATS, model_url: str) -> None:
        self.model_url = model_url
        self.system = system
        self.client = client
        self._watcher = watcher

    async def chain(self, steps: int) -> int:
        return (await self.client.run("chain", str(steps))).result

    async def calls(self, count: int) -> int:
        return (await self.client.run("caller", str(count))).result

    async def converse(self, turns: int) -> str:
        return (await self.client.run("thinker", task_of(turns))).result

    async def fan_out(self, children: int) -> int:
        return (await self.client.run("fan_out", str(children))).result

    async def park(self, runs: Sequence[str]) -> None:
        await each(runs, self.start_waiting)
        await self.until_waiting(len(runs))

    async def start_waiting(self, run: str) -> None:
        await self.client.delegate("waiting", "Go on?", session=run)

    async def until_waiting(self, runs: int) -> None:
        await until(lambda: self.metric("approvals", "retinue_inbox_open") == runs, 0.2)

    async def decide(self, run: str) -> str:
        result: asyncio.Future[Msg] = asyncio.Future()
        await self._watcher.subscribe(f"retinue.result.{run}", future=result, max_msgs=1)
        await self.client.answer(f"{run}-{QUESTION_TASK}", "yes")
        return json.loads((await result).data)["result"]

    async def stall(self, folder: str) -> None:
        assert (await self.client.run("stalling", folder)).status == "completed"

    def processes(self) -> list[int]:
        broker = psutil.Process(self.system.runtime.pids["nats"])
        supervisor = broker.parent()
        return [process.pid for process in (supervisor, *supervisor.children(recursive=True)) if process != broker]

    def metric(self, service: str, name: str) -> float:
        with urllib.request.urlopen(self.system.runtime.metrics[service]) as page:
            families = text_string_to_metric_families(page.read().decode())
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)


@contextlib.contextmanager
def project(model_url: str) -> Iterator[str]:
    """A copy of it that names this model server."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(HERE / "project", folder, dirs_exist_ok=True)
        settings = Path(folder, "retinue.yaml")
        settings.write_text(settings.read_text().replace("http://127.0.0.1:8080/v1", model_url))
        yield folder


@contextlib.asynccontextmanager
async def open_runtime(
    workload: str = "w1", env: dict[str, str] | None = None, **options: Any
) -> AsyncIterator[Retinue]:
    """Warmed up for that workload."""
    frames = 0

    async def count(_: Msg) -> None:
        nonlocal frames
        frames += 1

    async with contextlib.AsyncExitStack() as stack:
        url = stack.enter_context(model_server())
        env = {"PYTHONPATH": os.pathsep.join((str(HERE), *sys.path)), **(env or {})}
        system = System(stack.enter_context(project(url)), env=env, console=True, **options)
        # On a thread, since a proxy on this loop may stand between the system and its broker.
        await asyncio.to_thread(system.__enter__)
        stack.push_async_callback(asyncio.to_thread, system.__exit__)
        if "RETINUE_NATS_URL" not in env:
            assert "sync_interval" in (system.data / "broker" / "nats.conf").read_text(), "this broker cannot fsync"
        client = await stack.enter_async_context(system.client())
        watcher = await stack.enter_async_context(await nats.connect(system.runtime.nats_url))
        await watcher.subscribe("retinue.graph.*", cb=count)
        await warm_up(runtime := Retinue(system, client, watcher, url), workload)
        yield runtime
    assert frames


async def main(workload: str, *sizes: str) -> None:
    async with open_runtime(workload) as runtime:
        print(json.dumps(await WORKLOADS[workload](runtime, *map(int, sizes))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
