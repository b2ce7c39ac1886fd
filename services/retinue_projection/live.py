"""The sessions that are in memory. One that only waits is left to the database, and read again when it moves."""

import weakref
from collections.abc import Iterable

from retinue_core.service.eviction import AmortizedSweep
from retinue_projection.history import History
from retinue_projection.views import SessionView
from retinue_proto.events import Append


class LiveViews:
    """A session has one view for as long as anything holds it, and every commit is folded into that one."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._active: dict[str, SessionView] = {}
        self._held_elsewhere: weakref.WeakValueDictionary[str, SessionView] = weakref.WeakValueDictionary()
        self._sweep = AmortizedSweep(self._active, self._let_go_of_idle)

    async def find(self, session: str) -> SessionView:
        """One that has not started is empty, at `seq` 0."""
        return self._active.get(session) or (await self.find_all([session]))[0]

    async def find_all(self, sessions: Iterable[str]) -> list[SessionView]:
        # Held before the read, since a session may start, move or close during it.
        views = [self._active.get(session) or self._hold(session) for session in sessions]
        if empty := {view.id: view for view in views if not view.seq}:
            await self._history.restore(empty)
        return views

    async def load_for(self, append: Append) -> None:
        self._sweep()
        starting = {commit.session for commit in append.commits if commit.seq == 1}
        if missing := {commit.session for commit in append.commits if commit.session not in self._active} - starting:
            self._active |= {view.id: view for view in await self.find_all(missing)}

    def to_fold(self, session: str) -> SessionView:
        view = self._active.get(session)
        if view is None:
            view = self._active[session] = self._held_elsewhere.get(session) or SessionView(session)
        return view

    def let_go(self, session: str) -> None:
        self._held_elsewhere[session] = self._active.pop(session)

    def _hold(self, session: str) -> SessionView:
        return self._held_elsewhere.setdefault(session, SessionView(session))

    def _let_go_of_idle(self) -> None:
        for session in [view.id for view in self._active.values() if view.is_cheap_and_idle]:
            self.let_go(session)
