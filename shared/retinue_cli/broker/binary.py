"""A nats-server executable and what its version allows."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from retinue_proto import limits

OLDEST = (2, 9, 10)
FIRST_WITH_FSYNC = (2, 10, 0)


class FetchFailed(Exception):
    """One way to get a nats-server did not work. The message says why."""


@dataclass(frozen=True)
class Binary:
    path: Path
    version: tuple[int, ...]
    origin: str

    @property
    def can_fsync(self) -> bool:
        return self.version >= FIRST_WITH_FSYNC

    @property
    def name(self) -> str:
        return f"nats-server {'.'.join(map(str, self.version))}"

    def __str__(self) -> str:
        return f"{self.name}, {self.origin}: {self.path}"


def probe(path: Path, origin: str) -> Binary | None:
    """None unless `path` runs on this machine and reports a version."""
    try:
        answer = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=limits.FETCH_SILENCE
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    match = re.search(rb"nats-server: v(\d+)\.(\d+)\.(\d+)", answer.stdout)
    return Binary(path.absolute(), tuple(map(int, match.groups())), origin) if match else None
