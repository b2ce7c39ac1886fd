"""`retinue logs`."""

import textwrap
from typing import TYPE_CHECKING, Annotated

from typer import Option

from retinue_cli.commands.options import Data, Json, Session, target
from retinue_cli.output import local_time, one_line, report_either, say

if TYPE_CHECKING:
    from retinue import Client
    from retinue_proto.logs import LogRecord

POLL_SECONDS = 0.3


def logs(
    session: Session,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the session closes.")] = False,
    task: Annotated[int | None, Option(min=1, metavar="ID", help="Only this task's records.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Show a session's tracebacks, and what its tools logged."""
    import asyncio

    async def show(client: "Client") -> int:
        cursor, shown = None, 0
        while True:
            page = await client.logs(session, cursor, task=task)
            for record in page.records:
                report_either(json, record, _as_text(record))
            cursor, shown = page.cursor, shown + len(page.records)
            if not page.has_more:
                if not (follow and page.is_live):
                    return shown
                await asyncio.sleep(POLL_SECONDS)

    if not target(data).call(show) and not json:
        say(f"No log record of {f'task {task} of ' if task else ''}session {session} is kept.")


def _as_text(record: "LogRecord") -> str:
    """Further lines are indented, so that none can pass for a record."""
    first, *rest = record.message.splitlines() or [""]
    attempt = f" (attempt {record.attempt})" if record.attempt > 1 else ""
    head = f"{local_time(record.at, 'milliseconds')} #{record.task} {record.name}{attempt} {record.level}: {first}"
    below = "\n".join([*rest, *(record.traceback or "").splitlines()])
    return one_line(head) + (f"\n{textwrap.indent(below, '    ')}" if below else "")
