"""Find out which of the user's files a process depends on, and which it writes, by way of Python's audit events."""

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec

from retinue_core.project.app_module import load_registry

Stamp = tuple[int, int, int] | None
Use = Literal["read", "listed", "written"]

_INSTALLED = re.compile(r"/(site|dist)-packages/")
_OURS = re.compile(r"/retinue(_[a-z]+)?/")  # An editable install lies outside site-packages.
_IMPORT_SYSTEM = re.compile(r"^<frozen importlib|/importlib[/_]metadata/")
_STANDARD_LIBRARY = f"{Path(os.__file__).parent}/"
_PATH_ARGUMENT = {"open": 0, "os.listdir": 0, "os.scandir": 0, "os.remove": 0, "os.rename": 1}


class FileUse(msgspec.Struct, frozen=True, tag=True):
    use: Use
    path: str
    stamp: Stamp  # From before the use, so that an edit right after a read is not taken for what was read.


def stamp_of(path: Path) -> Stamp:
    """It differs after each save."""
    with contextlib.suppress(OSError, ValueError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None


def report_file_uses(project: Path, report: Callable[[FileUse], None]) -> None:
    """From now on, in any thread. A read counts if it is of a module, or happens while app.py is imported."""
    root, reported = f"{project.resolve()}/", set[tuple[Use, str]]()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _PATH_ARGUMENT or isinstance(named := arguments[_PATH_ARGUMENT[event]], int | None):
            return
        path = os.path.abspath(os.fsdecode(named))  # noqa: PTH100 - A link in the project is the project's.
        by_import = bool(_IMPORT_SYSTEM.search(sys._getframe(1).f_code.co_filename))
        is_own = f"{path}/".startswith(root) or (by_import and not _OURS.search(path))
        if not is_own or _INSTALLED.search(path) or path.startswith(_STANDARD_LIBRARY):
            return
        use = _use(event, arguments)
        if by_import and use == "read" and Path(path).match("__pycache__/*.pyc"):
            # Python compiles the source instead. Bytecode can miss an edit made within a second of the one before.
            raise OSError
        counts = use == "read" if by_import else use == "written" or _is_importing_app()
        if counts and (use, path) not in reported and path.isprintable():
            reported.add((use, path))
            report(FileUse(use, path, stamp_of(Path(path))))

    sys.addaudithook(hook)


def _use(event: str, arguments: tuple[Any, ...]) -> Use:
    if event == "open":
        return "written" if arguments[2] & (os.O_WRONLY | os.O_RDWR) else "read"
    return "listed" if event in ("os.listdir", "os.scandir") else "written"


def _is_importing_app() -> bool:
    return any(frame.f_code is load_registry.__code__ for frame, _ in traceback.walk_stack(sys._getframe()))
