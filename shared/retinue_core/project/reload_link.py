"""What passes between `up --reload` and a process that it starts to import app.py, as lines on a socket.

the supervisor                                   the process
LOAD, after a save                               FileUse from then on, and Loaded once it has imported app.py
WORK, once the whole project is known to load
RETIRE, when newer code has loaded               Retired, once it takes no new work

It is started ahead of the save, so that importing Retinue is no part of a reload's time.
"""

import contextlib
import importlib
import os
import select
import threading
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from retinue_core.catalog.sources import ProjectSource
from retinue_core.errors.mistakes import Mistake
from retinue_core.project.file_uses import FileUse, report_file_uses

DESCRIPTOR_VARIABLE = "_RETINUE_RELOAD_LINK"
PROVIDERS_VARIABLE = "_RETINUE_RELOAD_PROVIDERS"  # Those of the deployed models, with spaces between.
LOAD, WORK, RETIRE = b"l", b"w", b"r"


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
        os.set_inheritable(descriptor, False)
        self.providers = os.environ.pop(PROVIDERS_VARIABLE, "").split()

    @classmethod
    def inherited(cls) -> "ReloadLink | None":
        """None unless `up --reload` started this process."""
        descriptor = os.environ.pop(DESCRIPTOR_VARIABLE, None)
        return None if descriptor is None else cls(int(descriptor))

    def wait_to_load(self, project: Path, useful_modules: Iterable[str] = ()) -> None:
        """Block until LOAD comes, importing `useful_modules` meanwhile."""
        for module in useful_modules:
            if not select.select([self._descriptor], [], [], 0)[0]:
                importlib.import_module(module)
        self._wait_for(LOAD)
        report_file_uses(project, self.send)

    def send(self, report: Report) -> None:
        line = msgspec.json.encode(report) + b"\n"
        with contextlib.suppress(OSError):  # This runs inside the user's `open`, which must not fail for it.
            while line:
                line = line[os.write(self._descriptor, line) :]

    def wait_to_work(self) -> None:
        self.send(Loaded())
        self._wait_for(WORK)

    def on_retire(self, retire: Callable[[], None]) -> None:
        """`retire` runs in a thread of its own, since the user's code may be blocking the event loop."""

        def listen() -> None:
            self._wait_for(RETIRE)
            retire()
            self.send(Retired())

        threading.Thread(target=listen, name="reload", daemon=True).start()

    def _wait_for(self, order: bytes) -> None:
        if os.read(self._descriptor, 1) != order:
            os._exit(1)  # The supervisor has died.
