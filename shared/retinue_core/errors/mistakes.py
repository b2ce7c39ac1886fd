"""What is wrong with a definition, and where."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from retinue_proto import limits
from retinue_proto.base import RetinueError

KeyPath = tuple[str | int, ...]


class Mistake(msgspec.Struct, frozen=True):
    file: str  # Empty for a definition that came as data.
    line: int | None
    field: str  # Empty when it is about the whole file.
    message: str  # What is wrong, then the fix.

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        text = ": ".join(part for part in (where, self.field, self.message) if part)
        # Keys and file names are the user's text, which must not start a new line or drive a terminal.
        return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class InvalidDefinitions(RetinueError):
    """Every mistake that was found, in the order of files and lines."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = in_reading_order(mistakes)
        super().__init__("invalid", "\n".join(map(str, self.mistakes)))


def in_reading_order(mistakes: Iterable[Mistake]) -> list[Mistake]:
    return sorted(dict.fromkeys(mistakes), key=lambda mistake: (mistake.file, mistake.line or 0))


@dataclass(frozen=True)
class Place:
    """A field of a definition. The two maps cover the whole file."""

    file: str = ""
    lines: Mapping[KeyPath, int] = field(default_factory=dict)
    # How each number and boolean was spelled, for a field that wants text: `version: 1.10` is not 1.1.
    spellings: Mapping[KeyPath, str] = field(default_factory=dict)
    path: KeyPath = ()

    @classmethod
    def of_line(cls, file: str, line: int | None) -> "Place":
        return cls(file, {(): line} if line else {})

    def at(self, *keys: str | int) -> "Place":
        return Place(self.file, self.lines, self.spellings, self.path + keys)

    @property
    def line(self) -> int | None:
        """The field's line or, if the file leaves it out, that of the nearest field around it."""
        around = (self.path[:length] for length in range(len(self.path), -1, -1))
        return next((self.lines[path] for path in around if path in self.lines), None)

    def mistake(self, message: str) -> Mistake:
        return Mistake(self.file, self.line, dotted(self.path), message)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass
class Findings:
    """Gathers mistakes and warnings, so that one run reports them all."""

    mistakes: list[Mistake] = field(default_factory=list)
    warnings: list[Mistake] = field(default_factory=list)

    def refuse(self, place: Place, message: str) -> None:
        self.mistakes.append(place.mistake(message))

    def warn(self, place: Place, message: str) -> None:
        self.warnings.append(place.mistake(message))


def dotted(path: Iterable[str | int]) -> str:
    keys = (f"[{key}]" if isinstance(key, int) else f".{key[: limits.NAME_BYTES]}" for key in path)
    return "".join(keys).removeprefix(".")
