"""`retinue schedules`: list, pause, resume and trigger a project's schedules."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument

from retinue_cli.commands.options import Data, Json, NewSession, has_subcommand, target
from retinue_cli.output import local_time, one_line, report, report_either, report_json, report_started, say, table
from retinue_core.formats.durations import format_duration

if TYPE_CHECKING:
    from retinue_proto.schedules import ScheduleSummary

Name = Annotated[str, Argument(metavar="NAME", help="One of the `schedules` in retinue.yaml.")]


def schedules(ctx: typer.Context, data: Data = None, json: Json = False) -> None:
    """List schedules, or pause, resume or trigger one."""
    if has_subcommand(ctx):
        return None
    found = target(data).call(lambda client: client.schedules())
    if json:
        return report_json({"schedules": found})
    if not found:
        return say("There is no schedule. Add `schedules` to retinue.yaml, and deploy it.")
    report(table([("SCHEDULE", "WHEN", "AGENT OR MISSION", "NEXT", "LAST", "STATUS", "SESSION"), *map(_row, found)]))
    for each in found:
        if each.problem:
            report(one_line(f"The latest firing of {each.schedule} was refused: {each.problem}"))
    return None


def pause(name: Name, data: Data = None, json: Json = False) -> None:
    """Stop a schedule from firing."""
    summary = target(data).call(lambda client: client.pause_schedule(name))
    report_either(json, summary, f"The schedule {name} is paused. A run that has begun goes on.")


def resume(name: Name, data: Data = None, json: Json = False) -> None:
    """Let a paused schedule fire again."""
    summary = target(data).call(lambda client: client.resume_schedule(name))
    report_either(json, summary, f"The schedule {name} goes on. Its next run: {_next(summary)}.")


def trigger(name: Name, session: NewSession = None, data: Data = None, json: Json = False) -> None:
    """Fire a schedule now, even a paused one."""
    system = target(data)
    started = system.call(lambda client: client.trigger_schedule(name, new_session=session))
    report_started(started, system.command_line, json)


def _row(each: "ScheduleSummary") -> tuple[str, ...]:
    when = f"every {format_duration(each.every)}" if each.every else f"{each.cron} ({each.zone})"
    last = (local_time(each.last.started), each.last.status, each.last.session) if each.last else ("-", "-", "-")
    return each.schedule, when, each.agent or each.mission or "-", _next(each), *last


def _next(each: "ScheduleSummary") -> str:
    return "paused" if each.paused else local_time(each.next) if each.next else "never"
