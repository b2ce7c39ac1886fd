"""The commands that start work and follow it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

import typer

from retinue import Client, DelegationInput, Result
from retinue_cli.commands.inputs import STDIN, json_option, text_or_stdin
from retinue_cli.commands.projects import load
from retinue_cli.connect import Destination
from retinue_cli.failures import EXIT_REFUSED
from retinue_cli.follow.follower import Decider, Follower
from retinue_cli.follow.requests import CommandLine, can_prompt, prompt
from retinue_cli.output import as_json, report, report_json, say
from retinue_cli.signals import run_until_signalled
from retinue_cli.supervisor.system import prepare_system
from retinue_core.catalog.briefs import read_brief
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_core.formats.fields import random_session
from retinue_core.project.loader import Project
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.briefs import SourceRef

Start = Callable[[Client, str], Awaitable[object]]


@dataclass(frozen=True)
class Options:
    session: str | None
    detach: bool
    data: Path | None
    project: Path | None
    json: bool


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

    def follow_on_own_system(self, settings: Settings, project: Project) -> Result:
        async def run() -> Result:
            async with system.running(), Client(data=settings.data, token=locate(settings).token) as client:
                return await self.follow(client)

        with prepare_system(settings, project) as system:
            return run_until_signalled(run())


def delegate(
    agent: str,
    task: str,
    constraints: list[str],
    evidence: list[str],
    deliverable: str | None,
    stop_conditions: list[str],
    options: Options,
) -> None:
    cited = [_citation(text) for text in evidence]
    text = text_or_stdin(task, limits.BRIEF_BYTES)
    brief = DelegationInput(text, constraints, cited, deliverable, stop_conditions)
    if task == STDIN and text.lstrip().startswith("{"):
        if brief != DelegationInput(text):
            raise RetinueError("invalid", "Standard input holds a whole brief. Put the options' values in it.")
        brief = read_brief(text.encode()).input
    _start(lambda client, session: client.delegate(agent, brief, session=session), options)


def run(mission: str, input: str | None, options: Options) -> None:
    value = json_option(input, "--input")
    _start(lambda client, session: client.start_mission(mission, value, session=session), options)


def end_with(result: Result) -> None:
    """Exit unless the request completed."""
    if result.status != "completed":
        reason = f" ({result.error.code}): {result.error.message}" if result.error else "."
        say(f"Session {result.session} ended as {result.status}{reason}")
        raise typer.Exit(EXIT_REFUSED)


def _citation(text: str) -> SourceRef:
    source_id, _, revision = text.rpartition("@")
    if not source_id or not revision:
        raise typer.BadParameter(f"Write SOURCE@REVISION, as in policy@r3; got {text!r}.", param_hint="--evidence")
    return SourceRef(source_id, revision)


def _start(start: Start, options: Options) -> None:
    target = Destination(options.data, options.project)
    session = random_session() if options.session is None else options.session
    if target.is_running and options.project:
        say("A system is running, so its definitions apply and --project is not read. See `retinue deploy`.")
    if options.detach:
        target.call(lambda client: start(client, session))
        return report_json({"session": session}) if options.json else report(session)

    result = _follow(target, session, start)
    if options.json:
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
