"""Run a call in a child process, which is killed with all that it started as soon as the attempt is over.

The two talk over a socket. The child does all that the worker would, and asks before it enters the function:

    the worker sends    the child answers with a Report
    the job             that is empty once it has loaded the project
    go                  that is empty once it has prepared the call
    go                  that has the call's outcome

A stage that fails answers with its outcome at once. Within a stage the child may also ask for the content of a Blob or
a file, send a file to store, its progress or a log record, or say that the task is blocked.
"""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import AsyncIterator, Sequence

import msgspec
from msgspec.structs import replace

from retinue_proto import limits
from retinue_proto.base import Blob, Message, Outcome, RetinueError
from retinue_proto.catalog import Tool
from retinue_proto.logs import LogRecord
from retinue_worker.durable import outcomes
from retinue_worker.durable.job import Job
from retinue_worker.tools.invocation import CallLost, Invocation, Prepare

# Runs the command, and beside it a watcher that kills their process group once standard input has no writer. Only the
# worker writes to it, so that happens however the worker ends, and whatever the child is doing.
_TETHERED = 'exec 3<&0; ( (read _; kill -s KILL 0) <&3 >/dev/null 2>&1 & ); exec "$@" </dev/null 3<&-'
_LENGTH_BYTES = 8


class Report(Message, frozen=True):
    """From the child. With nothing in it, the child is ready for its next stage."""

    wants: Blob | None = None
    wants_file: str | None = None
    file: bytes | None = None
    blocked: str | None = None
    progress: bytes | None = None  # This and `logged` expect no answer.
    logged: LogRecord | None = None
    outcome: Outcome | None = None  # Its result is inline, however large.


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self.writer = reader, writer

    def send(self, content: bytes = b"") -> None:
        self.writer.writelines((len(content).to_bytes(_LENGTH_BYTES), content))

    async def receive(self) -> bytes:
        return await self._reader.readexactly(int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES)))


class Isolation:
    """One for each worker. `command` runs the child's side, given the number of the socket's file descriptor."""

    def __init__(self, command: Sequence[str], enforces_timeouts: bool = False) -> None:
        """With `enforces_timeouts`, a call that has a timeout is isolated although its tool does not ask for that."""
        self._command = command
        self.enforces_timeouts = enforces_timeouts

    @contextlib.asynccontextmanager
    async def child(self, job: Job) -> AsyncIterator[Prepare]:
        """Start the child. This yields once it has loaded the project, so loading takes none of the call's timeout."""
        await job.prepare_call()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = "/bin/sh", "-c", _TETHERED, "retinue", *self._command, str(theirs.fileno())
            process = await asyncio.create_subprocess_exec(
                *command, stdin=asyncio.subprocess.PIPE, pass_fds=[theirs.fileno()], start_new_session=True
            )
            try:
                theirs.close()
                channel = Channel(*await asyncio.open_connection(sock=ours.dup()))
                with contextlib.closing(channel.writer):
                    child = _Child(job, process, channel)
                    await child.load()
                    yield child.prepare
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                assert process.stdin
                process.stdin.close()
                await process.wait()


class _Child:
    def __init__(self, job: Job, process: asyncio.subprocess.Process, channel: Channel) -> None:
        self._job, self._process, self._channel = job, process, channel
        self._load_error: Exception | None = None

    async def load(self) -> None:
        try:
            async with asyncio.timeout(limits.ISOLATED_START):
                self._raise_if_failed(await self._next_stage(self._job.handover()))
        except TimeoutError:
            message = f"The tool's process did not load app.py within {limits.ISOLATED_START:g} s."
            self._load_error = RetinueError("timeout", message)
        except RetinueError as error:
            self._load_error = error

    async def prepare(self, job: Job, tool: Tool) -> Invocation:
        if self._load_error:
            raise self._load_error
        self._raise_if_failed(await self._next_stage())
        return self._invoke

    async def _invoke(self) -> Outcome:
        outcome = await self._next_stage()
        assert outcome and isinstance(outcome.result, bytes)
        try:
            return replace(outcome, result=await self._job.blobs.value(outcome.result))
        except RetinueError as error:
            return outcomes.failed(self._job, error)

    def _raise_if_failed(self, outcome: Outcome | None) -> None:
        if outcome and outcome.error:
            raise RetinueError(outcome.error.code, outcome.error.message)

    async def _next_stage(self, content: bytes = b"") -> Outcome | None:
        while True:
            self._channel.send(content)
            while (report := await self._report()).progress is not None or report.logged:
                if report.progress is not None:
                    self._job.narrator.progress(self._job.spec.name, report.progress)
                elif report.logged:
                    self._job.log(report.logged)
            if report.blocked:
                self._job.block(report.blocked)
            if report.wants:
                content = await self._job.blobs.get(report.wants)
            elif report.wants_file:
                content = await self._job.blobs.get_file(report.wants_file)
            elif report.file is not None:
                content = (await self._job.blobs.put_file(report.file)).digest.encode()
            else:
                return report.outcome

    async def _report(self) -> Report:
        try:
            return msgspec.msgpack.decode(await self._channel.receive(), type=Report)
        except (EOFError, ConnectionError):
            code = await self._process.wait()
        how = f"signal {-code}" if code < 0 else f"exit code {code}"
        raise CallLost("exception", f"The process of {self._job.spec.name} ended with {how}.")
