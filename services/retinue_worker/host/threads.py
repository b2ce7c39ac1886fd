"""The threads of the user's blocking code. One whose call was given up cannot be stopped, and may never end."""

import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Threads(ThreadPoolExecutor):
    """Slots bound the threads in use. One that was abandoned must not keep a later call from getting its own."""

    def __init__(self) -> None:
        super().__init__(sys.maxsize, "step")
        self.busy: set[Future[Any]] = set()
        self.was_refused = False  # The system has no more threads to give.

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        try:
            future = super().submit(function, *args, **kwargs)
        except RuntimeError:
            self.was_refused = True
            raise
        self.busy.add(future)
        future.add_done_callback(self.busy.discard)
        return future
