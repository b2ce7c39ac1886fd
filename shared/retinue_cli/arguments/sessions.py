"""The arguments of the commands that look at sessions or act on them."""

from typing import Annotated

from typer import Argument, Option

from retinue_cli.arguments.common import Data, Json, NewSession, target
from retinue_proto.limits import PAGE_ITEMS

Session = Annotated[str, Argument(metavar="SESSION", help="Its id, as `retinue ls` lists it.")]


def ls(
    status: Annotated[
        str | None, Option(metavar="S", help="Only those with this status, such as live or failed.")
    ] = None,
    limit: Annotated[int, Option(min=1, max=PAGE_ITEMS, metavar="N", help="How many.")] = 20,
    before: Annotated[str | None, Option(metavar="CURSOR", help="Go on from an earlier page.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List sessions, newest first."""
    from retinue_cli.commands import reports

    reports.ls(target(data), status, limit, before, json)


def graph(
    session: Session,
    watch: Annotated[bool, Option("--watch", help="Follow it until the session closes.")] = False,
    data: Data = None,
    json: Json = False,
) -> None:
    """Show a session's tasks."""
    from retinue_cli.commands import sessions

    sessions.graph(target(data), session, watch, json)


def why(session: Session, data: Data = None, json: Json = False) -> None:
    """Say what each of a session's live tasks is waiting for."""
    from retinue_cli.commands import reports

    reports.why(target(data), session, json)


def history(session: Session, data: Data = None, json: Json = False) -> None:
    """Show all that has happened in a session."""
    from retinue_cli.commands import reports

    reports.history(target(data), session, json)


def receipt(session: Session, data: Data = None, json: Json = False) -> None:
    """Show the brief, evidence, decisions and spend behind a result."""
    from retinue_cli.commands import reports

    reports.receipt(target(data), session, json)


def abort(session: Session, data: Data = None, json: Json = False) -> None:
    """Abort a session, with its background work."""
    from retinue_cli.commands import sessions

    sessions.abort(target(data), session, json)


def pause(session: Session, data: Data = None, json: Json = False) -> None:
    """Let a session's running steps finish, and start no more."""
    from retinue_cli.commands import sessions

    sessions.pause(target(data), session, True, json)


def resume(session: Session, data: Data = None, json: Json = False) -> None:
    """Let a paused session go on."""
    from retinue_cli.commands import sessions

    sessions.pause(target(data), session, False, json)


def retry(failed: Session, session: NewSession = None, data: Data = None, json: Json = False) -> None:
    """Start a new session that keeps a failed one's finished work."""
    from retinue_cli.commands import sessions

    sessions.retry(target(data), failed, session, json)
