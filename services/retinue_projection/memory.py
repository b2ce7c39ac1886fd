"""Missions' notes, in a full-text index.

Text is split into terms before SQLite sees it. That serves scripts with no spaces, and leaves only letters and digits,
so nothing that a user wrote is read as FTS syntax.
"""

from retinue_core.missions.discovery import terms
from retinue_core.service.database import Database
from retinue_proto import limits
from retinue_proto.events import Commit
from retinue_proto.memory import MemoryNote, MemoryQuery

# The `ascii` tokenizer splits at ASCII separators alone, so it keeps each term whole.
MEMORY_SCHEMA = """
CREATE VIRTUAL TABLE IF NOT EXISTS memory USING fts5(
    terms, text UNINDEXED, session UNINDEXED, mission UNINDEXED, scope UNINDEXED, at UNINDEXED, tokenize = ascii
);
"""

# The writer must lie within the reader's scope, and the reader within the note's.
_SEARCH = """
SELECT text FROM memory
WHERE terms MATCH :terms
    AND (:as_of IS NULL OR at <= :as_of)
    AND (session = :session OR 'session' NOT IN (scope, :scope))
    AND (mission = :mission OR 'mission' NOT IN (scope, :scope))
GROUP BY text ORDER BY min(rank), max(at) DESC LIMIT :most
"""


class Memory:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, note: MemoryNote, commit: Commit) -> None:
        row = " ".join(terms(note.text)), note.text, commit.session, note.mission, note.scope, commit.at
        self._database.queue("INSERT INTO memory VALUES (?, ?, ?, ?, ?, ?)", row)

    async def search(self, session: str, query: MemoryQuery) -> list[str]:
        wanted = list(dict.fromkeys(terms(query.topic)))[: limits.MEMORY_QUERY_TERMS]
        if not wanted:
            return []
        parameters = {
            "terms": " OR ".join(f'"{term}"' for term in wanted),
            "session": session,
            "mission": query.mission,
            "scope": query.scope,
            "as_of": query.as_of,
            "most": query.most,
        }
        return [text for (text,) in await self._database.read(_SEARCH, parameters)]
