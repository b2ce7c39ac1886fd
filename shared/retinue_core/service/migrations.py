"""Bring a SQLite file up to date, whether it is new, a service's own, or restored from a checkpoint."""

import contextlib
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from retinue_proto.codec import FORMAT, NewerFormat

# SQL, or a function that rewrites rows. A file counts the steps that it has had, so add new ones only at the end.
Schema = Sequence[str | Callable[[sqlite3.Connection], None]]

# Format 1 counted no steps, so its files get the first one again, which must leave them as they are.
_SETUP = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA journal_mode = WAL;
PRAGMA user_version = {FORMAT};
CREATE TABLE IF NOT EXISTS migrations (step INTEGER PRIMARY KEY);
CREATE TABLE IF NOT EXISTS position (only INTEGER PRIMARY KEY CHECK (only = 1), sequence INTEGER NOT NULL);
INSERT OR IGNORE INTO position VALUES (1, 0);
"""


def migrate(path: Path, schema: Schema) -> None:
    """Each step is one transaction, so a crash or a fault leaves the file as the step before left it."""
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        [(found,)] = connection.execute("PRAGMA user_version")
        if found > FORMAT:
            raise NewerFormat(found)
        connection.executescript(_SETUP)
        [(done,)] = connection.execute("SELECT count(*) FROM migrations")
        if done > len(schema):
            raise NewerFormat(done, len(schema), f"{path.name} at migration")
        for number, step in enumerate(schema[done:], done + 1):
            sql = step if isinstance(step, str) else ""
            connection.executescript(f"BEGIN IMMEDIATE; INSERT INTO migrations VALUES ({number}); {sql}")
            if callable(step):
                connection.set_authorizer(_deny_commits)
                step(connection)
                connection.set_authorizer(None)
            connection.commit()


def _deny_commits(action: int, *_: object) -> int:
    """A step that called `executescript` would otherwise commit half of its work, and count as done."""
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
