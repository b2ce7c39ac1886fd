"""A process that imports app.py under `up --reload`. `retinue_core.project.reload_link` has its side."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field

import msgspec

from retinue_cli.supervisor.child import ChildProcess
from retinue_core.bus.waits import wait_at_most
from retinue_core.project.file_uses import FileUse
from retinue_core.project.reload_link import DESCRIPTOR_VARIABLE, LOAD, RETIRE, WORK, Loaded, Report, Retired
from retinue_core.service.system_health import Address
from retinue_proto import limits

_decode = msgspec.json.Decoder(Report).decode
_LONGEST_REPORT = 2**31  # It may hold all of a project's sources.


@dataclass(eq=False, kw_only=True)
class LinkedProcess(ChildProcess):
    on_file_use: Callable[[FileUse], None]
    address: Address | None = None  # Where a worker answers health checks.
    is_kept: bool = False
    _loaded: Loaded | None = None  # What its latest run reported.
    _has_loaded_or_ended: asyncio.Event = field(default_factory=asyncio.Event)
    _has_retired_or_ended: asyncio.Event = field(default_factory=asyncio.Event)
    _orders: bytes = b""  # A worker that is restarted gets them all again.
    _writer: asyncio.StreamWriter | None = None

    def load(self) -> None:
        self._give(LOAD)

    async def loaded(self) -> Loaded | None:
        """None if it ended first."""
        await self._has_loaded_or_ended.wait()
        return self._loaded

    def put_to_work(self) -> None:
        self.is_kept = True
        self._give(WORK)

    async def retire(self) -> None:
        """It takes no new work, and ends when it has finished what it has."""
        self.is_kept = False
        if not (self._writer and self._loaded):
            return self.stop()  # It is being restarted, so it has no work.
        self._give(RETIRE)
        # One that cannot answer, being suspended or short of the GIL, cannot take work either.
        await wait_at_most(limits.PROBE_TIMEOUT, self._has_retired_or_ended)
        return None

    def _give(self, order: bytes) -> None:
        self._orders += order
        if self._writer:
            self._writer.write(order)

    async def _run_once(self) -> int:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours, limit=_LONGEST_REPORT)
        self.env = {**(self.env or {}), DESCRIPTOR_VARIABLE: str(theirs.fileno())}
        self.inherits = (theirs.fileno(),)
        self._writer, self._loaded = writer, None
        writer.write(self._orders)
        self._has_retired_or_ended.clear()
        listener = asyncio.create_task(self._listen(reader))
        try:
            with theirs, closing(writer):
                code = await super()._run_once()
                theirs.shutdown(socket.SHUT_WR)  # Ends the stream even if a daemon has inherited the socket.
                await listener
                return code
        finally:
            listener.cancel()
            self._writer = None
            self._has_loaded_or_ended.set()
            self._has_retired_or_ended.set()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(msgspec.DecodeError, ConnectionError):  # A death cut a line short, or left an order unread.
            async for line in reader:
                match _decode(line):
                    case FileUse() as use:
                        self.on_file_use(use)
                    case Loaded() as loaded:
                        self._loaded = loaded
                        self._has_loaded_or_ended.set()
                    case Retired():
                        self._has_retired_or_ended.set()
