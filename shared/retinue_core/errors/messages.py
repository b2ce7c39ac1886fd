"""Errors as problems, with messages that are fit to store and to log."""

import os
import re
import traceback
from collections.abc import Iterable

from retinue_proto import limits
from retinue_proto.base import Problem, RetinueError

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)(?!\[\w+]@)[^\s/]{1,256}@")
_SHORTEST_SECRET = 8  # Hiding every "1" or "true" would make messages unreadable.


def redacted(text: str, secret_variables: Iterable[str] = ()) -> str:
    """`text` without the secrets of this process's environment, and without any password in a URL."""
    for name in (*secret_variables, *filter(_SECRET_NAME.search, os.environ)):
        if len(secret := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret, f"[{name}]")
    return _URL_PASSWORD.sub(r"\1[password]@", text)


def safe_message(text: str, secret_variables: Iterable[str] = ()) -> str:
    """Make an error's text fit to store and to log: redacted, bounded, and valid UTF-8."""
    text = redacted(text, secret_variables)
    if len(text) > limits.ERROR_CHARACTERS:
        text = f"{text[: limits.ERROR_CHARACTERS]}…"
    return text.encode(errors="replace").decode()


def problem_of(error: BaseException) -> Problem:
    """An error as a Problem. A group, as from an asyncio.TaskGroup, stands for its first error."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, RetinueError):
        return Problem(safe_message(str(error.code)), safe_message(str(error.message)))
    return Problem("exception", safe_message(f"{type(error).__name__}: {error}"))


def describe(error: BaseException, below: tuple[str, ...] = ()) -> str:
    """A traceback with no secret in it. It leaves out the opening frames of modules whose names start as in `below`."""
    first = error.__traceback__
    while first and str(first.tb_frame.f_globals.get("__name__")).startswith(below):
        first = first.tb_next
    return "".join(map(safe_message, traceback.format_exception(type(error), error, first or error.__traceback__)))
