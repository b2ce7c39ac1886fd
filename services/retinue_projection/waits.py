"""What each live session waits for, in short. It is stored with the session, so counting them loads none.

Sessions that wait alike have the same text, and there are few such texts.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import msgspec

from retinue_core.service.database import Database
from retinue_projection.explanations import asking_for_time, awaited_by
from retinue_projection.presence import UNSURE
from retinue_projection.views import SessionView
from retinue_proto import limits
from retinue_proto.reports import Awaited, ListRequest

WAITS_SCHEMA = f"""
ALTER TABLE sessions ADD COLUMN waits TEXT;
UPDATE sessions SET waits = '{UNSURE}' WHERE NOT closed;
CREATE INDEX sessions_by_waits ON sessions (waits) WHERE waits IS NOT NULL;
DROP INDEX sessions_by_status;
CREATE INDEX sessions_by_status ON sessions (status, started);
"""
_COUNTS = "SELECT waits, count(*) FROM sessions WHERE waits IS NOT NULL GROUP BY waits"

IsLacking = Callable[[str], bool]


class Wait(NamedTuple):
    awaited: Awaited
    route: str = ""  # While no worker has this, it is blocked instead. Presence is not stored.
    limit: str = ""
    most: int = 0
    seconds: float = 0.0


_decode = msgspec.json.Decoder(list[Wait]).decode


def waits_of(view: SessionView) -> str | None:
    """For its row. A flush must not cost what a large graph does."""
    if len(view.nodes) > limits.FRAME_VALUE_TASKS:
        return UNSURE
    return _text_of(view) if view.nodes else None


def _text_of(view: SessionView) -> str:
    children = Counter(view.records[task].parent for task, node in view.nodes.items() if not node.background)
    out_of_time, waits = asking_for_time(view), set()
    for task, node in view.nodes.items():
        record = view.records[task]
        awaited = awaited_by(view, node, record.blocked, children, out_of_time)
        route = record.route if awaited in ("limit", "paused", "worker") and view.needs_worker(node) else ""
        if awaited == "limit" and (limit := record.limit):
            waits.add(Wait(awaited, route, limit.key, limit.most, limit.seconds))
        else:
            waits.add(Wait(awaited, route))
    return msgspec.json.encode(sorted(waits)).decode()


def read_waits(text: str, is_lacking: IsLacking) -> list[Wait]:
    """As `why` would have them now."""
    return [Wait("blocked") if wait.route and is_lacking(wait.route) else wait for wait in _decode(text)]


def is_wanted(request: ListRequest, waits: Iterable[Wait]) -> bool:
    return any(request.waits_for in (None, wait.awaited) and request.under in (None, wait.limit) for wait in waits)


def view_is_wanted(request: ListRequest, view: SessionView, is_lacking: IsLacking) -> bool:
    return is_wanted(request, read_waits(_text_of(view), is_lacking))


class Waits:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._looked_at: dict[str, tuple[bytes, str]] = {}  # The row and the text of each whose row does not say.
        self._looking = asyncio.Lock()

    async def wanted(self, request: ListRequest, is_lacking: IsLacking) -> list[str] | None:
        """The stored texts of the sessions that may pass the request's filters on waits. None if it has none."""
        if request.waits_for is None and request.under is None:
            return None
        texts = (text for text, _ in await self._database.scan(_COUNTS))
        return [text for text in texts if text == UNSURE or is_wanted(request, read_waits(text, is_lacking))]

    async def counts(self, find: Callable[[str], Awaitable[SessionView]]) -> Counter[str]:
        """How many live sessions have each text. One whose row does not say is looked at again only once it moves."""
        counts = Counter[str](dict(await self._database.scan(_COUNTS)))
        async with self._looking:
            before, now = self._looked_at, {}
            query = "SELECT id, record FROM sessions WHERE waits = ?"
            for session, row in await self._database.scan(query, (UNSURE,)) if counts.pop(UNSURE, 0) else ():
                if before.get(session, (b"",))[0] != row:
                    before[session] = row, _text_of(await find(session))  # Kept, even if the caller gives up.
                    await asyncio.sleep(0)
                now[session] = before[session]
            self._looked_at = now
        return counts + Counter(text for _, text in now.values() if text != "[]")
