"""The commands that explain sessions: `ls`, `why`, `history` and `receipt`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer import Option

from retinue_cli.commands.inputs import labels_option
from retinue_cli.commands.options import Data, Json, Labels, Session, Since, Until, target
from retinue_cli.output import as_json, counted, local_time, one_line, report, report_either, report_json, say, table
from retinue_core.formats.money import dollars
from retinue_proto import limits
from retinue_proto.base import Usage

if TYPE_CHECKING:
    from retinue import Client
    from retinue_cli.connect import Destination
    from retinue_proto.reports import (
        BestOfScores,
        CitedRevision,
        Explanation,
        Happening,
        Receipt,
        SessionSummary,
        SettledRequest,
    )


def ls(
    status: Annotated[
        str | None, Option(metavar="S", help="Only those with this status, such as live, blocked or failed.")
    ] = None,
    label: Labels = None,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Only this agent's or mission's.")] = None,
    text: Annotated[str | None, Option(metavar="WORDS", help="Only with these words in the input or result.")] = None,
    thread: Annotated[str | None, Option(metavar="T", help="Only this thread's turns.")] = None,
    started_by: Annotated[str | None, Option(metavar="PERSON", help="Only those this person started.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[int, Option(min=1, max=limits.PAGE_ITEMS, metavar="N", help="How many to list.")] = 20,
    before: Annotated[str | None, Option(metavar="CURSOR", help="Go on from an earlier page.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List sessions, newest first."""
    from retinue_proto.reports import StatusFilter

    statuses = {each: each for literal in get_args(StatusFilter) for each in get_args(literal)}
    if status is not None and status not in statuses:
        raise typer.BadParameter(f"{status!r} is not one of: {', '.join(statuses)}.", param_hint="--status")
    labels = labels_option(label)
    filters: dict[str, Any] = {"name": name, "text": text, "thread": thread, "started_by": started_by}
    filters |= {"since": since, "until": until}
    page = target(data).call(
        lambda client: client.sessions(statuses.get(status), before=before, limit=limit, labels=labels, **filters)
    )
    if json:
        return report_json(page)
    if not page.sessions:
        which = " that matches" if any(filters.values()) else " with those labels" if labels else ""
        return say(f"There is no {f'{status} ' if status else ''}session{which}.")
    rows = [
        (s.session, _status(s), s.name or "-", local_time(s.started), f"{s.live_tasks}/{s.tasks}", _total(s))
        for s in page.sessions
    ]
    report(table([("SESSION", "STATUS", "AGENT OR MISSION", "STARTED", "LIVE/TASKS", "SPEND"), *rows]))
    if page.cursor:
        say(f"For older ones, add --before {page.cursor}")
    return None


def why(session: Session, data: Data = None, json: Json = False) -> None:
    """Say what each of a session's live tasks is waiting for."""
    system = target(data)
    answer = system.call(lambda client: client.why(session))
    if json:
        return report_json(answer)
    if not answer.tasks:
        return report(f"Session {session} waits for nothing. It ended: {answer.status}.")
    if answer.paused:
        report(f"Session {session} is paused. `{system.command_line('resume', session)}` lets it go on.")
    for task in answer.tasks[: limits.TRACED_TASKS]:
        report("\n  ".join(map(one_line, _explanation(session, task, system))))
    if rest := answer.omitted + len(answer.tasks[limits.TRACED_TASKS :]):
        report(f"And {counted(rest, 'more live task')}.")
    return None


def history(session: Session, data: Data = None, json: Json = False) -> None:
    """Show all that has happened in a session."""

    async def pages(client: "Client") -> list["Happening"]:
        events: list[Happening] = []
        cursor: str | None = "0"
        while cursor:
            page = await client.history(session, cursor)
            events, cursor = events + page.events, page.cursor
        return events

    events = target(data).call(pages)
    rows = [(local_time(e.at, "milliseconds"), f"#{e.task}" if e.task else "", e.event, e.detail) for e in events]
    report_either(json, {"events": events}, table(rows))


def receipt(session: Session, data: Data = None, json: Json = False) -> None:
    """Show the brief, evidence, decisions and spend behind a result."""
    answer = target(data).call(lambda client: client.receipt(session))
    report_either(json, answer, table(list(_receipt_rows(answer))))


def _explanation(session: str, task: "Explanation", system: "Destination") -> Iterator[str]:
    yield f"#{task.task} {task.kind} {task.name}: {task.reason}"
    if task.next_escalation:
        yield f"At {local_time(task.next_escalation.at)} it goes to {', '.join(task.next_escalation.to)} too."
    if task.until:
        yield f"{'It expires at' if task.request else 'Until'} {local_time(task.until)}."
    if task.request:
        yield f"It is {task.request} in `{system.command_line('inbox')}`."
    if task.waits_for == "signal":
        yield f"Send it with `{system.command_line('send', session, task.name, 'VALUE')}`."


def _receipt_rows(answer: "Receipt") -> Iterator[tuple[str, str]]:
    summary = answer.summary
    kin = {"a retry of": summary.retry_of, "a fork of": summary.fork_of, "retried as": summary.retried_as}
    yield "Session", summary.session + "".join(f", {how} {other}" for how, other in kin.items() if other)
    if summary.started_by:
        yield "Started by", summary.started_by
    for key, value in summary.labels.items():
        yield "Label", f"{key}={value}"
    if summary.name:
        yield "Mission" if summary.kind == "mission" else "Agent", summary.name
    yield "Status", _status(summary)
    yield "Time", local_time(summary.started) + (f" to {local_time(summary.ended)}" if summary.ended else "")
    if answer.definitions:
        yield "Definitions", answer.definitions
        yield "Input" if summary.kind == "mission" else "Brief", _shortened_json(answer.input)
    for work in answer.reused:
        pinned = "the same definitions" if work.definitions == answer.definitions else work.definitions[:12]
        task = f"{work.kind} {work.name}, #{work.task} of {work.session}"
        yield "Reused" if work.is_whole else "Went on from", f"{task}, under {pinned}"
    for cited in answer.evidence:
        citers = counted(len(cited.tasks), "task")
        yield "Evidence", f"{_origin(cited)}{cited.source_id}@{cited.revision} ({cited.digest[:12]}), for {citers}"
    for settled in answer.decisions:
        what = f"{settled.decision} by {settled.by}" if settled.decision else settled.closure
        what += f", passed on to {', '.join(settled.passed_to)}" if settled.passed_to else ""
        remarks = ", with other arguments" * settled.edited + (f": {settled.note}" if settled.note else "")
        request = f"{_origin(settled)}{settled.id} {settled.kind} {settled.name}"
        yield "Decision", f"{request}: {what} at {local_time(settled.at)}{remarks}"
    for contest in answer.best_of:
        scores = ", ".join(f"#{task} {score:g}" for task, score in contest.scores.items())
        yield "Best-of", f"{_origin(contest)}#{contest.task} {contest.name}: {scores}"
    for name, usage in answer.spend.items():
        yield "Spend", f"{name}: {_spend(usage)}"
    yield "Total", _spend(summary.usage)
    if summary.unpriced:
        yield "Unpriced", f"{', '.join(summary.unpriced)}: not in the cost. Give the model a `price` in retinue.yaml."
    if answer.error:
        yield "Error", f"{answer.error.code}: {answer.error.message}"
    elif summary.status == "completed":
        yield "Result", _shortened_json(answer.result)


def _origin(entry: "CitedRevision | SettledRequest | BestOfScores") -> str:
    return f"(reused from {entry.session}) " if entry.reused else ""


def _status(summary: "SessionSummary") -> str:
    return (
        summary.status + ", blocked" * summary.blocked + ", paused" * summary.paused + ", aborting" * summary.aborting
    )


def _total(summary: "SessionSummary") -> str:
    return _spend(summary.usage) + " (unpriced)" * bool(summary.unpriced)


def _spend(usage: Usage) -> str:
    counts = ((usage.requests, "request"), (usage.tool_calls, "tool call"), (usage.total_tokens, "token"))
    parts = [counted(count, noun) for count, noun in counts if count]
    if usage.cost_usd:
        parts.append(dollars(usage.cost_usd))
    return ", ".join(parts) or "-"


def _shortened_json(value: object) -> str:
    text = as_json(value)
    return (
        text if len(text) <= limits.SHOWN_CHARACTERS else f"{text[: limits.SHOWN_CHARACTERS]}… (--json has all of it)"
    )
