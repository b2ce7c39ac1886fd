"""What a command writes. Reports go to stdout and all else to stderr, and no text can steer the terminal."""

import json
import re
import sys
from contextlib import suppress
from datetime import datetime

import msgspec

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


def report_either(as_json: bool, value: object, text: str) -> None:
    if as_json:
        report_json(value)
    else:
        report(text)


def say(text: str) -> None:
    # A supervisor whose terminal has hung up must still be able to stop its processes.
    with suppress(OSError):
        print(escape_controls(text), file=sys.stderr, flush=True)


def local_time(moment: str, precision: str = "seconds") -> str:
    return datetime.fromisoformat(moment).astimezone().replace(tzinfo=None).isoformat(" ", precision)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
