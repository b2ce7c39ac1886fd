"""Which nats-server last wrote a store. An older one may not read all that it wrote, and then drops it."""

import re
from contextlib import suppress
from pathlib import Path

from retinue_cli.broker.binary import OLDEST, Binary, Version
from retinue_core.config.local import write_atomically

MARKER = "written-by"
_VERSION = re.compile(rb"(?:^nats-server |\[INF\] +Version: +)(\d+)\.(\d+)\.(\d+)", re.MULTILINE)


def last_writer(folder: Path, log: Path) -> Version:
    """The first release left no marker, but its broker's `log` names the server at each start."""
    if not (folder / "jetstream").exists():
        return OLDEST
    found = [OLDEST]
    for file in (folder / MARKER, *log.parent.glob(f"{log.name}*")):
        with suppress(FileNotFoundError):
            found += (tuple(map(int, numbers)) for numbers in _VERSION.findall(file.read_bytes()))
    return max(found)


def note_writer(folder: Path, binary: Binary) -> None:
    """Call it before the server starts."""
    write_atomically(folder / MARKER, f"{binary.name}\n".encode())
