"""Index the sessions that a database held before it had a search index and a table of spend."""

import sqlite3
from collections import Counter

import msgspec

from retinue_projection.records import decode_events
from retinue_projection.search import SearchWriter
from retinue_projection.spend import queue_spend
from retinue_projection.views import SessionView
from retinue_projection.waits import wants_and_waits
from retinue_proto import events as ev


def backfill(connection: sqlite3.Connection) -> None:
    """It folds each session's stored commits again, and so gives what a rebuild would."""
    execute = connection.execute
    writer = SearchWriter(execute)
    for position, session in execute("SELECT position, id FROM sessions ORDER BY position").fetchall():
        view = SessionView(session)
        view.position = position
        for seq, at, events in execute("SELECT seq, at, events FROM commits WHERE session = ? ORDER BY seq", [session]):
            commit = ev.Commit(session, seq, at, decode_events(events))
            writer.record(view, commit, view.fold(commit, Counter()))
        writer.queue_rows()
        queue_spend(execute, view)
        wants, _ = wants_and_waits(view)
        execute("UPDATE sessions SET started = ?, wants = ? WHERE id = ?", (view.started, wants, session))
        for record in view.records.values():  # Live tasks need their `payer`.
            row = msgspec.msgpack.encode(record), session, record.id
            execute("UPDATE tasks SET record = ? WHERE session = ? AND id = ?", row)
