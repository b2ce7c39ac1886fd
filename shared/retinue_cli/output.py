"""What a command writes. Reports go to stdout and all else to stderr, and no text can steer the terminal."""

import json
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec

_SHOWN_NAMES = 10
# Control characters but tab and line ends, the marks that reorder text, and surrogates.
_STEERING = re.compile("\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: str) -> str:
    """Spell out each character that a terminal would obey. Applied to JSON, it leaves the same JSON."""
    return _STEERING.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    return escape_controls(text).replace("\r", "\\r").replace("\n", "\\n").replace("\t", "\\t")


def as_json(value: object, indent: int | None = None) -> str:
    return escape_controls(json.dumps(msgspec.to_builtins(value), ensure_ascii=False, indent=indent))


def as_text(result: object) -> str:
    return result if isinstance(result, str) else as_json(result, indent=2)


def report(text: str) -> None:
    print(escape_controls(text), flush=True)


def report_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value)), flush=True)


def report_either(wants_json: bool, value: object, text: str) -> None:
    """Report `value` under `--json`, and otherwise `text`."""
    if wants_json:
        report_json(value)
    else:
        report(text)


def report_started(session: str, command_line: Callable[..., str], wants_json: bool) -> None:
    """Report the id of a session that the command does not follow, and say how to follow it."""
    report_either(wants_json, {"session": session}, session)
    if not wants_json:
        say(f"Follow it with `{command_line('graph', session, '--watch')}`.")


def say(text: str) -> None:
    """Write progress, a warning or advice, on stderr."""
    # A supervisor whose terminal has hung up must still be able to stop its processes.
    with suppress(OSError):
        print(escape_controls(text), file=sys.stderr, flush=True)


def local_time(moment: str, precision: str = "seconds") -> str:
    return datetime.fromisoformat(moment).astimezone().replace(tzinfo=None).isoformat(" ", precision)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    more = len(names) - _SHOWN_NAMES
    return separator.join(names[:_SHOWN_NAMES]) + (f" and {more:,} more" if more > 0 else "")


def table(rows: Sequence[Sequence[str]]) -> str:
    """One line a row, never wrapped or cut, so that it suits grep as well as a terminal."""
    from rich.cells import cell_len

    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        ("".join(c + " " * (w + 2 - cell_len(c)) for c, w in zip(row[:-1], widths, strict=False)) + row[-1])
        for row in cells
    )
    return "\n".join(line.rstrip() for line in padded)
