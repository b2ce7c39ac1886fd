"""Starts work and follows it, on the system that is running or on one of its own."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from retinue import Client, Result
from retinue_cli.commands.projects import load
from retinue_cli.connect import Destination
from retinue_cli.failures import EXIT_REFUSED
from retinue_cli.follow.follower import Decider, Follower
from retinue_cli.follow.requests import CommandLine, can_prompt, prompt
from retinue_cli.output import as_json, report, report_either, report_json, say
from retinue_cli.signals import run_until_signalled
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_core.formats.fields import random_session

if TYPE_CHECKING:
    from retinue_core.project.loader import Project

Start = Callable[[Client, str], Awaitable[object]]


@dataclass(frozen=True)
class Submission:
    """A request, and how it is followed."""

    session: str
    start: Start
    command_line: CommandLine
    decider: Decider | None
    if_left: str  # What becomes of work that the command leaves behind.

    async def follow(self, client: Client) -> Result:
        # The watch comes first, so that even the shortest session is seen whole.
        async with client.watch(self.session) as watch:
            await self.start(client, self.session)
            say(f"Session {self.session}")
            follower = Follower(client, self.session, watch, self.command_line, self.decider)
            try:
                result = await follower.until(client.result(self.session))
            except asyncio.CancelledError:
                say(f"Stopped following. The session {self.if_left}")
                raise
            if any(node["background"] for node in watch.value["tasks"].values()):
                say(f"Its background work {self.if_left}")
            return result

    def follow_on_own_system(self, settings: Settings, project: "Project") -> Result:
        from retinue_cli.supervisor.system import prepare_system  # Slow, and not needed beside a running system.

        async def run() -> Result:
            async with system.running(), Client(data=settings.data, token=locate(settings).token) as client:
                return await self.follow(client)

        with prepare_system(settings, project) as system:
            return run_until_signalled(run())


def end_with(result: Result) -> None:
    """Exit unless the request completed."""
    if result.status != "completed":
        reason = f" ({result.error.code}): {result.error.message}" if result.error else "."
        say(f"Session {result.session} ended as {result.status}{reason}")
        raise typer.Exit(EXIT_REFUSED)


def submit(
    start: Start, session: str | None, detach: bool, project: Path | None, data: Path | None, json: bool
) -> None:
    target = Destination(data, project)
    session = random_session() if session is None else session
    if target.is_running and project:
        say("A system is running, so its definitions apply and --project is not read. See `retinue deploy`.")
    if detach:
        target.call(lambda client: start(client, session))
        return report_either(json, {"session": session}, session)

    result = _follow(target, session, start)
    if json:
        report_json(result)
    elif result.status == "completed":
        report(result.result if isinstance(result.result, str) else as_json(result.result, indent=2))
    return end_with(result)


def _follow(target: Destination, session: str, start: Start) -> Result:
    line, decider = target.command_line, prompt if can_prompt() else None
    abort = line("abort", session)
    if target.is_running:
        if_left = f"goes on. Follow it with `{line('graph', session, '--watch')}`, or end it with `{abort}`."
        return target.call(Submission(session, start, line, decider, if_left).follow)

    settings = target.settings
    say(f"No system is running in {settings.data}, so one runs for the length of this command.")
    if_left = (
        f"is kept in {settings.data}, and goes on when a system next runs there, as with "
        f"`{line('up', settings.project)}`. Then `{abort}` ends it."
    )
    return Submission(session, start, line, decider, if_left).follow_on_own_system(settings, load(settings))
