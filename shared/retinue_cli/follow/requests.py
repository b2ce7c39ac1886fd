"""Puts a request to a person: in words, with the commands that decide it, and as a prompt."""

import os
import textwrap
from collections.abc import Callable
from datetime import datetime

import msgspec

from retinue import Client
from retinue_cli.follow.keyboard import read_line
from retinue_cli.output import as_json, one_line, say
from retinue_proto import limits
from retinue_proto.api import OpenRequest
from retinue_proto.base import RetinueError
from retinue_proto.tasks import CHOICES, Choice

CommandLine = Callable[..., str]

_HEADINGS = {
    "approval": "Approval",
    "question": "Question",
    "unknown_outcome": "Unknown outcome",
    "budget": "Budget request",
}
_WAYS: dict[str, list[tuple[str, ...]]] = {
    "approval": [("approve",), ("reject",)],
    "question": [("answer", "TEXT"), ("reject",)],
    "unknown_outcome": [("decide", "done", "--answer", "JSON"), ("decide", "retry"), ("decide", "fail")],
    "budget": [("approve", "--edit", "JSON"), ("reject",)],
}


def in_words(request: OpenRequest, command_line: CommandLine) -> str:
    in_full = command_line("inbox", "--json")
    asker = f" from {' > '.join(request.path)}" if request.path else ""
    deciders = f" for {', '.join(request.to)}" if request.to else ""
    body = [_cut(request.question, in_full)] if request.question else []
    if request.tool:
        body.append(f"{request.tool} {_cut(as_json(request.args), in_full)}")
    elif request.args is not None:  # The background to the question, which it must not drown.
        details = as_json(request.args)
        body.append(details if len(details) <= limits.SHOWN_BACKGROUND else f"[The details are in `{in_full}`]")
    if request.passed_by:
        body.append(one_line(f"{request.passed_by} changed the call, and passed it on."))
    if step := request.next_escalation:
        body.append(one_line(f"It goes to {', '.join(step.to)} too at {_local(step.at)}."))
    heading = one_line(
        f"{_HEADINGS[request.kind]} {request.id}{asker}{deciders}, open until {_local(request.deadline)}"
    )
    # The indent keeps a question from passing for another request.
    return "\n".join([heading, *(textwrap.indent(text, "  ") for text in body)])


def _local(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M %Z}"


def ways_to_decide(kind: str, id: str, command_line: CommandLine) -> str:
    return "\n".join(f"  $ {command_line(verb, id, *rest)}" for verb, *rest in _WAYS[kind])


def can_prompt() -> bool:
    """A job in the background would be suspended for touching the terminal's input."""
    try:
        return os.isatty(0) and os.isatty(2) and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


async def prompt(client: Client, request: OpenRequest) -> bool:
    """Ask until the request is decided. False if the person leaves it open."""
    try:
        return await ask(client, request)
    except EOFError:
        return False


async def ask(client: Client, request: OpenRequest) -> bool:
    """Like `prompt`, but the end of the input raises EOFError."""
    while True:
        try:
            return await _prompt_once(client, request)
        except msgspec.DecodeError as error:
            say(f"That is not JSON: {error}.")
        except RetinueError as error:
            say(error.message)
            if error.code != "invalid":
                return False


async def _prompt_once(client: Client, request: OpenRequest) -> bool:
    if request.kind == "question":
        if text := await read_line("Your answer (Enter leaves it open): "):
            await client.answer(request.id, text)
        return bool(text)

    choices = CHOICES[request.kind]
    typed = (await read_line(f"{', '.join(choices[:-1])} or {choices[-1]}? (Enter leaves it open) ")).lower()
    if not typed:
        return False
    typed = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject"}.get(typed, typed)
    choice: Choice | None = next((choice for choice in choices if choice.startswith(typed)), None)
    if choice is None:
        raise RetinueError("invalid", f"Type one of: {', '.join(choices)}.")
    answer: object = None
    grant = None
    if choice == "done":
        answer = msgspec.json.decode(await read_line("The call's result, as JSON (Enter for null): ") or "null")
    elif choice == "approve" and request.kind == "budget":
        line = await read_line("How much more, as JSON (Enter for the same again): ")
        grant = msgspec.json.decode(line or "null", type=dict | None)
    await client.decide(request.id, choice, args=grant, answer=answer)
    return True


def _cut(text: str, in_full: str) -> str:
    if (over := len(text) - limits.SHOWN_CHARACTERS) <= 0:
        return text
    return f"{text[: limits.SHOWN_CHARACTERS]}\n[{over:,} more characters are in `{in_full}`]"
