"""What the peers' scripts share. Each runs as `SCRIPT WORKLOAD [SIZE]` on a fresh store, and prints its figures."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from pathlib import Path
from typing import Any

from workloads import WORKLOADS, warm_up

SERVER_START_SECONDS = 30.0


class Peer:
    """A library whose worker is the process that uses it.

    A subclass adds the rest of `workloads.Runtime`, and the two halves of `stall`: `start_stalling(folder)` for the
    worker that is killed, and `finish_stalled()` for the next.
    """

    def __init__(self, address: str) -> None:
        self.address = address

    async def calls(self, count: int) -> int:
        """A peer has one kind of durable step, so a tool call is one of those."""
        return await self.chain(count)

    def processes(self) -> Iterable[int]:
        return [os.getpid()]

    async def stall(self, folder: str) -> None:
        """A second worker starts as soon as the first has died, as under a supervisor."""
        for role in ("victim", "heir"):
            worker = await asyncio.create_subprocess_exec(sys.executable, sys.argv[0], role, self.address, folder)
            await worker.wait()
        assert worker.returncode == 0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def server(command: Sequence[str], probe: Sequence[str], stop_signal: int, **options: Any) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            give_up_at = time.monotonic() + SERVER_START_SECONDS
            while subprocess.run(probe, capture_output=True).returncode:
                if process.poll() is not None or time.monotonic() > give_up_at:
                    sys.exit(f"{command[0]} did not start.")
                time.sleep(0.1)
            yield
        finally:
            process.send_signal(stop_signal)


def measure(
    open_store: Callable[[Path], AbstractContextManager[str]],
    open_peer: Callable[[str], AbstractAsyncContextManager[Any]],
) -> None:
    name, *arguments = sys.argv[1:]
    opened = contextlib.AsyncExitStack()  # Never closed: parked runs would hold up an orderly end.

    async def work_as_told(address: str, folder: str) -> None:
        peer = await opened.enter_async_context(open_peer(address))
        await (peer.start_stalling(folder) if name == "victim" else peer.finish_stalled())

    async def run_workload(address: str) -> None:
        if name == "w5":  # This process must not be a worker too.
            return print(json.dumps(await WORKLOADS[name](Peer(address))), flush=True)
        peer = await opened.enter_async_context(open_peer(address))
        await warm_up(peer, name)
        return print(json.dumps(await WORKLOADS[name](peer, *map(int, arguments))), flush=True)

    loop = asyncio.new_event_loop()
    if name in WORKLOADS:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, open_store(Path(folder)) as address:
            loop.run_until_complete(run_workload(address))
    else:
        loop.run_until_complete(work_as_told(*arguments))
    os._exit(0)
