"""A nats-server executable and what its version allows."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from retinue_proto import limits

Version = tuple[int, ...]

OLDEST: Version = (2, 9, 10)
FIRST_WITH_FSYNC = (2, 10, 0)
OLDEST_SUPPORTED = (2, 14, 0)  # The NATS project supports its two latest minor series.
UPGRADE = "Upgrade to 2.14 or later."


def server_name(version: Version) -> str:
    return f"nats-server {'.'.join(map(str, version))}"


class FetchFailed(Exception):
    """One way to get a nats-server did not work. The message says why."""


@dataclass(frozen=True)
class Binary:
    path: Path
    version: Version
    origin: str

    @property
    def can_fsync(self) -> bool:
        return self.version >= FIRST_WITH_FSYNC

    @property
    def is_supported(self) -> bool:
        return self.version >= OLDEST_SUPPORTED

    @property
    def name(self) -> str:
        return server_name(self.version)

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
