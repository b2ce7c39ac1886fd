"""The commands that show a session's graph, or act on a session."""

from typing import Annotated

from typer import Argument, Option

from retinue_cli.commands.inputs import json_or_text
from retinue_cli.commands.options import Data, Json, NewSession, Priority, Session, target
from retinue_cli.output import report_either, report_started
from retinue_proto import limits
from retinue_proto.base import RetinueError


def graph(
    session: Session,
    watch: Annotated[bool, Option("--watch", help="Follow it until the session closes.")] = False,
    data: Data = None,
    json: Json = False,
) -> None:
    """Show a session's tasks."""
    from retinue_cli.follow.graphs import show_graph, watch_graph

    system = target(data)
    if watch:
        system.call(lambda client: watch_graph(client, session, json, system.command_line))
    else:
        system.call(lambda client: show_graph(client, session, json))


def send(
    session: Session,
    name: Annotated[str, Argument(metavar="NAME", help="The signal's name.")],
    value: Annotated[
        str | None, Argument(metavar="VALUE", help="JSON, or else text. - reads standard input. Default: null")
    ] = None,
    key: Annotated[str | None, Option(metavar="K", help="Signals with the same key count as one.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Send a signal to a session."""
    given = json_or_text(value, "VALUE", limits.MISSION_INPUT_BYTES)
    sent = target(data).call(lambda client: client.send(session, name, given, key=key))
    report_either(json, sent, f"Session {session} has the signal {name}.")


def abort(session: Session, data: Data = None, json: Json = False) -> None:
    """Abort a session, with its background work."""
    result = target(data).call(lambda client: client.abort(session))
    states = {"live": "is being aborted.", "aborted": "is aborted."}
    state = states.get(result.status, f"had already ended: {result.status}. Any background work is aborted.")
    report_either(json, result, f"Session {session} {state}")


def pause(session: Session, data: Data = None, json: Json = False) -> None:
    """Let a session's running steps finish, and start no more."""
    _set_paused(session, True, data, json)


def resume(session: Session, data: Data = None, json: Json = False) -> None:
    """Let a paused session go on."""
    _set_paused(session, False, data, json)


def _set_paused(session: str, paused: bool, data: Data, json: bool) -> None:
    summary = target(data).call(lambda client: client.pause(session) if paused else client.resume(session))
    if not summary.live_tasks:
        raise RetinueError("invalid", f"Session {session} has no live task. It ended: {summary.status}.")
    if summary.paused != paused:
        text = f"That is stored, and takes effect on session {session} when a scheduler is running."
    elif paused:
        text = f"Session {session} is paused. Running steps finish, and deadlines keep counting."
    else:
        text = f"Session {session} goes on."
    report_either(json, summary, text)


def retry(
    failed: Session, session: NewSession = None, priority: Priority = None, data: Data = None, json: Json = False
) -> None:
    """Start a new session that keeps a failed one's finished work."""
    system = target(data)
    started = system.call(lambda client: client.retry(failed, new_session=session, priority=priority))
    report_started(started, system.command_line, json)


def fork(
    closed: Session,
    at: Annotated[int | None, Option(min=1, metavar="TASK", help="Keep only the work before this task.")] = None,
    redo: Annotated[str | None, Option(metavar="NAME", help="Do this agent's, tool's or step's work again.")] = None,
    input: Annotated[
        str | None, Option(metavar="VALUE", help="Another brief or input: JSON, or else text. - reads standard input.")
    ] = None,
    session: NewSession = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Start a new session that keeps part of a closed one's work."""
    system, given = target(data), json_or_text(input, "--input", limits.MISSION_INPUT_BYTES)
    started = system.call(lambda client: client.fork(closed, at=at, redo=redo, input=given, new_session=session))
    report_started(started, system.command_line, json)
