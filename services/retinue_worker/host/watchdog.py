"""Find out from another thread which task holds the event loop, and interrupt it when it is no longer wanted."""

import asyncio
import contextvars
import gc
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

# The session and the task that an asyncio task works for. Those that it starts inherit it.
OWNER: contextvars.ContextVar[tuple[str, int] | None] = contextvars.ContextVar("owner", default=None)
# Programs leave it alone, and it is ignored where nothing handles it.
INTERRUPT = signal.SIGURG
_PROMPTS = {("pdb.py", "interaction"), ("pydevd.py", "do_wait_suspend")}  # Where debuggers wait for their user.


class Hog(NamedTuple):
    seconds: float  # For which one asyncio task has held the loop.
    owner: tuple[str, int] | None


class Watchdog:
    """Make it in the event loop, which must run in the main thread."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._turns = 0
        self._seen: tuple[int, asyncio.Task[Any] | None] = (-1, None)
        self._since = 0.0
        self._target: tuple[asyncio.Task[Any] | None, Callable[[], object] | None] | None = None
        signal.signal(INTERRUPT, self._raise_in_target)

    def look(self) -> Hog | None:
        """Call it periodically. A loop that is merely busy, with one task after another, has no hog."""
        seen, now = (self._turns, asyncio.current_task(self._loop)), time.monotonic()
        if seen == self._seen and not _is_at_breakpoint():
            return Hog(now - self._since, _owner_of(seen[1]))
        self._seen, self._since = seen, now
        self._loop.call_soon_threadsafe(self._turn)
        return None

    def interrupt(self, also: Callable[[], object] | None = None) -> None:
        """Cancel the hog where it stands, after running `also` in its thread. C code that ignores signals goes on."""
        self._target = self._seen[1], also
        signal.pthread_kill(threading.main_thread().ident or 0, INTERRUPT)

    def _raise_in_target(self, *_: object) -> None:
        (task, also), self._target = self._target or (None, None), None
        if task and task is asyncio.current_task(self._loop) and self._turns == self._seen[0]:
            if also:
                also()
            task.cancel()
            raise asyncio.CancelledError

    def _turn(self) -> None:
        self._turns += 1


def _is_at_breakpoint() -> bool:
    """A person at a debugger's prompt is not to be interrupted, nor to lose the next task to a relief."""
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    return any((Path(frame.f_code.co_filename).name, frame.f_code.co_name) in _PROMPTS for frame, _ in frames)


def _owner_of(task: asyncio.Task[Any] | None) -> tuple[str, int] | None:
    """Before Python 3.12 a task has no `get_context`, and a task factory that kept a note would slow every task."""
    return next((each.get(OWNER) for each in gc.get_referents(task) if isinstance(each, contextvars.Context)), None)
