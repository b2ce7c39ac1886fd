"""DBOS on a stock PostgreSQL, which it recommends for production, and which fsyncs each commit."""

import contextlib
import os
import shutil
import signal
import subprocess
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

from dbos import DBOS, SetWorkflowID
from peer import Peer, free_port, measure, server
from workloads import each, nothing, stall_once, until

step, stalling_step = DBOS.step()(nothing), DBOS.step()(stall_once)
parked: set[str] = set()


@DBOS.workflow()
async def chain(steps: int) -> int:
    return len([await step(number) for number in range(steps)])


@DBOS.workflow()
async def fan_out(children: int) -> int:
    handles = [await DBOS.start_workflow_async(chain, 1) for _ in range(children)]
    return sum([await handle.get_result() for handle in handles])


@DBOS.workflow()
async def waiting() -> str:
    parked.add(DBOS.workflow_id)
    answer = await DBOS.recv_async("answer", timeout_seconds=600)
    await step(0)
    return answer


@DBOS.workflow()
async def stalling(folder: str) -> None:
    await stalling_step(folder)


class Dbos(Peer):
    chain, fan_out = staticmethod(chain), staticmethod(fan_out)

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._handles: dict[str, Any] = {}

    async def park(self, runs: Sequence[str]) -> None:
        async def start(run: str) -> None:
            with SetWorkflowID(run):
                self._handles[run] = await DBOS.start_workflow_async(waiting)
            await until(lambda: run in parked, 0.05)

        await each(runs, start)

    async def decide(self, run: str) -> str:
        await DBOS.send_async(run, "yes", "answer")
        return await self._handles[run].get_result()

    async def start_stalling(self, folder: str) -> None:
        with SetWorkflowID("stalled"):
            await stalling(folder)

    async def finish_stalled(self) -> None:
        """It only waits: `launch` does the recovering."""
        await (await DBOS.retrieve_workflow_async("stalled")).get_result(polling_interval_sec=0.05)


@contextlib.contextmanager
def open_store(folder: Path) -> Iterator[str]:
    options: dict[str, Any] = {"cwd": folder}
    if os.geteuid() == 0:  # PostgreSQL does not run as root.
        shutil.chown(folder, "nobody")
        options["user"] = "nobody"
    port = str(free_port())
    initdb = ["initdb", "-D", "pg", "-U", "bench", "-A", "trust", "-E", "UTF8", "--no-sync"]
    subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **options)
    postgres = ["postgres", "-D", "pg", "-h", "127.0.0.1", "-p", port, "-k", "", "--log_min_messages=panic"]
    with server(postgres, ["pg_isready", "-h", "127.0.0.1", "-p", port, "-U", "bench"], signal.SIGQUIT, **options):
        yield f"postgresql://bench@127.0.0.1:{port}/bench"


@contextlib.asynccontextmanager
async def open_peer(url: str) -> AsyncIterator[Dbos]:
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "CRITICAL", "enable_otlp": False})
    DBOS.launch()
    yield Dbos(url)


if __name__ == "__main__":
    measure(open_store, open_peer)
