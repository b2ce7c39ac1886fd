"""The steps that make the projection's database. Append to SCHEMA, and never edit or reorder a step."""

from retinue_core.service.migrations import Schema
from retinue_projection.backfill import backfill
from retinue_projection.memory import MEMORY_SCHEMA
from retinue_projection.search import SEARCH_SCHEMA
from retinue_projection.spend import SPEND_SCHEMA
from retinue_projection.threads import THREADS_SCHEMA
from retinue_projection.waits import WAITS_SCHEMA

_FORMAT_1 = f"""{MEMORY_SCHEMA}
CREATE TABLE IF NOT EXISTS sessions (
    position INTEGER PRIMARY KEY,  -- Derived from the place in COMMITS, so a cursor survives a rebuild.
    id TEXT NOT NULL UNIQUE,
    closed REAL NOT NULL,  -- When, or 0 while it is live.
    status TEXT NOT NULL, retry_of TEXT, record BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS sessions_by_status ON sessions (status);
CREATE TABLE IF NOT EXISTS tasks (
    session TEXT, id INTEGER, parent INTEGER NOT NULL, record BLOB NOT NULL,
    node BLOB, status TEXT,  -- While the task is live.
    spent BLOB,  -- If it has spent anything itself.
    PRIMARY KEY (session, id)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS live_tasks ON tasks (session, status) WHERE status IS NOT NULL;
CREATE INDEX IF NOT EXISTS children ON tasks (session, parent);
CREATE TABLE IF NOT EXISTS commits (
    session TEXT,
    task INTEGER,  -- The task whose step this is, or 0. One task's rows are its transcript.
    seq INTEGER, at REAL NOT NULL, events BLOB NOT NULL,
    PRIMARY KEY (session, task, seq)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS results (
    position INTEGER PRIMARY KEY, session TEXT NOT NULL UNIQUE, ending BLOB NOT NULL
);
CREATE TABLE IF NOT EXISTS board (
    session TEXT, seq INTEGER, place INTEGER, agent TEXT NOT NULL, text TEXT NOT NULL, PRIMARY KEY (session, seq, place)
) WITHOUT ROWID;
"""
_LABELS_RETRIES_AND_PRUNED_IDS = """
CREATE TABLE labels (
    key TEXT, value TEXT, position INTEGER, session TEXT NOT NULL, PRIMARY KEY (key, value, position)
) WITHOUT ROWID;
CREATE INDEX labels_by_session ON labels (session);
CREATE INDEX retries ON sessions (retry_of) WHERE retry_of IS NOT NULL;
CREATE TABLE pruned (hash TEXT PRIMARY KEY) WITHOUT ROWID;
"""
_RESULT_TOTALS = """
CREATE TABLE totals (status TEXT PRIMARY KEY, results INTEGER NOT NULL) WITHOUT ROWID;  -- No prune lowers them.
INSERT INTO totals SELECT status, count(*) FROM sessions WHERE status != 'live' GROUP BY status;
"""
SCHEMA: Schema = [
    _FORMAT_1,
    _LABELS_RETRIES_AND_PRUNED_IDS,
    _RESULT_TOTALS,
    THREADS_SCHEMA,
    SEARCH_SCHEMA + SPEND_SCHEMA,
    backfill,
    "ALTER TABLE sessions ADD COLUMN fork_of TEXT;",
    WAITS_SCHEMA,
]
