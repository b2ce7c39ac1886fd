"""A thread's messages, fetched and put as text."""

import textwrap
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from retinue_cli.output import escape_controls

if TYPE_CHECKING:
    from retinue import Client
    from retinue_proto.threads import ThreadPage


async def pages(client: "Client", thread: str) -> AsyncIterator["ThreadPage"]:
    yield (page := await client.thread(thread))
    while page.cursor:
        yield (page := await client.thread(thread, page.cursor))


def as_lines(speaker: str, text: str, most_characters: int | None = None) -> str:
    """The indent keeps a message from passing for another."""
    shown = text[:most_characters]
    body = escape_controls(shown) + "…" * (shown != text)
    return f"{speaker}: {textwrap.indent(body, '  ').removeprefix('  ')}"
