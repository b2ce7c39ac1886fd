"""The commands that explain sessions: `ls`, `why`, `history` and `receipt`."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import get_args

import typer
from rich.cells import cell_len

from retinue import Client
from retinue_cli.connect import Destination
from retinue_cli.output import as_json, counted, one_line, report, report_json, say
from retinue_proto import limits
from retinue_proto.base import Usage
from retinue_proto.reports import Explanation, Happening, Receipt, SessionStatus, SessionSummary

_STATUSES: dict[str, SessionStatus] = {name: name for literal in get_args(SessionStatus) for name in get_args(literal)}


def ls(target: Destination, status: str | None, limit: int, before: str | None, json: bool) -> None:
    if status is not None and status not in _STATUSES:
        raise typer.BadParameter(f"{status!r} is not one of: {', '.join(_STATUSES)}.", param_hint="--status")
    page = target.call(lambda client: client.sessions(_STATUSES.get(status or ""), before=before, limit=limit))
    if json:
        return report_json(page)
    if not page.sessions:
        return say(f"There is no {f'{status} ' if status else ''}session.")
    rows = [
        (s.session, _status(s), s.name or "-", _local(s.started), f"{s.live_tasks}/{s.tasks}", _spend(s.usage))
        for s in page.sessions
    ]
    report(_table([("SESSION", "STATUS", "AGENT OR MISSION", "STARTED", "LIVE/TASKS", "SPEND"), *rows]))
    if page.cursor:
        say(f"For older ones, add --before {page.cursor}")
    return None


def why(target: Destination, session: str, json: bool) -> None:
    answer = target.call(lambda client: client.why(session))
    if json:
        return report_json(answer)
    if not answer.tasks:
        return report(f"Session {session} waits for nothing. It ended: {answer.status}.")
    if answer.paused:
        report(f"Session {session} is paused. `{target.command_line('resume', session)}` lets it go on.")
    for task in answer.tasks[: limits.TRACED_TASKS]:
        report("\n  ".join(map(one_line, _explanation(task, target))))
    if rest := answer.omitted + len(answer.tasks[limits.TRACED_TASKS :]):
        report(f"And {counted(rest, 'more live task')}.")
    return None


def history(target: Destination, session: str, json: bool) -> None:
    async def pages(client: Client) -> list[Happening]:
        events: list[Happening] = []
        cursor: str | None = "0"
        while cursor:
            page = await client.history(session, cursor)
            events, cursor = events + page.events, page.cursor
        return events

    events = target.call(pages)
    if json:
        return report_json({"events": events})
    rows = [(_local(e.at, "milliseconds"), f"#{e.task}" if e.task else "", e.event, e.detail) for e in events]
    return report(_table(rows))


def receipt(target: Destination, session: str, json: bool) -> None:
    answer = target.call(lambda client: client.receipt(session))
    return report_json(answer) if json else report(_table(list(_receipt_rows(answer))))


def _explanation(task: Explanation, target: Destination) -> Iterator[str]:
    yield f"#{task.task} {task.kind} {task.name}: {task.reason}"
    if task.next_escalation:
        yield f"At {_local(task.next_escalation.at)} it goes to {', '.join(task.next_escalation.to)} too."
    if task.until:
        yield f"{'It expires at' if task.request else 'Until'} {_local(task.until)}."
    if task.request:
        yield f"It is {task.request} in `{target.command_line('inbox')}`."


def _receipt_rows(answer: Receipt) -> Iterator[tuple[str, str]]:
    summary = answer.summary
    yield "Session", summary.session + (f", a retry of {summary.retry_of}" if summary.retry_of else "")
    if summary.name:
        yield "Mission" if summary.kind == "mission" else "Agent", summary.name
    yield "Status", _status(summary)
    yield "Time", _local(summary.started) + (f" to {_local(summary.ended)}" if summary.ended else "")
    if answer.definitions:
        yield "Definitions", answer.definitions
        yield "Input" if summary.kind == "mission" else "Brief", _brief_json(answer.input)
    for cited in answer.evidence:
        yield (
            "Evidence",
            f"{cited.source_id}@{cited.revision} ({cited.digest[:12]}), for {counted(len(cited.tasks), 'task')}",
        )
    for settled in answer.decisions:
        what = f"{settled.decision} by {settled.by}" if settled.decision else settled.closure
        remarks = ", with other arguments" * settled.edited + (f": {settled.note}" if settled.note else "")
        yield "Decision", f"{settled.id} {settled.kind} {settled.name}: {what} at {_local(settled.at)}{remarks}"
    for contest in answer.best_of:
        yield (
            "Best-of",
            f"#{contest.task} {contest.name}: " + ", ".join(f"#{t} {s:g}" for t, s in contest.scores.items()),
        )
    for name, usage in answer.spend.items():
        yield "Spend", f"{name}: {_spend(usage)}"
    yield "Total", _spend(summary.usage)
    if answer.error:
        yield "Error", f"{answer.error.code}: {answer.error.message}"
    elif summary.status == "completed":
        yield "Result", _brief_json(answer.result)


def _status(summary: SessionSummary) -> str:
    return f"{summary.status}, paused" if summary.paused else summary.status


def _spend(usage: Usage) -> str:
    counts = ((usage.requests, "request"), (usage.tool_calls, "tool call"), (usage.total_tokens, "token"))
    parts = [counted(count, noun) for count, noun in counts if count]
    if usage.cost_usd:
        parts.append(f"${usage.cost_usd:.4f}")
    return ", ".join(parts) or "-"


def _local(moment: str, precision: str = "seconds") -> str:
    return datetime.fromisoformat(moment).astimezone().replace(tzinfo=None).isoformat(" ", precision)


def _brief_json(value: object) -> str:
    text = as_json(value)
    return (
        text if len(text) <= limits.SHOWN_CHARACTERS else f"{text[: limits.SHOWN_CHARACTERS]}… (--json has all of it)"
    )


def _table(rows: Sequence[Sequence[str]]) -> str:
    """One line a row, never wrapped or cut, so that it suits grep as well as a terminal."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    padded = (
        ("".join(c + " " * (w + 2 - cell_len(c)) for c, w in zip(row[:-1], widths, strict=False)) + row[-1])
        for row in cells
    )
    return "\n".join(line.rstrip() for line in padded)
