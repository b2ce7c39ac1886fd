"""What a supervisor takes for itself before it starts anything: the data directory and its ports."""

import fcntl
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from retinue_cli.supervisor.tether import tethered_group
from retinue_core.config.local import DataDirectory
from retinue_proto.base import RetinueError

_LOCK_FILE = "up.lock"
_LOCK_TRIES = 10


@contextmanager
def claim_data(data: DataDirectory) -> Iterator[None]:
    """The kernel drops the lock when its holder dies, so it tells a running system from a stale runtime.json."""
    try:
        _create(data.path)
        lock = (data.path / _LOCK_FILE).open("a")
    except OSError as error:
        raise RetinueError(
            "invalid", f"Cannot use {data.path} as the data directory: {error.strerror}. Choose another with --data."
        ) from None
    with lock:
        for _ in range(_LOCK_TRIES):  # `is_claimed` holds the lock for an instant.
            if _try_lock(lock, fcntl.LOCK_EX):
                break
            time.sleep(0.02)
        else:
            raise RetinueError(
                "conflict", f"A system is already running in {data.path}. Stop it, or choose another with --data."
            )
        data.runtime_file.unlink(missing_ok=True)
        with tethered_group(data.runtime_file):
            yield


def is_claimed(data: DataDirectory) -> bool:
    """The lock is shared, which filelock's cannot be, so that two commands do not take each other for a system."""
    try:
        with (data.path / _LOCK_FILE).open() as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)
    except (FileNotFoundError, NotADirectoryError):
        return False


@contextmanager
def claim_port(host: str, port: int, remedy: str) -> Iterator[int]:
    """Check that a port is free, or pick one for 0.

    On Linux a socket that is bound but not listening lets a server listen on its port, and keeps the kernel from
    handing the port to anyone else while that server restarts.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((host, port))
        except OSError as error:
            raise RetinueError("unavailable", f"Cannot listen on {host}:{port}: {error.strerror}. {remedy}") from None
        port = holder.getsockname()[1]
        if sys.platform != "linux":
            holder.close()
        yield port


def _create(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (path / ".gitignore").write_text("*\n")  # It holds secrets, and by default lies inside a project.


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
