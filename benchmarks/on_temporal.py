"""Temporal's development server on SQLite with fsync, tuned in its favour.

Steps are ordinary activities: local activities are recorded only when their workflow task ends, so they are not
durable one by one.
"""

import asyncio
import contextlib
import os
import signal
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from peer import Peer, free_port, measure, server
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from workloads import each, nothing, stall_once, until

QUEUE = "bench"
PRAGMAS = ["journal_mode=WAL", "synchronous=FULL"]
TUNING = [
    "frontend.enableServerVersionCheck=false",
    "system.enableActivityEagerExecution=true",
    "system.enableEagerWorkflowStart=true",
    "history.transferProcessorMaxPollRPS=1000",  # Or a step takes 50 ms.
    'history.cacheNonUserContextLockTimeout="30s"',  # Or a fan-out stalls in back-off.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
]
STEP_TIMEOUT = timedelta(minutes=2)
# Temporal has no default for an activity's timeout, and it is what sets the time to resume.
STALL_TIMEOUT = timedelta(seconds=10)

step, stalling_step = activity.defn(nothing), activity.defn(stall_once)
parked: set[str] = set()


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, steps: int) -> int:
        return len(
            [await workflow.execute_activity(step, n, start_to_close_timeout=STEP_TIMEOUT) for n in range(steps)]
        )


@workflow.defn
class FanOut:
    @workflow.run
    async def run(self, children: int) -> int:
        started = (workflow.execute_child_workflow(Chain.run, 1, id=f"child-{n}") for n in range(children))
        return sum(await asyncio.gather(*started))


@workflow.defn
class Waiting:
    answer = ""

    @workflow.signal
    def decide(self, answer: str) -> None:
        self.answer = answer

    @workflow.run
    async def run(self) -> str:
        parked.add(workflow.info().workflow_id)
        await workflow.wait_condition(lambda: bool(self.answer))
        await workflow.execute_activity(step, 0, start_to_close_timeout=STEP_TIMEOUT)
        return self.answer


@workflow.defn
class Stalling:
    @workflow.run
    async def run(self, folder: str) -> None:
        await workflow.execute_activity(stalling_step, folder, start_to_close_timeout=STALL_TIMEOUT)


class Temporal(Peer):
    def __init__(self, address: str, client: Client) -> None:
        super().__init__(address)
        self._client = client

    async def _start(self, definition: Any, *args: object, run: str | None = None) -> Any:
        return await self._client.start_workflow(
            definition.run, args=args, id=run or str(uuid.uuid4()), task_queue=QUEUE, request_eager_start=True
        )

    async def chain(self, steps: int) -> int:
        return await (await self._start(Chain, steps)).result()

    async def fan_out(self, children: int) -> int:
        return await (await self._start(FanOut, children)).result()

    async def park(self, runs: Sequence[str]) -> None:
        async def start(run: str) -> None:
            await self._start(Waiting, run=run)
            await until(lambda: run in parked, 0.05)

        await each(runs, start)

    async def decide(self, run: str) -> str:
        handle = self._client.get_workflow_handle(run)
        await handle.signal(Waiting.decide, "yes")
        return await handle.result()

    async def start_stalling(self, folder: str) -> None:
        await (await self._start(Stalling, folder, run="stalled")).result()

    async def finish_stalled(self) -> None:
        """It only waits: the server does the retrying."""
        await self._client.get_workflow_handle("stalled").result()


@contextlib.contextmanager
def open_store(folder: Path) -> Iterator[str]:
    port = free_port()
    command = [
        *("temporal", "server", "start-dev", "--headless", "--log-level=never", "--ip=127.0.0.1", f"--port={port}"),
        f"--db-filename={folder / 'temporal.db'}",
        *(f"--sqlite-pragma={pragma}" for pragma in PRAGMAS),
        *(f"--dynamic-config-value={value}" for value in TUNING),
    ]
    probe = ["temporal", "operator", "cluster", "health", f"--address=127.0.0.1:{port}"]
    with server(command, probe, signal.SIGKILL, env=os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}):
        yield f"127.0.0.1:{port}"


@contextlib.asynccontextmanager
async def open_peer(address: str) -> AsyncIterator[Temporal]:
    client = await Client.connect(address)
    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=[Chain, FanOut, Waiting, Stalling],
        activities=[step, stalling_step],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        yield Temporal(address, client)


if __name__ == "__main__":
    measure(open_store, open_peer)
