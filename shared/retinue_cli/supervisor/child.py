"""One supervised process: started again when it dies, and never left behind."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from retinue_cli.output import say
from retinue_cli.supervisor.logs import ProcessLog
from retinue_cli.supervisor.tether import tethered_group
from retinue_core.bus.waits import wait_at_most
from retinue_core.errors.messages import safe_message
from retinue_core.service.lifecycle import EXIT_RESTART_CANNOT_HELP
from retinue_proto import limits
from retinue_proto.base import RetinueError

_POLL_SECONDS = 0.04


@dataclass(eq=False)
class ChildProcess:
    name: str
    command: Sequence[str | Path]
    log: ProcessLog
    on_start: Callable[[], None]
    env: dict[str, str] | None = field(default=None, repr=False)
    cwd: Path | None = None
    probe: Callable[[], Awaitable[bool]] | None = None  # Whether it is ready.
    inherits: tuple[int, ...] = ()  # File descriptors.
    is_kept: bool = True  # Whether it is started again when it ends.
    claims: ExitStack = field(default_factory=ExitStack)  # What is held for it, until it has ended for good.
    pid: int = 0
    ending: str = ""  # How its latest run ended.
    has_been_ready: bool = False
    ready: asyncio.Event = field(default_factory=asyncio.Event)  # Set once its latest run is ready.
    _obstacle: str = ""  # Why it cannot start, as the user has been told.
    _stop: asyncio.Event = field(default_factory=asyncio.Event)

    async def keep_running(self) -> None:
        """Returns once `stop` has taken effect. Raises if starting the process again cannot help."""
        deaths = 0
        while not self._stop.is_set():
            began = time.monotonic()
            code = await self._run_once()
            if self._stop.is_set() or not self.is_kept:
                return
            steady = self.has_been_ready and time.monotonic() - began >= limits.STEADY_AFTER
            deaths = 1 if steady else deaths + 1
            delay = backoff(deaths)
            ended = f"{self.name} {self.ending}"
            if code == EXIT_RESTART_CANNOT_HELP:
                raise RetinueError("unavailable", self.with_last_words(f"{ended}, and a restart cannot help."))
            if not self.has_been_ready and deaths >= limits.STARTUP_DEATHS:
                summary = f"{ended}, and has failed to start {deaths} times."
                raise RetinueError("unavailable", self.with_last_words(summary))
            if self.ready.is_set():
                say(f"{ended}. Restarting it{f' in {delay:g} s' if delay else ''}. Its log is {self.log.path}")
            else:
                self._report_failed_start()
            self.ready.clear()
            await wait_at_most(delay, self._stop)

    def stop(self) -> None:
        self._stop.set()

    def with_last_words(self, summary: str) -> str:
        return "\n".join(
            [summary, *(f"  {safe_message(line)}" for line in self.log.tail), f"Its log is {self.log.path}"]
        )

    def _report_failed_start(self) -> None:
        """Once for each cause. If it has never been ready, the error that ends the system gives the cause."""
        self.log.hush_repeats()
        obstacle = self.with_last_words(f"{self.name} cannot start: it {self.ending}. It is retried until it can.")
        # Only the last line is compared, since what a program prints as it starts may hold the time.
        if self.has_been_ready and (cause := f"{self.ending} {list(self.log.tail)[-1:]}") != self._obstacle:
            self._obstacle = cause
            say(obstacle)

    async def _await_readiness(self) -> None:
        while not (self.probe and self.is_kept and await self.probe()):
            await asyncio.sleep(_POLL_SECONDS)
        self.ready.set()
        self.log.allow_repeats()
        if self._obstacle:
            say(f"{self.name} is running again.")
        self.has_been_ready, self._obstacle = True, ""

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
                    pass_fds=self.inherits,
                )
                stopper = asyncio.create_task(self._end_on_stop(process.pid))
                prober = asyncio.create_task(self._await_readiness())
                try:
                    self.pid = process.pid
                    self.on_start()
                    self.ending = _how_it_ended(code := await process.wait())
                    return code
                finally:
                    stopper.cancel()
                    prober.cancel()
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
