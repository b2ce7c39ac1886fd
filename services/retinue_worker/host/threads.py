"""The threads of the user's blocking code. One whose call was given up cannot be stopped, and may never end."""

import sys
from collections.abc import Callable, Container
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from retinue_worker.host.watchdog import OWNER

P = ParamSpec("P")
T = TypeVar("T")


class Threads(ThreadPoolExecutor):
    """Slots bound the threads in use. One that was abandoned must not keep a later call from getting its own."""

    def __init__(self) -> None:
        super().__init__(sys.maxsize, "step")
        self._busy: dict[Future[Any], tuple[str, int] | None] = {}  # With their owners.
        self.was_refused = False  # The system has no more threads to give.

    def count_abandoned(self, live: Container[tuple[str, int] | None]) -> int:
        return sum(owner is not None and owner not in live for owner in list(self._busy.values()))

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        def call() -> T:
            if is_refused:  # The pool queues a call before it asks for a thread, and keeps it if it gets none.
                raise RuntimeError("can't start new thread")
            return function(*args, **kwargs)

        is_refused = False
        try:
            future = super().submit(call)
        except RuntimeError:
            is_refused = self.was_refused = True
            raise
        self._busy[future] = OWNER.get()
        future.add_done_callback(self._busy.pop)
        return future
