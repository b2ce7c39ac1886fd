"""Reads what a user passes as JSON, as a file or on standard input."""

import sys
from pathlib import Path
from typing import Any

import msgspec
import typer

from retinue_core.errors.mistakes import Place
from retinue_core.parsing.text_files import read_text
from retinue_proto import limits
from retinue_proto.base import RetinueError

STDIN = "-"


def read_stdin(most_bytes: int) -> bytes:
    content = sys.stdin.buffer.read(most_bytes + 1)
    if len(content) > most_bytes:
        raise RetinueError("oversized", f"Standard input holds more than {most_bytes // limits.MIB} MiB. Send less.")
    return content


def text_or_stdin(argument: str, most_bytes: int) -> str:
    if argument != STDIN:
        return argument
    try:
        return read_stdin(most_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RetinueError("invalid", "Standard input is not UTF-8 text. Convert it first.") from None


def file_or_stdin(argument: str, most_bytes: int) -> str:
    if argument == STDIN:
        return text_or_stdin(argument, most_bytes)
    return read_text(Path(argument), most_bytes, Place(argument))


def json_option(text: str | None, option: str, shape: Any = Any) -> Any:
    if text is None:
        return None
    try:
        return msgspec.json.decode(text_or_stdin(text, limits.MISSION_INPUT_BYTES), type=shape)
    except (ValueError, RecursionError) as error:
        advice = """Write JSON, as in '{"name": 1}', or '"some text"' with both kinds of quotes."""
        raise typer.BadParameter(f"{error}. {advice}", param_hint=option) from None


def json_or_text(argument: str | None, name: str, most_bytes: int) -> Any:
    """What opens like an object is taken for broken JSON, and not for text."""
    if argument is None:
        return None
    text = text_or_stdin(argument, most_bytes)
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return json_option(text, name) if text.lstrip().startswith("{") else text


def labels_option(texts: list[str] | None) -> dict[str, str] | None:
    labels: dict[str, str] = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        if not equals or key in labels:
            advice = f"Write KEY=VALUE, as in tenant=acme, once for each key; got {text!r}."
            raise typer.BadParameter(advice, param_hint="--label")
        labels[key] = value
    return labels or None
