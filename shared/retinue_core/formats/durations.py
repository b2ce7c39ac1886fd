"""Periods as people write them: `90s`, `1h30m`, `2d`."""

import re

_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_AMOUNT = r"([0-9]{1,12}(?:\.[0-9]{1,9})?)"
_PARTS = "".join(rf"(?:{_AMOUNT}\s?{unit}\s?)?" for unit in _MILLISECONDS)
DURATION_PATTERN = rf"^\s*(?=[0-9]){_PARTS}\s*$"  # The schemas for editors have it too.
_DURATION = re.compile(DURATION_PATTERN)
HOW_TO_WRITE = "Write a number and a unit (d, h, m, s or ms), largest first, as in 90s, 1h30m or 2d."


def parse_duration(text: str) -> float:
    """The seconds that `text` stands for. Raises ValueError."""
    match = _DURATION.match(text)
    if match is None:
        raise ValueError(f"{text[:40]!r} is not a duration. {HOW_TO_WRITE}")
    parts = zip(match.groups("0"), _MILLISECONDS.values(), strict=True)
    return sum(float(amount) * size for amount, size in parts) / 1000


def format_duration(seconds: float) -> str:
    """The inverse of `parse_duration`, to the millisecond. Days are written as hours."""
    left = round(seconds * 1000)
    text = ""
    for unit in ("h", "m", "s", "ms"):
        amount, left = divmod(left, _MILLISECONDS[unit])
        text += f"{amount}{unit}" if amount else ""
    return text or "0s"
