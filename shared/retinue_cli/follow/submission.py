"""Starts work and follows it, on the system that is running or on one of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import typer

from retinue import Client, Result
from retinue_cli.commands.projects import load
from retinue_cli.connect import Destination
from retinue_cli.failures import EXIT_REFUSED
from retinue_cli.follow.follower import Decider, Follower
from retinue_cli.follow.requests import CommandLine, can_prompt, prompt
from retinue_cli.output import as_text, report, report_either, report_json, say
from retinue_cli.signals import run_until_signalled
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_core.formats.fields import random_session
from retinue_proto.base import RetinueError

if TYPE_CHECKING:
    from retinue_core.project.loader import Project

T = TypeVar("T")
Start = Callable[[Client, str], Awaitable[object]]


@dataclass(frozen=True)
class Submission:
    """A request, and how it is followed."""

    session: str
    start: Start
    command_line: CommandLine
    decider: Decider | None
    if_left: str  # What becomes of work that the command leaves behind.
    steered: str | None = None  # The thread whose live turn it may join.

    async def follow(self, client: Client) -> Result:
        # The watch comes first, so that even the shortest session is seen whole.
        async with client.watch(self.session) as watch:
            await self.start(client, self.session)
            say(f"Session {self.session}")
            follower = Follower(client, self.session, watch, self.command_line, self.decider)
            try:
                speakers = [*await self._turn_ahead(client), self.session]
                result = await follower.until(follower.quoting(speakers, client.result(self.session)))
            except asyncio.CancelledError:
                say(f"Stopped following. The session {self.if_left}")
                raise
            if any(node["background"] for node in watch.value["tasks"].values()):
                say(f"Its background work {self.if_left}")
            return result

    async def _turn_ahead(self, client: Client) -> list[str]:
        """The reply to a message that joins a turn is written in that turn's session."""
        with suppress(RetinueError):
            if self.steered and (thread := await client.describe_thread(self.steered)).is_live:
                return [thread.latest] if thread.latest != self.session else []
        return []


def on_own_system(settings: Settings, project: "Project", action: Callable[[Client], Awaitable[T]]) -> T:
    from retinue_cli.supervisor.system import prepare_system  # Slow, and not needed beside a running system.

    async def run() -> T:
        async with system.running(), Client(data=settings.data, token=locate(settings).token) as client:
            return await action(client)

    with prepare_system(settings, project) as system:
        return run_until_signalled(run())


def on_any_system(target: Destination, action: Callable[[Client], Awaitable[T]]) -> T:
    if target.is_running:
        return target.call(action)
    say(f"No system is running in {target.settings.data}, so one runs for the length of this command.")
    return on_own_system(target.settings, load(target.settings), action)


def destination(data: Path | None, project: Path | None) -> Destination:
    target = Destination(data, project)
    if target.is_running and project:
        say("A system is running, so its definitions apply and --project is not read. See `retinue deploy`.")
    return target


def how_it_ended(result: Result) -> str:
    reason = f" ({result.error.code}): {result.error.message}" if result.error else "."
    return f"Session {result.session} ended as {result.status}{reason}"


def end_with(result: Result) -> None:
    """Exit unless the request completed."""
    if result.status != "completed":
        say(how_it_ended(result))
        raise typer.Exit(EXIT_REFUSED)


def submit(
    start: Start,
    session: str | None,
    detach: bool,
    project: Path | None,
    data: Path | None,
    json: bool,
    steered: str | None = None,
) -> None:
    target = destination(data, project)
    session = random_session() if session is None else session
    if detach:
        target.call(lambda client: start(client, session))
        return report_either(json, {"session": session}, session)

    result = _follow(target, session, start, steered)
    if json:
        report_json(result)
    elif result.status == "completed":
        report(as_text(result.result))
    return end_with(result)


def _follow(target: Destination, session: str, start: Start, steered: str | None) -> Result:
    line, decider, settings = target.command_line, prompt if can_prompt() else None, target.settings
    abort = line("abort", session)
    if target.is_running:
        if_left = f"goes on. Follow it with `{line('graph', session, '--watch')}`, or end it with `{abort}`."
    else:
        if_left = (
            f"is kept in {settings.data}, and goes on when a system next runs there, as with "
            f"`{line('up', settings.project)}`. Then `{abort}` ends it."
        )
    return on_any_system(target, Submission(session, start, line, decider, if_left, steered).follow)
