"""Small texts that cross the API: suggestions, ids, times, cursors and addresses."""

import datetime
import difflib
import secrets
from collections.abc import Iterable
from urllib.parse import urlsplit

from retinue_proto import limits
from retinue_proto.base import RetinueError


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
