"""Cleaning up that happens however the supervisor ends, `kill -9` included."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A shell that waits for its input to close. Only the supervisor holds the other end of that pipe.
_SCRIPT = """trap '' HUP INT TERM TTIN TTOU; read _; rm -f -- "$@"; kill -s KILL 0"""


@contextmanager
def tethered_group(*leftovers: Path) -> Iterator[int]:
    """A process group that dies with this block. If the supervisor dies first, `leftovers` are removed too.

    Ctrl-C does not reach the group, so the supervisor decides the order in which processes stop.
    """
    quiet = subprocess.DEVNULL
    command: list[str | Path] = ["/bin/sh", "-c", _SCRIPT, "retinue-tether", *leftovers]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0) as leader:
        try:
            yield leader.pid
        finally:
            os.killpg(leader.pid, signal.SIGKILL)
