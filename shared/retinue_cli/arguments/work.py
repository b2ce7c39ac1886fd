"""The arguments of the commands that start work, or store what it cites."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from retinue_cli.arguments.common import Data, Json, NewSession, target

Detach = Annotated[bool, Option("--detach", help="Print the session's id and return. Needs a running system.")]
Project = Annotated[Path | None, Option(metavar="DIR", help="The project to run if no system is running.")]


def delegate(
    agent: Annotated[str, Argument(metavar="AGENT", help="Its name.")],
    task: Annotated[str, Argument(metavar="TASK", help="What to do. - reads standard input.")],
    constraint: Annotated[list[str] | None, Option(metavar="TEXT", help="A rule to keep to. Repeatable.")] = None,
    evidence: Annotated[
        list[str] | None, Option(metavar="SOURCE@REVISION", help="A source to read. Repeatable.")
    ] = None,
    deliverable: Annotated[str | None, Option(metavar="TEXT", help="What to hand back.")] = None,
    stop_condition: Annotated[list[str] | None, Option(metavar="TEXT", help="When to stop. Repeatable.")] = None,
    session: NewSession = None,
    detach: Detach = False,
    project: Project = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Give an agent a task, and follow it."""
    from retinue_cli.commands import work

    options = work.Options(session, detach, data, project, json)
    work.delegate(agent, task, constraint or [], evidence or [], deliverable, stop_condition or [], options)


def run(
    mission: Annotated[str, Argument(metavar="MISSION", help="The stem of its file.")],
    input: Annotated[str, Option(metavar="JSON", help="The mission's input. - reads standard input.")] = "{}",
    session: NewSession = None,
    detach: Detach = False,
    project: Project = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Start a mission, and follow it."""
    from retinue_cli.commands import work

    work.run(mission, input, work.Options(session, detach, data, project, json))


def put(
    source_id: Annotated[str, Argument(metavar="ID", help="The name that a brief cites it by.")],
    revision: Annotated[str, Argument(metavar="REVISION", help="As in r3.")],
    file: Annotated[str, Argument(metavar="FILE", help="A text file. - reads standard input.")],
    allow: Annotated[list[str] | None, Option(metavar="AGENT", help="Only these may see it. Repeatable.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Store one revision of a source. A stored revision never changes."""
    from retinue_cli.commands import sources

    sources.put(target(data), source_id, revision, file, allow, json)
