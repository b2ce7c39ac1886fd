"""Find out from another thread which task holds the event loop, and interrupt it when it is no longer wanted."""

import asyncio
import contextvars
import signal
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

# The session and the task that an asyncio task works for. Those that it starts inherit it.
OWNER: contextvars.ContextVar[tuple[str, int] | None] = contextvars.ContextVar("owner", default=None)
# Programs leave it alone, and it is ignored where nothing handles it.
INTERRUPT = signal.SIGURG


class Hog(NamedTuple):
    seconds: float  # For which one asyncio task has held the loop.
    owner: tuple[str, int] | None


class Watchdog:
    """Make it in the event loop, which must run in the main thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._owners: weakref.WeakKeyDictionary[asyncio.Task[Any], tuple[str, int] | None] = weakref.WeakKeyDictionary()
        self._turns = 0
        self._seen: tuple[int, asyncio.Task[Any] | None] = (-1, None)
        self._since = 0.0
        self._target: tuple[asyncio.Task[Any] | None, Callable[[], object]] | None = None
        self._loop.set_task_factory(self._create_task)
        signal.signal(INTERRUPT, self._raise_in_target)

    def look(self) -> Hog | None:
        """Call it periodically. A loop that is merely busy, with one task after another, has no hog."""
        seen, now = (self._turns, asyncio.current_task(self._loop)), time.monotonic()
        if seen == self._seen:
            return Hog(now - self._since, self._owners.get(seen[1]) if seen[1] else None)
        self._seen, self._since = seen, now
        self._loop.call_soon_threadsafe(self._turn)
        return None

    def interrupt(self, also: Callable[[], object]) -> None:
        """Cancel the hog where it stands, after running `also` in its thread. C code that ignores signals goes on."""
        self._target = self._seen[1], also
        signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT)

    def _raise_in_target(self, *_: object) -> None:
        (task, also), self._target = self._target or (None, list), None
        if task and task is asyncio.current_task(self._loop) and self._turns == self._seen[0]:
            also()
            task.cancel()
            raise asyncio.CancelledError

    def _turn(self) -> None:
        self._turns += 1

    def _create_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, /, **options: Any) -> Any:
        # Before Python 3.12, a task does not show its context.
        task, context = asyncio.Task(coroutine, loop=loop, **options), options.get("context")
        self._owners[task] = OWNER.get() if context is None else context.get(OWNER)
        return task
