"""What a check found."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct, frozen=True):
    check: str
    status: Literal["ok", "unknown", "warning", "problem"]
    message: str
    fix: str | None = None  # Every finding but `ok` has one.
