"""Run a pure function in a process of its own, under limits on CPU time and memory.

It is for work whose cost cannot be told from its input, such as matching a stranger's regular expression. A thread
would not do: native code keeps the interpreter's lock, and cannot be stopped.
"""

import asyncio
import contextlib
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, ParamSpec, TypeVar

from retinue_proto import limits
from retinue_proto.base import RetinueError

P = ParamSpec("P")
T = TypeVar("T")

_threads = ThreadPoolExecutor(limits.LIMITED_PROCESSES, "limited")
_idle: list["_ForkServer"] = []


class OverLimit(Exception):
    """The function was stopped, for the CPU time or the memory that it took."""


@dataclass(frozen=True)
class Limited:
    seconds: float  # Of CPU time, so that a busy machine refuses nothing more than an idle one.
    memory: int
    warm_up: Callable[[], object]  # Does the imports and fills the caches that every call needs. It is not counted.

    def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """It blocks. Raises OverLimit, or the function's own RetinueError."""
        job, reply = (pickle.dumps(self), pickle.dumps((function, args, kwargs))), None
        with contextlib.suppress(IndexError, EOFError, OSError):  # None is idle, or it has been killed.
            reply = _idle.pop().call(*job)
        if reply is None:
            reply = _ForkServer().call(*job)
        if not reply:
            raise OverLimit
        outcome: T | RetinueError | RuntimeError = pickle.loads(reply)
        if isinstance(outcome, RetinueError | RuntimeError):
            raise outcome
        return outcome


async def off_the_loop(function: Callable[..., T], *args: Any) -> T:
    """For a function that waits in `Limited.run`. Only a few run at once, and a cancelled one never starts."""
    return await asyncio.get_running_loop().run_in_executor(_threads, function, *args)


class _ForkServer:
    """A service has threads, and so cannot safely fork. This process has none, and ends when its socket closes."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = sys.executable, "-P", "-m", "retinue_core.bounds.fork_server"
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)
        ours.setblocking(True)
        self._connection = Connection(ours.detach())

    def call(self, limited: bytes, job: bytes) -> bytes:
        try:
            self._connection.send_bytes(limited)
            self._connection.send_bytes(job)
            reply = self._connection.recv_bytes()
        except BaseException:
            self._connection.close()
            self._process.kill()
            self._process.wait()
            raise
        _idle.append(self)
        return reply
