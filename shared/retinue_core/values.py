"""Users' values as JSON, and their errors as problems."""

import datetime
import difflib
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any
from urllib.parse import urlsplit

import msgspec

from retinue_proto import limits
from retinue_proto.base import Problem, RetinueError

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SHORTEST_SECRET = 8  # Hiding every "1" or "true" would make messages unreadable.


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


def safe_message(text: str, secret_variables: Iterable[str] = ()) -> str:
    """Make an error's text fit to store and to log: no secret of this process, bounded, and valid UTF-8."""
    for name in (*secret_variables, *filter(_SECRET_NAME.search, os.environ)):
        if len(secret := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret, f"[{name}]")
    if len(text) > limits.ERROR_CHARACTERS:
        text = f"{text[: limits.ERROR_CHARACTERS]}…"
    return text.encode(errors="replace").decode()


def problem_of(error: BaseException) -> Problem:
    if isinstance(error, RetinueError):
        return Problem(safe_message(str(error.code)), safe_message(str(error.message)))
    return Problem("exception", safe_message(f"{type(error).__name__}: {error}"))


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    if close := difflib.get_close_matches(name[: limits.NAME_BYTES], names, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(names[:20])}." if names else "There are none."


def random_session() -> str:
    return f"r{secrets.token_hex(8)}"


def rfc3339(seconds: float) -> str:
    moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def read_cursor(cursor: str | int | None) -> int | None:
    if cursor is None or cursor == "":
        return None
    if not ((text := str(cursor)).isascii() and text.isdigit() and len(text) < 19):
        raise RetinueError("invalid", "That is not the `cursor` of an earlier reply. Leave it out to begin.")
    return int(text)


def is_web_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and " " not in text
    except ValueError:
        return False
