"""The forms of the API's fields: session ids, times, cursors and addresses."""

import datetime
import re
import secrets
from urllib.parse import urlsplit

from retinue_proto.base import RetinueError


def random_session() -> str:
    return f"r{secrets.token_hex(8)}"


def is_random_session(session: str) -> bool:
    return re.fullmatch("r[0-9a-f]{16}", session) is not None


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
