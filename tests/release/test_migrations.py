"""SQLite files are carried forward step by step: new ones, those of format 1, and those in its checkpoints."""

import contextlib
import multiprocessing
import os
import signal
import sqlite3
import tarfile
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from release.fleet import broker, stores_on
from retinue_approvals import inbox
from retinue_cli.broker.search import find_broker
from retinue_core.config.settings import Settings
from retinue_core.retention import checkpoints
from retinue_core.service.checkpointer import open_database
from retinue_core.service.database import Database
from retinue_core.service.migrations import migrate
from retinue_projection import history, schema
from retinue_projection.live import LiveViews
from retinue_projection.receipts import spend_by_name
from retinue_projection.threads import LAST_POSITION
from retinue_projection.views import SessionView
from retinue_projection.waits import wants_and_waits
from retinue_proto.base import NO_USAGE
from retinue_proto.codec import FORMAT, NewerFormat
from retinue_proto.finding import SpendRequest, Unpriced
from retinue_proto.reports import ListRequest

SCHEMAS = {"projection": schema.SCHEMA, "approvals": inbox.SCHEMA}
TABLES = {"projection": "sessions", "approvals": "requests"}
ADD_SIZE = "ALTER TABLE sessions ADD COLUMN size INTEGER NOT NULL DEFAULT 0"


@pytest.fixture
def stored(tmp_path):
    """A data directory that format 1 left when it was killed."""
    with tarfile.open(Path(__file__).parent / "format_1/data.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(sql).fetchall()


def dump(path):
    tables = query(path, "SELECT name, sql FROM sqlite_master WHERE type = 'table'")
    return {name: (sql, query(path, f'SELECT * FROM "{name}"')) for name, sql in tables}


def adding_size(table):
    def step(connection):
        connection.execute(ADD_SIZE.replace("sessions", table))
        for position, record in connection.execute(f"SELECT position, record FROM {table}").fetchall():
            connection.execute(f"UPDATE {table} SET size = ? WHERE position = ?", (len(record), position))

    return step


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_file_of_format_1_keeps_its_rows_and_ends_with_the_tables_of_a_new_one(stored, name):
    old, new = stored / f"{name}.db", stored / "new.db"
    assert query(old, "PRAGMA user_version") == [(1,)]
    counts = {table: len(rows) for table, (_, rows) in dump(old).items()}
    assert counts[TABLES[name]]
    for path in (old, new):
        migrate(path, SCHEMAS[name])
        assert query(path, "PRAGMA user_version") == [(FORMAT,)]  # By which format 1 refuses it.
        assert query(path, "PRAGMA auto_vacuum") == [(2,)]
    assert counts.items() <= {table: len(rows) for table, (_, rows) in dump(old).items()}.items()
    layout = "SELECT name, sql FROM sqlite_master ORDER BY name"
    assert query(old, layout) == query(new, layout)


@pytest.mark.parametrize(("folder", "count", "models"), [("format_1", 9, ()), ("format_2", 40, ("scripted",))])
async def test_stored_sessions_are_found_and_counted(tmp_path, folder, count, models):
    with tarfile.open(Path(__file__).parent / folder / "data.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    database = await Database.open(tmp_path / "projection.db", schema.SCHEMA)
    try:
        kept = history.History(database)

        async def found(**filters):
            rows = await kept.search.sessions_before(LAST_POSITION, ListRequest(**filters), 100, lambda wants: True)
            return {session for _, session in rows}

        views = {session: SessionView(session) for session in await found(since=datetime(2020, 1, 1, tzinfo=UTC))}
        await kept.restore(views)
        assert len(views) == count
        assert await found(name="clerk") == {"checkpointed", "completed", "failed"}
        assert await found(text="paid b", status="completed") == {"completed"}
        wanting = {session for session, view in views.items() if wants_and_waits(view)[0]}
        assert await found(status="blocked") == wanting != set()
        live = await kept.waits.counts(LiveViews(kept).find)
        assert live.total() == sum(not view.is_closed for view in views.values())
        by_agent = {}
        for session, view in views.items():
            assert all(task.payer or task.kind in ("agent", "mission") for task in view.records.values())
            for name, usage in spend_by_name(await kept.all_tasks(session)).items():
                by_agent[name] = usage + by_agent.get(name, NO_USAGE)
        assert {row.key: row.usage for row in (await kept.spend.report(SpendRequest("agent"))).rows} == by_agent
        total = (await kept.spend.report(SpendRequest("model"))).total
        assert total.usage == sum((view.usage for view in views.values()), NO_USAGE)
        assert total.unpriced == Unpriced(total.usage.requests, total.usage.total_tokens, models)
    finally:
        await database.close()


@pytest.mark.parametrize("is_migrated", [False, True])
def test_later_steps_run_in_order_and_once(stored, is_migrated):
    path = stored / "projection.db"
    if is_migrated:
        migrate(path, schema.SCHEMA)
    for _ in range(2):
        migrate(path, [*schema.SCHEMA, adding_size("sessions"), "UPDATE sessions SET size = size + 1  -- Once."])
    assert query(path, "SELECT DISTINCT size - length(record) FROM sessions") == [(1,)]


def raising(connection):
    adding_size("sessions")(connection)
    raise sqlite3.DataError


def committing(connection):
    connection.execute(ADD_SIZE)
    connection.executescript("DELETE FROM tasks")


def dying(connection):
    connection.execute("PRAGMA cache_size = 1")  # So that the changes have reached the disk.
    adding_size("sessions")(connection)
    connection.execute("DELETE FROM commits")
    os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    "step", [f"{ADD_SIZE}; DELETE FROM tasks; SELECT nonsense", raising, committing, dying], ids=range(4)
)
async def test_a_step_that_fails_half_way_leaves_the_file_whole(stored, step):
    path = stored / "projection.db"
    migrate(path, schema.SCHEMA)
    before = dump(path)
    if step is dying:
        process = multiprocessing.get_context("fork").Process(target=migrate, args=(path, [*schema.SCHEMA, step]))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    else:
        with pytest.raises(sqlite3.Error):
            await Database.open(path, [*schema.SCHEMA, step])
    assert dump(path) == before
    migrate(path, [*schema.SCHEMA, adding_size("sessions")])
    assert query(path, "SELECT DISTINCT size = length(record) FROM sessions") == [(1,)]


@pytest.mark.parametrize(
    ("step", "said"),
    [(f"PRAGMA user_version = {FORMAT + 1}", f"format {FORMAT + 1}"), (ADD_SIZE, "projection.db at migration")],
)
async def test_a_newer_file_is_refused_and_kept(stored, step, said):
    path = stored / "projection.db"
    migrate(path, [*schema.SCHEMA, step])
    before = dump(path), query(path, "PRAGMA user_version")
    with pytest.raises(NewerFormat, match=said):
        await Database.open(path, schema.SCHEMA)
    assert (dump(path), query(path, "PRAGMA user_version")) == before


@pytest.mark.parametrize("name", SCHEMAS)
async def test_a_checkpoint_of_format_1_is_migrated_when_it_is_restored(stored, name):
    if find_broker().version < (2, 10):
        pytest.skip("The data is a store of nats-server 2.10, which an earlier one cannot read.")
    async with broker(stored / "broker") as url, stores_on(url) as stores:
        service = SimpleNamespace(stores=stores, settings=Settings(data=str(stored / "elsewhere")))
        database = await open_database(service, name, [*SCHEMAS[name], adding_size(TABLES[name])])
        try:
            assert database.position == (await checkpoints.latest(stores, name)).position > 0
            assert await database.read(f"SELECT DISTINCT size = length(record) FROM {TABLES[name]}") == [(1,)]
        finally:
            await database.close()
