"""Reads lines from standard input, be it a terminal, a pipe or a file."""

import asyncio
import os
import sys
import termios
from contextlib import suppress

from retinue_cli.output import say
from retinue_proto import limits
from retinue_proto.base import RetinueError

_unread = bytearray()


async def read_line(question: str, *, typed_ahead: bool = False) -> str:
    """Unlike `input`, this can be cancelled, as it is when somebody else decides first. Raises EOFError.

    What was typed on a terminal before the question is no answer to it, unless `typed_ahead` says so.
    """
    if on_terminal := os.isatty(0):
        if not typed_ahead:
            termios.tcflush(0, termios.TCIFLUSH)
            _unread.clear()
        print(question, end="", file=sys.stderr, flush=True)
    try:
        while b"\n" not in _unread and (more := await _read()):
            _unread.extend(more)
            if len(_unread) > limits.BRIEF_BYTES and b"\n" not in more:
                raise RetinueError("oversized", "A line of standard input is longer than 1 MiB. Send less.")
    finally:
        if on_terminal and b"\n" not in _unread:
            say("")
    if not _unread:
        raise EOFError
    line, _, _unread[:] = _unread.partition(b"\n")
    try:
        return line.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        raise RetinueError("invalid", "A line of standard input is not UTF-8 text. Send it as UTF-8.") from None


async def _read() -> bytes:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    with suppress(PermissionError):  # A file cannot be waited for, and is always ready.
        loop.add_reader(0, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(0)
    return os.read(0, limits.LOG_LINE_BYTES)
