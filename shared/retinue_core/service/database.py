"""A SQLite file that is a fold of COMMITS. It is written behind, since the log can always make it again."""

import asyncio
import contextlib
import logging
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import aiosqlite

from retinue_core.bounds.pages import fitting
from retinue_core.service.migrations import Schema, migrate

FLUSH_DELAY = 0.5  # A read flushes at once, so this only sets how many changes share a transaction.
MOST_QUEUED_ROWS = 50_000

log = logging.getLogger(__name__)


class Database:
    def __init__(
        self, connection: aiosqlite.Connection, scanner: aiosqlite.Connection, path: Path, position: int
    ) -> None:
        self.path = path
        self.is_rebuilt = position == 0
        self._connection = connection
        self._scanner = scanner
        self._queued: defaultdict[str, list[Sequence[Any]]] = defaultdict(list)
        self._stored_position = position
        self._moved = asyncio.Event()
        self._flushing = asyncio.Lock()
        self._failure: Exception | None = None
        # The COMMITS sequence that the stored and queued rows together reflect.
        self.position = position
        # Lets a row that changes many times between two flushes be queued once.
        self.before_flush: Callable[[], None] = lambda: None

    @classmethod
    async def open(cls, path: Path, schema: Schema) -> "Database":
        """A damaged file is replaced by an empty one, which the log then fills again."""
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _damage_marker(path).exists():
            try:
                return await cls._open(path, schema)
            except aiosqlite.Error as error:
                if not _is_damage(error):
                    raise
        log.warning("%s is damaged, and is being rebuilt", path.name)
        remove_database(path)
        return await cls._open(path, schema)

    @classmethod
    async def _open(cls, path: Path, schema: Schema) -> "Database":
        await asyncio.to_thread(migrate, path, schema)
        connection = await aiosqlite.connect(path)
        try:
            await connection.executescript("PRAGMA synchronous = NORMAL")
            [(position,)] = await connection.execute_fetchall("SELECT sequence FROM position")
            scanner = await aiosqlite.connect(path)
        except BaseException:
            await connection.close()
            raise
        return cls(connection, scanner, path, position)

    async def close(self) -> None:
        await self._scanner.close()
        await self._connection.close()

    def queue(self, statement: str, row: Sequence[Any]) -> None:
        """Rows keep their order within a statement, but not across statements."""
        self._queued[statement].append(row)

    def advance(self, position: int) -> None:
        self.position = position
        self._moved.set()

    async def read(self, query: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[Any]:
        await self.flush()
        return await self.read_stored(query, parameters)

    async def scan(self, query: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[Any]:
        """As `read`, for a query that may be long. It has a connection of its own, so no write or look-up waits."""
        await self.flush()
        with self._watching(is_write=False):
            return list(await self._scanner.execute_fetchall(query, parameters))

    async def scan_page(
        self, table: str, key: str, columns: str, where: str, *parameters: object, most: int
    ) -> list[Any]:
        """The key and `columns` of the first rows, as many as fit a page and at least one. The last column is large."""
        large = columns.rpartition(",")[2]
        chosen = f"FROM {table} WHERE {where}"
        measure = f"SELECT {key}, length({large}) {chosen} ORDER BY {key} LIMIT ?"
        while sizes := await self.scan(measure, (*parameters, most)):
            last, _ = sizes[fitting(size for _, size in sizes) - 1]
            query = f"SELECT {key}, {columns} {chosen} AND {key} <= ? ORDER BY {key}"
            if rows := await self.scan(query, (*parameters, last)):  # Unless all have gone meanwhile.
                return rows
        return []

    async def read_stored(self, query: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[Any]:
        """Without the rows that are still queued, for a caller that has those in memory. It is much quicker."""
        if self._flushing.locked():
            async with self._flushing:
                pass
        if self._failure:
            raise self._failure
        with self._watching(is_write=False):
            return list(await self._connection.execute_fetchall(query, parameters))

    async def execute(self, statements: Iterable[str], parameters: Sequence[Any] | dict[str, Any] = ()) -> None:
        """In one transaction, apart from the queued rows."""
        async with self._flushing:
            with self._watching(is_write=True):
                for statement in statements:
                    await self._connection.execute(statement, parameters)
                await self._connection.commit()

    async def delete(self, statements: Iterable[str], parameters: Sequence[Any] | dict[str, Any] = ()) -> None:
        """As `execute`, and the file then gives the space back."""
        await self.execute(statements, parameters)
        async with self._flushing:
            with self._watching(is_write=True):
                await self._connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    async def flush(self) -> None:
        # Shielded, since a reader that times out must not leave half of a transaction behind.
        if self.position != self._stored_position:
            await asyncio.shield(self._write())

    async def relieve(self) -> None:
        if sum(map(len, self._queued.values())) > MOST_QUEUED_ROWS:
            await self.flush()

    async def run(self) -> None:
        while True:
            await self._moved.wait()
            await asyncio.sleep(FLUSH_DELAY)
            self._moved.clear()
            if self._failure:
                raise self._failure
            await self.flush()

    async def _write(self) -> None:
        async with self._flushing:
            if self._failure:
                raise self._failure
            if (position := self.position) == self._stored_position:
                return
            self.before_flush()
            queued, self._queued = self._queued, defaultdict(list)
            with self._watching(is_write=True):
                for statement, rows in queued.items():
                    await self._connection.executemany(statement, rows)
                await self._connection.execute("UPDATE position SET sequence = ?", (position,))
                await self._connection.commit()
            self._stored_position = position

    @contextlib.contextmanager
    def _watching(self, is_write: bool) -> Iterator[None]:
        """A failed write's rows are gone from memory, so nothing later may be stored. `run` ends the process."""
        try:
            yield
        except aiosqlite.Error as error:
            if _is_damage(error):
                _damage_marker(self.path).touch()
            if is_write or _is_damage(error):
                self._failure = error
                self._moved.set()
            raise


def remove_database(path: Path) -> None:
    for file in (path.with_name(f"{path.name}-wal"), path.with_name(f"{path.name}-shm"), path, _damage_marker(path)):
        file.unlink(missing_ok=True)


def _damage_marker(path: Path) -> Path:
    """Tells the next start what this process found out."""
    return path.with_suffix(".damaged")


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
