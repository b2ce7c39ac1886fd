"""A SQLite file that is a fold of COMMITS. It is written behind, since the log can always make it again."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import aiosqlite

from retinue_proto.codec import FORMAT, NewerFormat

FLUSH_DELAY = 0.1
MOST_QUEUED_ROWS = 50_000

_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS position (only INTEGER PRIMARY KEY CHECK (only = 1), sequence INTEGER NOT NULL);
INSERT OR IGNORE INTO position VALUES (1, 0);
"""


class Database:
    def __init__(self, connection: aiosqlite.Connection, position: int) -> None:
        self._connection = connection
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
    async def open(cls, path: Path, schema: str) -> "Database":
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        connection = await aiosqlite.connect(path)
        [(found,)] = await connection.execute_fetchall("PRAGMA user_version")
        if found > FORMAT:
            raise NewerFormat(found)
        await connection.executescript(f"{_SETUP} {schema} PRAGMA user_version = {FORMAT};")
        [(position,)] = await connection.execute_fetchall("SELECT sequence FROM position")
        return cls(connection, position)

    def queue(self, statement: str, row: Sequence[Any]) -> None:
        """Rows keep their order within a statement, but not across statements."""
        self._queued[statement].append(row)

    def advance(self, position: int) -> None:
        self.position = position
        self._moved.set()

    async def read(self, query: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[Any]:
        await self.flush()
        return list(await self._connection.execute_fetchall(query, parameters))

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
            await self.flush()

    async def _write(self) -> None:
        async with self._flushing:
            if self._failure:
                raise self._failure
            if (position := self.position) == self._stored_position:
                return
            self.before_flush()
            queued, self._queued = self._queued, defaultdict(list)
            try:
                for statement, rows in queued.items():
                    await self._connection.executemany(statement, rows)
                await self._connection.execute("UPDATE position SET sequence = ?", (position,))
                await self._connection.commit()
            except aiosqlite.Error as error:
                # Those rows are gone from memory, so nothing later may be stored. `run` ends the process.
                self._failure = error
                self._moved.set()
                raise
            self._stored_position = position
