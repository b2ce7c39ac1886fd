"""Pass on what is logged while a task runs, its tracebacks included, so that `session.logs` can show it."""

import asyncio
import contextlib
import contextvars
import logging
import threading
import time
from collections.abc import Iterator

from retinue_core.errors.messages import describe, safe_message
from retinue_core.formats.fields import rfc3339
from retinue_proto import logs
from retinue_worker.durable.attempt import Attempt

# Of one attempt, for each channel.
BURST, PER_SECOND = 200, 20
TOO_MANY = f"This task logs over {PER_SECOND} records a second, so some are left out here. Its worker's log has all."

# Not the log itself: a coroutine outlives its attempt, and a pool's own tasks outlive the call that opened it.
_TASK: contextvars.ContextVar[tuple[int, str, int] | None] = contextvars.ContextVar("task", default=None)
_open: dict[tuple[int, str, int] | None, "_TaskLog"] = {}


class _TaskLog:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._spent_until: dict[bool, float] = {}  # By whether they have a traceback.
        self._has_said_so = False

    def add(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        traceback, now = describe(error) if error else getattr(record, "exception", None), time.monotonic()
        spent_until = max(self._spent_until.get(bool(traceback), now), now) + 1 / PER_SECOND
        if spent_until - now <= BURST / PER_SECOND:
            self._spent_until[bool(traceback)] = spent_until
            self._send(record, record.levelname, record.getMessage(), _clipped(str(traceback)) if traceback else None)
        elif not self._has_said_so:
            self._has_said_so = True
            self._send(record, "warning", TOO_MANY, None)

    def _send(self, record: logging.LogRecord, level: str, message: str, traceback: str | None) -> None:
        attempt, id = self._attempt, self._attempt.id
        where = id.session, id.task, id.attempt, attempt.grant.spec.name if attempt.has_begun else ""
        said = level.lower(), safe_message(record.name), safe_message(message), traceback
        made = logs.LogRecord(rfc3339(record.created), *where, *said)
        if threading.get_ident() == self._thread:
            attempt.runtime.link.log(made)
        else:
            self._loop.call_soon_threadsafe(attempt.runtime.link.log, made)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if log := _open.get(_TASK.get()):
            try:
                log.add(record)
            except Exception:
                self.handleError(record)


_HANDLER = _Handler()


@contextlib.contextmanager
def capturing(attempt: Attempt) -> Iterator[None]:
    """Pass on what this asyncio task logs, and what the tasks and threads that it starts do."""
    if _HANDLER not in logging.root.handlers:  # The project's code may have set logging up anew.
        logging.root.addHandler(_HANDLER)
    key = id(attempt.runtime), attempt.id.session, attempt.id.task
    log = _open[key] = _TaskLog(attempt)
    _TASK.set(key)
    try:
        yield
    finally:
        if _open.get(key) is log:  # The task's next attempt may have begun already.
            del _open[key]


def _clipped(traceback: str) -> str:
    """Its start has the first cause, and its end the error that was raised."""
    half = logs.TRACEBACK_CHARACTERS // 2
    return traceback if len(traceback) <= 2 * half else f"{traceback[:half]}\n…\n{traceback[-half:]}"
