"""What each live session waits for. Two columns of its row say so, and sessions are counted and found by those.

`waits` has the session's distinct waits as JSON. Sessions that wait alike have the same text, so there are few texts.
`wants` has the routes whose absence would block the session. Which routes the workers have is never stored.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

import msgspec

from retinue_core.service.database import Database
from retinue_projection.explanations import asking_for_time, awaited_by, live_children
from retinue_projection.views import SessionView
from retinue_proto import limits
from retinue_proto.reports import Awaited, ListRequest

UNSURE = "?"  # In the column `wants` or `waits`: the row does not say, so the session must be loaded.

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
    route: str = ""  # While no worker has this route, the task is blocked instead.
    limit: str = ""
    most: int = 0
    seconds: float = 0.0


_decode = msgspec.json.Decoder(list[Wait]).decode


def wants_and_waits(view: SessionView) -> tuple[str | None, str | None]:
    """The two columns. Each flush makes them for every changed session, so a large graph is not walked."""
    if not view.nodes:
        return None, None
    if len(view.nodes) > limits.FRAME_VALUE_TASKS:
        return UNSURE, UNSURE
    waits = waits_in(view)
    if any(wait.awaited == "blocked" for wait in waits):
        return UNSURE, _text_of(waits)
    return " ".join(sorted({wait.route for wait in waits if wait.route})) or None, _text_of(waits)


def waits_in(view: SessionView) -> set[Wait]:
    """Of its live tasks, supposing that every route has a worker."""
    children, out_of_time, waits = live_children(view), asking_for_time(view), set()
    for task, node in view.nodes.items():
        record = view.records[task]
        awaited = awaited_by(view, node, record.blocked, children, out_of_time)
        route = record.route if awaited in ("limit", "paused", "worker") and view.needs_worker(node) else ""
        if awaited == "limit" and (limit := record.limit):
            waits.add(Wait(awaited, route, limit.key, limit.most, limit.seconds))
        else:
            waits.add(Wait(awaited, route))
    return waits


def _text_of(waits: set[Wait]) -> str:
    return msgspec.json.encode(sorted(waits)).decode()


def read_waits(text: str, is_lacking: IsLacking) -> list[Wait]:
    """As `why` would have them now."""
    return [Wait("blocked") if wait.route and is_lacking(wait.route) else wait for wait in _decode(text)]


def is_wanted(request: ListRequest, waits: Iterable[Wait]) -> bool:
    return any(request.waits_for in (None, wait.awaited) and request.under in (None, wait.limit) for wait in waits)


def view_is_wanted(request: ListRequest, view: SessionView, is_lacking: IsLacking) -> bool:
    return is_wanted(request, read_waits(_text_of(waits_in(view)), is_lacking))


class Waits:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._looked_at: dict[
            str, tuple[bytes, str]
        ] = {}  # By session whose row is UNSURE: that row, and the true text.
        self._looking = asyncio.Lock()

    async def wanted(self, request: ListRequest, is_lacking: IsLacking) -> list[str] | None:
        """The stored texts of the sessions that may pass the request's filters on waits. None if it has none."""
        if request.waits_for is None and request.under is None:
            return None
        texts = (text for text, _ in await self._database.scan(_COUNTS))
        return [text for text in texts if text == UNSURE or is_wanted(request, read_waits(text, is_lacking))]

    async def counts(self, find: Callable[[str], Awaitable[SessionView]]) -> Counter[str]:
        """How many live sessions have each text. One that is UNSURE is loaded again only once its row changes."""
        counts = Counter[str](dict(await self._database.scan(_COUNTS)))
        async with self._looking:
            before, now = self._looked_at, {}
            query = "SELECT id, record FROM sessions WHERE waits = ?"
            for session, row in await self._database.scan(query, (UNSURE,)) if counts.pop(UNSURE, 0) else ():
                if before.get(session, (b"",))[0] != row:
                    # Stored at once, so that the work is kept even if the caller gives up.
                    before[session] = row, _text_of(waits_in(await find(session)))
                    await asyncio.sleep(0)
                now[session] = before[session]
            self._looked_at = now
        return counts + Counter(text for _, text in now.values() if text != "[]")
