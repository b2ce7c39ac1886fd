"""The beginning of a session's brief and of its error, by which a person tells it from the others in a list."""

import contextlib
from collections.abc import Sequence

import msgspec
from cachetools import LRUCache

from retinue_core.service.database import Database
from retinue_projection.records import decode_ending, decode_events
from retinue_projection.search import ReadBlob
from retinue_projection.sql import as_json
from retinue_projection.views import SessionView
from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import NULL, Blob, Problem, RetinueError
from retinue_proto.tasks import SESSION, TaskSpec

LARGE_BRIEFS = 4 * limits.PAGE_ITEMS  # Their previews are cached, so a list that is read again fetches nothing.

_OPENINGS = (
    f"SELECT session, events FROM json_each(?) CROSS JOIN commits ON session = value AND task = {SESSION} AND seq = 1"
)
_ENDINGS = "SELECT session, ending FROM json_each(?) CROSS JOIN results ON session = value"
_AT_ONCE = 50  # A row may have tens of kilobytes.


class _Brief(msgspec.Struct):
    task: str


class Previews:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._large: LRUCache[tuple[str, str], str | None] = LRUCache(LARGE_BRIEFS)

    async def of(self, views: Sequence[SessionView], read: ReadBlob) -> tuple[dict[str, str], dict[str, Problem]]:
        """Briefs and errors, by session."""
        briefs, errors = {}, {}
        for start in range(0, len(views), _AT_ONCE):
            some = views[start : start + _AT_ONCE]
            for session, row in await self._rows(_OPENINGS, some):
                root = next((event.spec for event in decode_events(row) if isinstance(event, ev.TaskCreated)), None)
                if root and (brief := await self._brief(root, read)):
                    briefs[session] = brief
            failed = [view for view in some if view.summary.status not in ("live", "completed")]
            for session, row in await self._rows(_ENDINGS, failed):
                ending = decode_ending(row)
                if error := ending.outcome.error if ending.outcome else ending.refusal:
                    errors[session] = Problem(error.code, _beginning(error.message))
        return briefs, errors

    async def _rows(self, query: str, views: Sequence[SessionView]) -> list[tuple[str, bytes]]:
        return await self._database.read(query, (as_json([view.id for view in views]),)) if views else []

    async def _brief(self, root: TaskSpec, read: ReadBlob) -> str | None:
        if not isinstance(root.input, Blob):
            return _preview(root, root.input)
        key = root.kind, root.input.digest
        if key not in self._large:
            try:
                self._large[key] = _preview(root, await read(root.input))
            except RetinueError as error:
                if error.code != "lost_value":
                    raise
        return self._large.get(key)


def _preview(root: TaskSpec, input: bytes) -> str | None:
    if input in (NULL, b"{}"):
        return None
    if root.kind != "mission":
        with contextlib.suppress(ValueError, RecursionError):  # No session may keep the others from being listed.
            return _beginning(msgspec.json.decode(input, type=_Brief).task)
    return _beginning(input[: 8 * limits.PREVIEW_CHARACTERS].decode(errors="ignore"))


def _beginning(text: str) -> str:
    return text if len(text) <= limits.PREVIEW_CHARACTERS else f"{text[: limits.PREVIEW_CHARACTERS]}…"
