"""Fold each append, store what changed, and tell whoever listens."""

import asyncio
import functools
import itertools
from collections import Counter
from collections.abc import Callable
from typing import get_args

import msgspec

from retinue_core.bus.clock import broker_clock
from retinue_core.bus.stores import Stores
from retinue_projection import metrics
from retinue_projection.broadcaster import Broadcaster
from retinue_projection.history import History
from retinue_projection.live import LiveViews
from retinue_projection.records import Ending
from retinue_projection.views import Change, SessionView
from retinue_projection.watches import Watches
from retinue_proto.api import Result
from retinue_proto.base import Blob, RetinueError, TaskStatus, Value
from retinue_proto.events import Append, Commit, SessionRefused, ThreadDeleted, ThreadsExpired

# While a lost database is rebuilt, older commits than this are history, and are not broadcast again.
REBUILD_NEWS_SECONDS = 60.0
ANNOUNCERS = 4

_encode = msgspec.json.Encoder().encode


class Projector:
    def __init__(self, stores: Stores, history: History, statuses: Counter[TaskStatus], is_rebuild: bool) -> None:
        """`statuses` counts the live tasks that `history` has."""
        self._stores = stores
        self._history = history
        self._news_since = broker_clock.now() - REBUILD_NEWS_SECONDS if is_rebuild else 0.0
        self._endings: list[tuple[Commit, Ending]] = []
        # Results that must first be fetched, smallest first.
        self._large: asyncio.PriorityQueue[tuple[int, int, str, Ending]] = asyncio.PriorityQueue()
        self._arrivals = itertools.count()
        self._statuses = statuses
        self.views = LiveViews(history)
        self.on_change: Callable[[SessionView, Change], None] | None = None
        self.watches = Watches(stores.bus)
        self.broadcaster = Broadcaster(stores.bus)
        for status in get_args(TaskStatus):
            metrics.TASKS.labels(status).set_function(functools.partial(self._statuses.__getitem__, status))

    async def prepare_for(self, append: Append) -> None:
        """Expire threads, which must wait for the database and so cannot be part of `fold`. Then load the sessions."""
        for move in append.lines:
            if isinstance(move.event, ThreadsExpired):
                await self._history.threads.expire(move.event.closed_before)
        await self.views.load_for(append)

    def fold(self, append: Append, position: int) -> None:
        for move in append.lines:
            if isinstance(move.event, ThreadDeleted):  # Its line was empty, so no turn of it is in this append.
                self._history.threads.delete(move.key, position)
        for place, commit in enumerate(append.commits, position):
            view = self.views.to_fold(commit.session)
            change = view.fold(commit, self._statuses)
            self._history.record(view, commit, change, place)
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
                self.views.let_go(view.id)
                self.watches.end(view.id)

    async def broadcast(self) -> None:
        """Frames go first, so that whoever gets a result has the graph that led to it."""
        await self.watches.flush()
        endings, self._endings = self._endings, []
        for commit, ending in endings:
            if ending.outcome and isinstance(value := ending.outcome.result, Blob):
                self._large.put_nowait((value.size, next(self._arrivals), commit.session, ending))
                continue
            result = await self.result_of(commit.session, ending)
            self._announce(result)
            first = commit.events[0]
            owner = first.conflicts_with if isinstance(first, SessionRefused) else None
            # While the id's owner is live, its caller would take this refusal for its own result.
            if owner and not (await self.views.find(owner)).nodes:
                self._announce(msgspec.structs.replace(result, session=owner))
        await self.broadcaster.flush()

    async def run(self) -> None:
        """Broadcast and index the values that are in the Object Store. The fold does not wait for them."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._history.search.run(self.read_once))
            for _ in range(ANNOUNCERS):
                tasks.create_task(self._announce_large())

    async def finish_broadcasts(self) -> None:
        await self._large.join()

    async def _announce_large(self) -> None:
        while True:
            *_, session, ending = await self._large.get()
            self._announce(await self.result_of(session, ending))
            await self.broadcaster.flush()
            self._large.task_done()

    async def result_of(self, session: str, ending: Ending) -> Result:
        if (outcome := ending.outcome) is None:
            return Result(session, "refused", None, ending.refusal)
        try:
            return Result(session, outcome.status, await self.json_of(outcome.result), outcome.error, ending.usage)
        except RetinueError as error:
            return Result(session, outcome.status, None, error.problem, ending.usage)

    async def read_once(self, blob: Blob) -> bytes:
        return await self._stores.blobs.get(blob, cache=False)

    async def json_of(self, value: Value) -> msgspec.Raw:
        return msgspec.Raw(await self._stores.blobs.read(value))

    def _announce(self, result: Result) -> None:
        self.broadcaster.add(self._stores.names.result(result.session), _encode(result))
