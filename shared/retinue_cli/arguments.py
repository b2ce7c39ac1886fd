"""The command line: every command, under its heading in `--help`."""

from collections.abc import Callable
from typing import Annotated

import typer
from typer import Option

from retinue_cli.commands import (
    files,
    finding,
    init,
    logs,
    people,
    projects,
    reports,
    schedules,
    sessions,
    systems,
    threads,
    work,
)
from retinue_cli.parser import Command, Group

_SECTIONS: dict[str, tuple[Callable[..., None], ...]] = {
    "Projects": (projects.demo, init.init, projects.lint, projects.compile, init.schema, projects.deploy),
    "Systems": (systems.up, systems.console, systems.serve, systems.doctor, systems.prune),
    "Start work": (work.chat, work.delegate, work.run),
    "Look at sessions": (reports.ls, sessions.graph, reports.why, logs.logs, reports.history, reports.receipt),
    "Take stock": (finding.agents, finding.spend),
    "Act on a session": (sessions.send, sessions.abort, sessions.pause, sessions.resume),
    "Run a session again": (sessions.retry, sessions.fork),
    "People": (people.inbox, people.approve, people.reject, people.answer, people.decide, people.token, people.audit),
}

cli = typer.Typer(
    cls=Group,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _heading, _commands in _SECTIONS.items():
    for _command in _commands:
        cli.command(cls=Command, rich_help_panel=_heading)(_command)

_source = typer.Typer(cls=Group, help="Store texts that a brief can cite as evidence.")
_source.command(cls=Command, rich_help_panel="Commands")(work.put)
cli.add_typer(_source, name="source", rich_help_panel="Start work")

_file = typer.Typer(cls=Group, help="Store and fetch the files of briefs and results.")
for _command in (files.put, files.get):
    _file.command(cls=Command, rich_help_panel="Commands")(_command)
cli.add_typer(_file, name="file", rich_help_panel="Start work")

for _listing, _commands in (
    (threads.threads, (threads.show, threads.delete)),
    (schedules.schedules, (schedules.pause, schedules.resume, schedules.trigger)),
):
    _group = typer.Typer(cls=Group, subcommand_metavar="[COMMAND]")
    _group.callback(invoke_without_command=True)(_listing)
    for _command in _commands:
        _group.command(cls=Command, rich_help_panel="Commands")(_command)
    cli.add_typer(_group, name=_listing.__name__, rich_help_panel="Threads and schedules")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"retinue {version('retinue')}")
        raise typer.Exit


@cli.callback()
def _retinue(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """Run teams of LLM agents durably on NATS. Start with `retinue demo`."""
