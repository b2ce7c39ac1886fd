"""The commands that start work, or store what it cites."""

import secrets
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace
from typer import Argument, Option

from retinue_cli.commands.inputs import STDIN, file_or_stdin, json_option, labels_option, text_or_stdin
from retinue_cli.commands.options import Data, Json, Labels, NewSession, Priority, target
from retinue_cli.output import report_either, say
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.briefs import DelegationInput, SourceRef
from retinue_proto.file_values import File
from retinue_proto.lines import WhenBusy

Context = Annotated[str | None, Option(metavar="JSON", help="An object for its tools, which no model sees.")]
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
    input: Annotated[str | None, Option(metavar="JSON", help="The brief's `data`. - reads standard input.")] = None,
    file: Annotated[list[Path] | None, Option(metavar="PATH", help="A file to give it. Repeatable.")] = None,
    thread: Annotated[str | None, Option(metavar="T", help="Make it a turn of this conversation.")] = None,
    when_busy: Annotated[
        WhenBusy | None,
        Option(metavar="HOW", help="If the thread has a live turn: queue (the default), steer, interrupt or reject."),
    ] = None,
    context: Context = None,
    label: Labels = None,
    priority: Priority = None,
    session: NewSession = None,
    detach: Detach = False,
    project: Project = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Give an agent a task, and follow it."""
    from retinue_cli.follow.submission import submit
    from retinue_core.catalog.briefs import read_brief

    cited = [_citation(text) for text in evidence or ()]
    if when_busy and thread is None:
        raise typer.BadParameter("Only a thread can be busy. Add --thread.", param_hint="--when-busy")
    if task == input == STDIN:
        raise typer.BadParameter("Standard input holds the task already.", param_hint="--input")
    text, given = text_or_stdin(task, limits.BRIEF_BYTES), json_option(input, "--input")
    brief = DelegationInput(text, constraint or [], cited, deliverable, stop_condition or [], given)
    if task == STDIN and text.lstrip().startswith("{"):
        if brief != DelegationInput(text):
            raise RetinueError("invalid", "Standard input holds a whole brief. Put the options' values in it.")
        brief = read_brief(text.encode()).input
    if file:
        brief = replace(brief, files=[*brief.files, *map(File, file)])
    attached = _attached(context, label, priority)
    submit(
        lambda client, id: client.delegate(agent, brief, session=id, thread=thread, when_busy=when_busy, **attached),
        session,
        detach,
        project,
        data,
        json,
        steered=thread if when_busy == "steer" else None,
    )


def chat(
    agent: Annotated[str, Argument(metavar="AGENT", help="Its name.")],
    thread: Annotated[str | None, Option(metavar="T", help="The conversation. Default: a new one.")] = None,
    context: Context = None,
    label: Labels = None,
    priority: Priority = None,
    project: Project = None,
    data: Data = None,
) -> None:
    """Talk with an agent, one message a line."""
    from retinue_cli.follow.chat import Chat
    from retinue_cli.follow.submission import destination, on_any_system

    if context == STDIN:
        raise typer.BadParameter("Standard input holds the messages. Give the JSON itself.", param_hint="--context")
    attached, system = _attached(context, label, priority), destination(data, project)
    if thread is None:
        thread = f"chat-{secrets.token_hex(4)}"
        given = [("--context", context), *(("--label", each) for each in label or ())]
        given += [("--priority", priority), ("--project", str(project or ""))]
        again = [word for option, value in given if value for word in (option, value)]
        say(f"To come back to this chat: {system.command_line('chat', agent, '--thread', thread, *again)}")
    on_any_system(system, Chat(agent, thread, attached, system.command_line).hold)


def run(
    mission: Annotated[str, Argument(metavar="MISSION", help="Its file's name, without the suffix.")],
    input: Annotated[str, Option(metavar="JSON", help="The mission's input. - reads standard input.")] = "{}",
    file: Annotated[
        list[str] | None, Option(metavar="KEY=PATH", help="A file, as that field of the input. Repeatable.")
    ] = None,
    context: Context = None,
    label: Labels = None,
    priority: Priority = None,
    session: NewSession = None,
    detach: Detach = False,
    project: Project = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Start a mission, and follow it."""
    from retinue_cli.follow.submission import submit

    value, attached = json_option(input, "--input"), _attached(context, label, priority)
    for key, equals, path in (text.partition("=") for text in file or ()):
        if not (key and equals and isinstance(value, dict)) or key in value:
            advice = "Write KEY=PATH, as in scan=invoice.pdf, with a key that the input's object does not have yet."
            raise typer.BadParameter(advice, param_hint="--file")
        value[key] = File(path)
    submit(
        lambda client, id: client.start_mission(mission, value, session=id, **attached),
        session,
        detach,
        project,
        data,
        json,
    )


def put(
    source_id: Annotated[str, Argument(metavar="ID", help="The name that a brief cites it by.")],
    revision: Annotated[str, Argument(metavar="REVISION", help="As in r3.")],
    file: Annotated[str, Argument(metavar="FILE", help="A text file. - reads standard input.")],
    allow: Annotated[list[str] | None, Option(metavar="AGENT", help="Only these may see it. Repeatable.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Store one revision of a source. A stored revision never changes."""
    text, allowed = file_or_stdin(file, limits.SOURCE_BYTES), allow or None
    digest = target(data).call(lambda client: client.put_source(source_id, revision, text, allowed_agents=allowed))
    report_either(json, {"digest": digest}, f"Stored revision {revision} of {source_id} as {digest[:12]}.")


def _attached(context: str | None, labels: list[str] | None, priority: Priority) -> dict[str, Any]:
    read = json_option(context, "--context", dict[str, Any])
    return {"context": read, "labels": labels_option(labels), "priority": priority}


def _citation(text: str) -> SourceRef:
    source_id, _, revision = text.rpartition("@")
    if not source_id or not revision:
        raise typer.BadParameter(f"Write SOURCE@REVISION, as in policy@r3; got {text!r}.", param_hint="--evidence")
    return SourceRef(source_id, revision)
