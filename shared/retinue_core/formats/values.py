"""Users' values as JSON."""

from pathlib import PurePath
from typing import Any

import msgspec

from retinue_proto.base import RetinueError


def _plain(value: object) -> Any:
    if callable(dump := getattr(value, "model_dump", None)):
        return dump(mode="json")
    if isinstance(value, str | PurePath):
        return str(value)
    raise TypeError(f"{type(value).__name__} has no JSON form")


_encode = msgspec.json.Encoder(enc_hook=_plain).encode
from_json = msgspec.json.Decoder().decode


def to_json(value: object, what: str = "The value") -> bytes:
    try:
        return _encode(value)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise RetinueError(
            "invalid", f"{what} cannot be recorded ({error}). Use JSON values, dataclasses or pydantic models."
        ) from None
