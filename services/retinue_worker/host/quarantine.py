"""Run the tasks that a dead process held in child processes, until it is known which of them killed it.

They share one at first. After each further death they are spread over four times as many, so the culprit is soon alone,
and only its deaths there count against it. A `once` call is always alone, since it cannot be run again for free.
"""

import asyncio
import contextlib
import os
import signal
import socket
import zlib
from collections.abc import Awaitable, Callable, Hashable

import msgspec

from retinue_core.config.settings import Settings
from retinue_proto import limits
from retinue_proto.work import Offer
from retinue_worker.host.roles import Role, for_child, line_of
from retinue_worker.host.slots import Slots

SPREAD = 4
ALONE_AFTER = 6  # Deaths.
LINE_BYTES = limits.MIB


class Quarantines:
    def __init__(
        self,
        settings: Settings,
        tasks: asyncio.TaskGroup,
        slots: Slots,
        run_here: Callable[[Offer], Awaitable[object]],
    ) -> None:
        """`run_here` is for a task that no child can run, because the app.py on disk has changed."""
        self._settings, self._tasks, self._slots = settings, tasks, slots
        self._run_here = run_here
        self._room = asyncio.Semaphore(limits.QUARANTINES)
        # A start takes a core for a second. Many at once would starve the heartbeats, and so make more suspects.
        self._starting = asyncio.Semaphore(max(1, (os.cpu_count() or 1) // 2))
        self._admitting: dict[Hashable, dict[Offer, str]] = {}  # By group: the offers, with their routes.
        self._unstarted: set[Offer] = set()
        self._processes: set[asyncio.subprocess.Process] = set()
        self.running: set[asyncio.Task[None]] = set()

    def admit(self, offer: Offer, route: str) -> None:
        if offer in self._unstarted:
            return  # The scheduler offers it again until it is claimed.
        group = _group_of(offer)
        if group not in self._admitting:
            self._admitting[group] = {}
            task = self._tasks.create_task(self._run(group))
            self.running.add(task)
            task.add_done_callback(self.running.discard)
        self._admitting[group][offer] = route
        self._unstarted.add(offer)
        self._slots.lend(1)

    def stop(self) -> None:
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(signal.SIGTERM)

    async def _run(self, group: Hashable) -> None:
        offers = self._admitting[group]
        ours, theirs = socket.socketpair()
        with ours, theirs:
            async with self._room, contextlib.AsyncExitStack() as starting:
                await starting.enter_async_context(self._starting)
                if not self._slots.is_open:
                    return
                command = Role("shared").command()
                process = await asyncio.create_subprocess_exec(*command, stdin=theirs.fileno())
                theirs.close()
                self._processes.add(process)
                reader, writer = await asyncio.open_connection(sock=ours.dup(), limit=LINE_BYTES)
                with contextlib.closing(writer):
                    _write(writer, for_child(self._settings))
                    greeting = await _read(reader, limits.ISOLATED_START)
                    await starting.aclose()
                    del self._admitting[group]
                    self._unstarted -= offers.keys()
                    if greeting:
                        routes = msgspec.json.decode(greeting)
                        unfit = [offer for offer, route in offers.items() if route not in routes]
                        fit = [offer for offer in offers if offers[offer] in routes]
                        await self._see_through(reader, writer, fit, unfit)
                    else:  # It could not start, which clears no suspect. The scheduler offers them again.
                        self._slots.lend(-len(offers))
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
                self._processes.discard(process)

    async def _see_through(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, offers: list[Offer], unfit: list[Offer]
    ) -> None:
        _write(writer, offers)
        self._slots.lend(-len(unfit))
        for offer in unfit:
            await self._run_here(offer)
        lent = len(offers)
        while offers and await _read(reader):
            self._slots.lend(-1)
            lent -= 1
        self._slots.lend(-lent)


def _group_of(offer: Offer) -> Hashable:
    if offer.once or offer.deaths >= ALONE_AFTER:
        return offer
    return offer.deaths, zlib.crc32(f"{offer.session} {offer.task}".encode()) % SPREAD ** (offer.deaths - 1)


def _write(writer: asyncio.StreamWriter, value: object) -> None:
    if not writer.is_closing():  # uvloop raises once the child has ended.
        writer.write(line_of(value))


async def _read(reader: asyncio.StreamReader, seconds: float | None = None) -> bytes:
    """Empty once the child has ended, or if it takes too long."""
    with contextlib.suppress(ConnectionError, TimeoutError):
        async with asyncio.timeout(seconds):
            return await reader.readline()
    return b""
