"""A small process beside each worker, which speaks for it when its interpreter cannot.

    the worker                        the sentinel
    ended                             says so, and the scheduler moves its tasks without waiting out their leases
    stands still, but is not stopped  vouches for it for a while, and in the end kills it
    can take no work for long         runs a relief worker until it can

The worker writes a line of JSON with its orders, and then a letter twice a second. This module imports the rest of
Retinue only when it has something to say, so that it starts quickly and stays small.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from typing import TypedDict

WELL, WANTS_RELIEF, LEAVING = b"w", b"r", b"l"
POLL_SECONDS = 0.25
SILENCE_SECONDS = 1.25  # Well within a lease, even with the time that the first announcement takes.


class Orders(TypedDict):
    pid: int
    settings: str  # As JSON. They hold secrets, so they go through pipes alone.
    stalled: str  # The heartbeats to send, in hex.
    gone: str
    crashed: str  # Instead of `gone`, unless it may have been the end of `parent` that ended the worker.
    parent: int
    relief: list[str]  # Its command, if it may have one.
    relieve_after: float  # These three count seconds of a stall.
    vouch_for: float
    kill_after: float


def _announce(orders: Orders, heartbeat: str) -> None:
    import asyncio

    import msgspec

    from retinue_core.bus.connection import TRANSIENT, Bus
    from retinue_core.config.settings import Settings
    from retinue_proto.base import RetinueError

    async def publish() -> None:
        bus = await Bus.connect(msgspec.json.decode(orders["settings"], type=Settings), "sentinel")
        await bus.publish(bus.names.heartbeat, bytes.fromhex(heartbeat))
        await bus.close()

    with contextlib.suppress(*TRANSIENT, RetinueError):
        asyncio.run(publish())


def _is_running(pid: int) -> bool:
    """One that a signal or a debugger has stopped is not, and no task is to blame for that."""
    import psutil

    try:
        return psutil.Process(pid).status() not in (
            psutil.STATUS_STOPPED,
            psutil.STATUS_TRACING_STOP,
            psutil.STATUS_ZOMBIE,
        )
    except psutil.NoSuchProcess:
        return False


class _Relief:
    """It takes work until its input is closed, and then finishes what it has."""

    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._process: subprocess.Popen[bytes] | None = None
        self._leaving: list[subprocess.Popen[bytes]] = []
        self._started_at = float("-inf")

    def keep(self, is_wanted: bool) -> None:
        if self._process and (not is_wanted or self._process.poll() is not None):
            assert self._process.stdin
            self._process.stdin.close()
            self._leaving, self._process = [*self._leaving, self._process], None
        self._leaving = [process for process in self._leaving if process.poll() is None]
        is_due = time.monotonic() > self._started_at + self._orders["relieve_after"]
        if is_wanted and is_due and self._orders["relief"] and not self._process:
            self._started_at = time.monotonic()
            self._process = subprocess.Popen(self._orders["relief"], stdin=subprocess.PIPE, bufsize=0)
            assert self._process.stdin
            self._process.stdin.write(f"{self._orders['settings']}\n".encode())


def _watch(orders: Orders) -> None:
    pid, relief, letter, silence = orders["pid"], _Relief(orders), WELL, 0.0
    # A process that the worker forked may keep the pipe open.
    while os.getppid() == pid:
        began = time.monotonic()
        if select.select([0], [], [], POLL_SECONDS)[0]:
            if not (letters := os.read(0, 4096)):
                break
            if LEAVING in letters:
                return
            letter, silence = letters[-1:], 0.0
        elif silence < SILENCE_SECONDS:
            silence += POLL_SECONDS  # Not by the clock, since this process may have been frozen with the worker.
        elif _is_running(pid):
            if silence < orders["vouch_for"]:
                _announce(orders, orders["stalled"])
            elif silence > orders["kill_after"]:
                os.kill(pid, signal.SIGKILL)
            silence += min(time.monotonic() - began, SILENCE_SECONDS)
        relief.keep(letter == WANTS_RELIEF or silence > orders["relieve_after"])
    is_doubtful = orders["gone"] == orders["crashed"] or not _is_running(orders["parent"])
    _announce(orders, orders["gone" if is_doubtful else "crashed"])


if __name__ == "__main__":
    if line := sys.stdin.buffer.raw.readline():  # type: ignore[union-attr]
        _watch(json.loads(line))
