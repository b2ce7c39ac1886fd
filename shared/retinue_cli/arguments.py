"""Every command's arguments and help. Each imports its code only when it runs, which keeps `--help` quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from retinue_core.settings import Settings

cli = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)

Json = Annotated[bool, Option("--json", help="Print only JSON on stdout.")]
Data = Annotated[Path | None, Option(metavar="D", help="The data directory. Default: RETINUE_DATA, or .retinue")]
Directory = Annotated[Path | None, Argument(metavar="DIR", help="The project. Default: RETINUE_PROJECT, or here.")]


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


@cli.command()
def up(
    directory: Directory = None,
    data: Data = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="The broker's port; 0 picks one. Default: 4222")
    ] = None,
    http_port: Annotated[int, Option(min=0, max=65535, metavar="N", help="The health port; 0 picks one.")] = 8422,
    json: Json = False,
) -> None:
    """Run a broker, the services and a worker until stopped."""
    from retinue_cli.commands import up

    up.up(Settings.load(project=directory, data=data), port, http_port, json)


@cli.command()
def serve(
    service: Annotated[str, Argument(metavar="SERVICE", help="compiler, scheduler, approvals, projection or worker")],
    directory: Directory = None,
    data: Data = None,
) -> None:
    """Run one service, as in a container."""
    from retinue_cli.commands import serve

    serve.serve(service, Settings.load(project=directory, data=data))
