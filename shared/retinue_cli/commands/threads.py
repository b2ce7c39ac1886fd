"""`retinue threads`: list, show and delete conversations."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace
from typer import Argument, Option

from retinue_cli.commands.options import Data, Json, has_subcommand, target
from retinue_cli.output import local_time, one_line, report, report_either, report_json, say, table
from retinue_cli.thread_views import as_lines, pages
from retinue_proto import limits

if TYPE_CHECKING:
    from retinue import Client
    from retinue_proto.threads import ThreadPage

Thread = Annotated[str, Argument(metavar="THREAD", help="Its name, as `retinue threads` lists it.")]


def threads(
    ctx: typer.Context,
    limit: Annotated[int, Option(min=1, max=limits.PAGE_ITEMS, metavar="N", help="How many to list.")] = 20,
    before: Annotated[str | None, Option(metavar="CURSOR", help="Go on from an earlier page.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List threads, or show or delete one."""
    if has_subcommand(ctx):
        return None
    page = target(data).call(lambda client: client.threads(before=before, limit=limit))
    if json:
        return report_json(page)
    if not page.threads:
        return say("There is no thread. `retinue chat AGENT` starts one.")
    rows = [
        (t.thread, t.agent, "live" if t.is_live else "idle", f"{t.turns:,}", local_time(t.updated), t.latest)
        for t in page.threads
    ]
    report(table([("THREAD", "AGENT", "STATE", "TURNS", "UPDATED", "LATEST SESSION"), *rows]))
    if page.cursor:
        say(f"For older ones, add --before {page.cursor}")
    return None


def show(thread: Thread, data: Data = None, json: Json = False) -> None:
    """Show a thread's messages and calls."""

    async def read(client: "Client") -> "ThreadPage":
        every = [page async for page in pages(client, thread)]
        return replace(every[-1], messages=[message for page in every for message in page.messages])

    whole = target(data).call(read)
    if json:
        return report_json({"thread": thread, "agent": whole.agent, "messages": whole.messages, "live": whole.live})
    report("\n".join(_transcript(whole)))
    if whole.live:
        say(f"Its turn {whole.live} is live.")
    return None


def delete(thread: Thread, data: Data = None, json: Json = False) -> None:
    """Forget an idle thread."""
    target(data).call(lambda client: client.delete_thread(thread))
    report_either(json, {"thread": thread}, f"The thread {thread} is deleted. Its sessions stay until they are pruned.")


def _transcript(whole: "ThreadPage") -> Iterator[str]:
    for message in whole.messages:
        if message.role == "tool":
            verb = "failed" if message.is_error else "gave"
            yield as_lines(f"{one_line(message.name or 'tool')} {verb}", message.content, limits.SHOWN_CHARACTERS)
        elif message.content:
            yield as_lines(message.role, message.content)
        for call in message.tool_calls:
            yield as_lines(f"assistant calls {one_line(call.name)}", call.arguments, limits.SHOWN_CHARACTERS)
