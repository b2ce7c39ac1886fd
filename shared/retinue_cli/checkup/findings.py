"""What a check found."""

from typing import Literal

import msgspec

SHOWN_NAMES = 10


class Finding(msgspec.Struct, frozen=True):
    check: str
    status: Literal["ok", "unknown", "warning", "problem"]
    message: str
    fix: str | None = None  # Every finding but `ok` has one.


def listed(names: list[str], separator: str = ", ") -> str:
    more = len(names) - SHOWN_NAMES
    return separator.join(names[:SHOWN_NAMES]) + (f" and {more:,} more" if more > 0 else "")
