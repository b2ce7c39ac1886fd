"""Estimate the memory that JSON will take, without decoding it. Three bytes of `{},` become about 70."""

from retinue_proto import limits
from retinue_proto.base import RetinueError

VALUE_BYTES = 80
_MARKS = (b",", b"[", b"{")
_WINDOW = 256 * limits.KIB


def decoded_size(body: bytes) -> int:
    """An estimate. Raises `oversized` if it holds too many values to be decoded at all."""
    values = _marks(body)
    if values * VALUE_BYTES > limits.MIB:
        values = _marks_outside_strings(body)
    if values > limits.REQUEST_VALUES:
        raise RetinueError("oversized", f"The request holds more than {limits.REQUEST_VALUES:,} values. Send less.")
    return len(body) + values * VALUE_BYTES


def _marks(data: bytes) -> int:
    return sum(map(data.count, _MARKS))


def _marks_outside_strings(body: bytes) -> int:
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = is_inside = 0
    for start in range(0, len(unescaped), _WINDOW):
        parts = unescaped[start : start + _WINDOW].split(b'"')
        marks += _marks(b"".join(parts[is_inside::2]))
        is_inside = (is_inside + len(parts) - 1) % 2
    return marks
