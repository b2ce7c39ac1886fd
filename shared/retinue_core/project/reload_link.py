"""What passes between `up --reload` and a process that it starts to import app.py, as lines on a socket.

the process                              the supervisor
FileUse, at any time
Loaded, and then it waits                WORK, once the whole project is known to load
Retired, once it takes no new work       RETIRE, when newer code has loaded
"""

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from retinue_core.catalog.sources import ProjectSource
from retinue_core.errors.mistakes import Mistake
from retinue_core.project.file_uses import FileUse, report_file_uses

DESCRIPTOR_VARIABLE = "_RETINUE_RELOAD_LINK"
WORK, RETIRE = b"w", b"r"


class Loaded(msgspec.Struct, frozen=True, tag=True):
    """A worker gives none of the fields."""

    catalog: bytes = b""  # Packed.
    sources: list[ProjectSource] = []
    warnings: list[Mistake] = []
    mistakes: list[Mistake] = []


class Retired(msgspec.Struct, frozen=True, tag=True):
    pass


Report = FileUse | Loaded | Retired


class ReloadLink:
    """The process's side."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def inherited(cls, project: Path) -> "ReloadLink | None":
        """None unless `up --reload` started this process. It reports the use of files from now on."""
        if (descriptor := os.environ.pop(DESCRIPTOR_VARIABLE, None)) is None:
            return None
        link = cls(int(descriptor))
        report_file_uses(project, link.send)
        return link

    def send(self, report: Report) -> None:
        line = msgspec.json.encode(report) + b"\n"
        with contextlib.suppress(OSError):  # This runs inside the user's `open`, which must not fail for it.
            while line:
                line = line[os.write(self._descriptor, line) :]

    def wait_for_turn(self) -> bool:
        """False if this process is not to work after all."""
        self.send(Loaded())
        return os.read(self._descriptor, 1) == WORK

    def on_retire(self, retire: Callable[[], None]) -> None:
        """`retire` runs in a thread of its own, since the user's code may be blocking the event loop."""

        def listen() -> None:
            if os.read(self._descriptor, 1) == RETIRE:
                retire()
                self.send(Retired())

        threading.Thread(target=listen, name="reload", daemon=True).start()
