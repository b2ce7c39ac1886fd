"""Which files make up a project, and which of them have changed.

An event of the file system only says when to look. What counts is how the files differ from when they were read, so no
edit is missed between two waits, and a file that the project does not depend on changes nothing.
"""

from collections.abc import Iterator
from contextlib import aclosing, suppress
from pathlib import Path

from retinue_core.project.app_module import APP_FILE
from retinue_core.project.file_uses import FileUse, Stamp, report_file_uses, stamp_of
from retinue_core.project.layout import FOLDERS, PROJECT_FILES, is_hidden

_QUIET_MS = 25  # A save may be several events.
_LONGEST_BURST_MS = 200
_LOOK_ANYWAY_MS = 500  # For a folder that became known during the wait, or that sends no events.
_MAY_BE_MISSING = (".py", ".md", ".txt")  # A module, or a source's text.


class ProjectFiles:
    """Make it before the project is first loaded, in the process that loads it."""

    def __init__(self, directory: Path) -> None:
        self.root = directory.resolve()
        self.is_loaded = True  # Since the last change. If not, a new file may be what the project lacks.
        self._named = {self.root / name for name in (APP_FILE, *PROJECT_FILES)}
        self._stamps: dict[Path, Stamp] = {path: stamp_of(path) for path in self._definitions()}
        self._read_by_code: set[Path] = set()
        self._written: set[Path] = set()
        self._listed: set[Path] = set()
        self._neighbours: dict[Path, set[Path]] = {}  # By folder.
        report_file_uses(self.root, self.note)

    def note(self, use: FileUse) -> None:
        path = Path(use.path)
        {"read": self._read_by_code, "listed": self._listed, "written": self._written}[use.use].add(path)
        if use.use == "read":
            self._stamps.setdefault(path, use.stamp)
        elif use.use == "listed":
            self._neighbours.setdefault(path, set(_entries(path)))

    def affects_workers(self, path: Path) -> bool:
        """Whether a change needs new workers. They get agents' and missions' files from the catalog instead."""
        return path in self._read_by_code or path.parent not in [self.root / name for name in FOLDERS]

    async def until_changed(self) -> set[Path]:
        from watchfiles import awatch

        while True:
            # Not recursive: a project may hold a virtual environment, and the broker's busy store.
            events = awatch(
                *filter(Path.is_dir, self._folders()),
                recursive=False,
                watch_filter=None,
                step=_QUIET_MS,
                debounce=_LONGEST_BURST_MS,
                rust_timeout=_LOOK_ANYWAY_MS,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            with suppress(FileNotFoundError):  # A folder was removed as the watch began.
                async with aclosing(events):
                    async for _ in events:
                        if changed := self.take_changes():
                            return changed

    def take_changes(self) -> set[Path]:
        definitions = set(self._definitions())
        stamps = {path: stamp_of(path) for path in {*self._stamps, *definitions}}
        changed = {path for path, stamp in stamps.items() if stamp != self._stamps.get(path)}
        neighbours = self._list_neighbours()
        for folder, before in self._neighbours.items():
            changed |= set(filter(self._may_be_wanted, neighbours.get(folder, before) - before))
        if changed := changed - (self._written - definitions):
            self.is_loaded = False
        self._stamps = stamps
        self._neighbours = self._list_neighbours() if changed else neighbours
        return changed

    def _definitions(self) -> Iterator[Path]:
        yield from self._named
        for name, suffixes in FOLDERS.items():
            yield from (path for path in _entries(self.root / name) if path.suffix.lower() in suffixes)

    def _folders(self) -> set[Path]:
        return {*(path.parent for path in self._stamps), *self._listed}

    def _list_neighbours(self) -> dict[Path, set[Path]]:
        """A missing module may also turn up one level down, in a new package."""
        if self.is_loaded:
            return {folder: set(_entries(folder)) for folder in self._listed}
        return {folder: {*_entries(folder), *_entries(folder, "[!.]*/*.py")} for folder in self._folders()}

    def _may_be_wanted(self, new: Path) -> bool:
        if not self.is_loaded and new.suffix in _MAY_BE_MISSING:
            return True
        alike = (path for path in self._read_by_code if (path.parent, path.suffix) == (new.parent, new.suffix))
        return new.parent in self._listed and any(alike)


def _entries(folder: Path, pattern: str = "*") -> list[Path]:
    with suppress(OSError):
        return [path for path in folder.glob(pattern) if not is_hidden(path)]
    return []
