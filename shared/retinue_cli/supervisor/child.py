"""One supervised process: started again when it dies, and never left behind."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from retinue_cli.output import say
from retinue_cli.supervisor.logs import ProcessLog
from retinue_cli.supervisor.tether import tethered_group
from retinue_core.bus.waits import wait_at_most
from retinue_core.service.lifecycle import EXIT_RESTART_CANNOT_HELP
from retinue_proto import limits
from retinue_proto.base import RetinueError


@dataclass
class ChildProcess:
    name: str
    command: Sequence[str | Path]
    log: ProcessLog
    on_start: Callable[[], None]
    env: dict[str, str] | None = field(default=None, repr=False)
    cwd: Path | None = None
    pid: int = 0
    has_been_ready: bool = False
    _stop: asyncio.Event = field(default_factory=asyncio.Event)

    async def keep_running(self) -> None:
        """Returns once `stop` has taken effect. Raises if starting the process again cannot help."""
        deaths = 0
        while not self._stop.is_set():
            began = time.monotonic()
            code = await self._run_once()
            if self._stop.is_set():
                return
            steady = self.has_been_ready and time.monotonic() - began >= limits.STEADY_AFTER
            deaths = 1 if steady else deaths + 1
            delay = backoff(deaths)
            ended = f"{self.name} {_how_it_ended(code)}"
            if code == EXIT_RESTART_CANNOT_HELP:
                raise self._failure(f"{ended}, and a restart cannot help.")
            if not self.has_been_ready and deaths >= limits.STARTUP_DEATHS:
                raise self._failure(f"{ended}, and has failed to start {deaths} times.")
            say(f"{ended}. Restarting it{f' in {delay:g} s' if delay else ''}. Its log is {self.log.path}")
            await wait_at_most(delay, self._stop)

    def stop(self) -> None:
        self._stop.set()

    async def _run_once(self) -> int:
        async with _pipe_to(self.log) as output:
            with tethered_group() as group:
                process = await asyncio.create_subprocess_exec(
                    *self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=self.env,
                    cwd=self.cwd,
                    process_group=group,
                )
                stopper = asyncio.create_task(self._end_on_stop(process.pid))
                try:
                    self.pid = process.pid
                    self.on_start()
                    return await process.wait()
                finally:
                    stopper.cancel()
                    if process.returncode is None:
                        _send(process.pid, signal.SIGKILL)
                        await process.wait()

    async def _end_on_stop(self, pid: int) -> None:
        await self._stop.wait()
        _send(pid, signal.SIGTERM)
        _send(pid, signal.SIGCONT)  # A suspended process cannot act on the first.
        await asyncio.sleep(limits.STOP_GRACE)
        say(f"{self.name} did not stop within {limits.STOP_GRACE:g} s. Killing it.")
        _send(pid, signal.SIGKILL)

    def _failure(self, summary: str) -> RetinueError:
        lines = [summary, *(f"  {line}" for line in self.log.tail), f"Its log is {self.log.path}"]
        return RetinueError("unavailable", "\n".join(lines))


def backoff(deaths: int) -> float:
    """How long to wait after so many deaths in a row."""
    return 0.0 if deaths == 1 else min(limits.FIRST_BACKOFF * 2.0 ** min(deaths - 2, 32), limits.MAX_BACKOFF)


@asynccontextmanager
async def _pipe_to(log: ProcessLog) -> AsyncIterator[int]:
    """A descriptor whose output goes to `log`. Nothing waits for its end, as a daemon may have inherited it."""
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(BlockingIOError):
            log.feed(os.read(reader, limits.MIB))  # More than a pipe holds.

    log.tail.clear()
    loop.add_reader(reader, read)
    try:
        yield writer
    finally:
        loop.remove_reader(reader)
        read()
        log.flush()
        os.close(reader)
        os.close(writer)


def _send(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def _how_it_ended(code: int) -> str:
    return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
