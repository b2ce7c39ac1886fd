"""Keep a service's database in step with pruning: restore it, checkpoint it, and have it forget old sessions."""

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from nats.aio.msg import Msg

from retinue_core.retention import checkpoints
from retinue_core.service.commit_reader import CommitReader
from retinue_core.service.database import Database, remove_database
from retinue_core.service.lifecycle import Service
from retinue_core.service.migrations import Schema
from retinue_proto import codec
from retinue_proto.retention import CheckpointTaken

FOLLOW_PERIOD = 30.0

log = logging.getLogger(__name__)


async def open_database(service: Service, name: str, schema: Schema) -> Database:
    """The service's own file if the log still continues it, and otherwise the latest checkpoint."""
    stores = service.stores
    path = service.settings.data_dir / stores.names.store(f"{name}.db")
    database = await Database.open(path, schema)
    if database.position >= (await checkpoints.pruning(stores)).floor:
        return database
    await database.close()
    checkpoint = await checkpoints.latest(stores, name)
    assert checkpoint, "the log is trimmed only below a checkpoint"
    log.info("restoring the database from a checkpoint", extra={"position": checkpoint.position})
    draft = path.with_suffix(".restoring")
    with draft.open("wb") as file:
        async for part in checkpoints.read(stores, checkpoint):
            file.write(part)
    remove_database(path)
    draft.replace(path)
    database = await Database.open(path, schema)
    database.is_rebuilt = True
    return database


@dataclass
class Checkpointer:
    service: Service
    name: str
    database: Database
    reader: CommitReader
    # Drops the sessions that closed before a time, and says how many.
    forget: Callable[[float], Awaitable[int]] | None = None
    unreported_since: Callable[[], Awaitable[float | None]] | None = None
    _forgotten_before: float = 0.0

    async def run(self) -> None:
        """One replica answers a prune. The others learn of it a little later."""
        bus = self.service.bus
        requests: asyncio.Queue[Msg] = asyncio.Queue()
        await bus.subscribe(bus.names.checkpoint(self.name), requests.put, queue=self.name)
        while True:
            request = None
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(FOLLOW_PERIOD):
                    request = await requests.get()
            await self.reader.catch_up()
            forgotten = await self._forget_old_sessions()
            if request:
                await bus.publish(request.reply, codec.pack(await self._checkpoint(forgotten)))

    async def _forget_old_sessions(self) -> int:
        closed_before = (await checkpoints.pruning(self.service.stores)).closed_before
        if self.forget is None or closed_before <= self._forgotten_before:
            return 0
        self._forgotten_before = closed_before
        return await self.forget(closed_before)

    async def _checkpoint(self, forgotten: int) -> CheckpointTaken:
        # Before the copy, so that an attempt which ends in between is in one or the other.
        since = await self.unreported_since() if self.unreported_since else None
        await self.database.flush()
        copy = self.database.path.with_suffix(".checkpoint")
        try:
            position, digests = await asyncio.to_thread(_copy_and_scan, self.database.path, copy)
            with copy.open("rb") as content:
                await checkpoints.save(self.service.stores, self.name, position, content)
        finally:
            copy.unlink(missing_ok=True)
        return CheckpointTaken(position, digests, forgotten, since)


def _copy_and_scan(source: Path, copy: Path) -> tuple[int, tuple[str, ...]]:
    """Looks in every column of every table, so that no kind of record can be overlooked.

    Blobs are not opened, so any other blob that one refers to must also be named in a commit. The sweep finds files.
    """
    copy.unlink(missing_ok=True)
    with contextlib.closing(sqlite3.connect(source)) as original:
        original.execute("VACUUM INTO ?", (str(copy),))
    with contextlib.closing(sqlite3.connect(copy)) as copied:
        tables = [name for (name,) in copied.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        cells = (cell for table in tables for row in copied.execute(f'SELECT * FROM "{table}"') for cell in row)
        contents = (cell.encode() if isinstance(cell, str) and "file_id" in cell else cell for cell in cells)
        digests = {digest for each in contents if isinstance(each, bytes) for digest in codec.references_in(each)}
        [(position,)] = copied.execute("SELECT sequence FROM position")
    return position, tuple(digests)
