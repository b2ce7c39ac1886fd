"""Delete the sessions that retention has expired, and remember that their ids were used."""

import hashlib

from retinue_core.service.database import Database
from retinue_projection.search import Search
from retinue_projection.sql import FAMILIES, as_json
from retinue_projection.threads import SESSIONS_OF_THREADS
from retinue_proto import limits

# A request's sessions go together: a further retry reads their work, and must know if any of them completed. The first
# goes first, so that what a prune leaves when it is cut off cannot pass for a whole family. A thread keeps its turns,
# and a fork keeps its origin.
_RECENT_KIN = "coalesce(retry_of, fork_of) IS NOT NULL AND (NOT closed OR closed >= :before)"
_EXPIRED = FAMILIES.format(_RECENT_KIN, "OR kin.id = family.fork_of") + (
    "SELECT id FROM sessions WHERE closed AND closed < :before AND id NOT IN (SELECT id FROM family) "
    f"AND id NOT IN ({SESSIONS_OF_THREADS}) ORDER BY position"
)
_SESSION_COLUMNS = {
    "sessions": "id",
    "tasks": "session",
    "commits": "session",
    "results": "session",
    "board": "session",
    "labels": "session",
    "joined": "session",
}
_POSITION_COLUMNS = {"search": "rowid", "unread": "position", "spend": "position"}
_POSITIONS = "SELECT position FROM sessions WHERE id IN (SELECT key FROM json_each(?))"


class Pruning:
    def __init__(self, database: Database, search: Search) -> None:
        self._database = database
        self._search = search

    async def forget(self, closed_before: float) -> int:
        """Gives how many sessions it deleted. It takes a few at a time, so that folding goes on meanwhile.

        Notes that other sessions can recall stay.
        """
        expired = [session for (session,) in await self._database.read(_EXPIRED, {"before": closed_before})]
        statements = [
            "INSERT OR IGNORE INTO pruned SELECT value FROM json_each(?)",
            *(f"DELETE FROM {table} WHERE {column} IN ({_POSITIONS})" for table, column in _POSITION_COLUMNS.items()),
            *(f"DELETE FROM {t} WHERE {c} IN (SELECT key FROM json_each(?))" for t, c in _SESSION_COLUMNS.items()),
        ]
        for start in range(0, len(expired), limits.PAGE_ITEMS):
            hashes = {session: _hash(session) for session in expired[start : start + limits.PAGE_ITEMS]}
            await self._database.delete(statements, (as_json(hashes),))
        await self._database.delete(
            ["DELETE FROM memory WHERE scope = 'session' AND session NOT IN (SELECT id FROM sessions)"]
        )
        if expired:
            await self._search.compact()
        return len(expired)

    async def was_pruned(self, session: str) -> bool:
        return bool(await self._database.read_stored("SELECT 1 FROM pruned WHERE hash = ?", (_hash(session),)))


def _hash(session: str) -> str:
    """The id itself is not kept: it may be long, and may reveal what was to be forgotten."""
    return hashlib.sha256(session.encode()).hexdigest()[:24]
