"""Fold each append, store what changed, and tell whoever listens."""

import functools
import time
import weakref
from collections import Counter
from collections.abc import Callable
from typing import get_args

import msgspec

from retinue_core.bus.stores import Stores
from retinue_projection import metrics
from retinue_projection.broadcaster import Broadcaster
from retinue_projection.history import History
from retinue_projection.views import Change, Ending, SessionView, status_of
from retinue_projection.watches import Watches
from retinue_proto.api import Result
from retinue_proto.base import RetinueError, TaskStatus, Value
from retinue_proto.events import Append, Commit, SessionRefused

# A result's position is its append's sequence, then this many bits for its place in the append.
PLACE_BITS = 24
# While a lost database is rebuilt, older commits than this are history, and are not broadcast again.
REBUILD_NEWS_SECONDS = 60.0

_encode = msgspec.json.Encoder().encode


class Projector:
    def __init__(self, stores: Stores, history: History, live: dict[str, SessionView], is_rebuild: bool) -> None:
        self._stores = stores
        self._history = history
        self._news_since = time.time() - REBUILD_NEWS_SECONDS if is_rebuild else 0.0
        self._endings: list[tuple[Commit, Ending]] = []
        self._statuses = Counter(status_of(node) for view in live.values() for node in view.nodes.values())
        self._sought: weakref.WeakValueDictionary[str, SessionView] = weakref.WeakValueDictionary()
        self.live = live
        self.on_change: Callable[[SessionView, Change], None] | None = None
        self.watches = Watches(stores.bus)
        self.broadcaster = Broadcaster(stores.bus)
        for status in get_args(TaskStatus):
            metrics.TASKS.labels(status).set_function(functools.partial(self._statuses.__getitem__, status))

    def fold(self, append: Append, sequence: int) -> None:
        for place, commit in enumerate(append.commits):
            view = self.live.get(commit.session)
            if view is None:
                view = self.live[commit.session] = self._sought.get(commit.session) or SessionView(commit.session)
            change = view.fold(commit, self._statuses)
            self._history.record(view, commit, change, sequence << PLACE_BITS | place)
            is_news = commit.at >= self._news_since
            if change.frame and is_news:
                body = _encode(change.frame)
                self.broadcaster.add(self._stores.names.graph(view.id), body)
                self.watches.send_frame(view, body)
            if change.ending and is_news:
                self._endings.append((commit, change.ending))
            if self.on_change and is_news:
                self.on_change(view, change)
            if view.is_closed:
                del self.live[view.id]
                self.watches.end(view.id)

    async def find(self, session: str) -> SessionView:
        if view := self.live.get(session):
            return view
        # The session may start, and even close, during the read. It is then folded into this very view.
        view = self._sought.setdefault(session, SessionView(session))
        return await self._history.closed_session(session) or view

    async def broadcast(self) -> None:
        """Frames go first, so that whoever gets a result has the graph that led to it."""
        await self.watches.flush()
        endings, self._endings = self._endings, []
        for commit, ending in endings:
            result = await self.result_of(commit.session, ending)
            metrics.RESULTS.labels(result.status).inc()
            self._announce(result)
            first = commit.events[0]
            # While the id's owner is live, its caller would take this refusal for its own result.
            if isinstance(first, SessionRefused) and first.conflicts_with and first.conflicts_with not in self.live:
                self._announce(msgspec.structs.replace(result, session=first.conflicts_with))
        await self.broadcaster.flush()

    async def result_of(self, session: str, ending: Ending) -> Result:
        if (outcome := ending.outcome) is None:
            return Result(session, "refused", None, ending.refusal)
        try:
            return Result(session, outcome.status, await self.json_of(outcome.result), outcome.error, ending.usage)
        except RetinueError as error:
            return Result(session, outcome.status, None, error.problem, ending.usage)

    async def json_of(self, value: Value) -> msgspec.Raw:
        return msgspec.Raw(await self._stores.blobs.read(value))

    def _announce(self, result: Result) -> None:
        self.broadcaster.add(self._stores.names.result(result.session), _encode(result))
