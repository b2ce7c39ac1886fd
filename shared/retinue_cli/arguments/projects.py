"""The arguments of the commands that create, check and publish a project."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from retinue_cli.arguments.common import Data, Directory, Json, target
from retinue_core.config.settings import Settings


def demo(
    yes: Annotated[bool, Option("--yes", "-y", help="Approve the report without asking.")] = False,
    path: Annotated[
        Path | None,
        Option(exists=True, file_okay=False, metavar="P", help="A venv or site-packages folder. Default: Retinue's."),
    ] = None,
    report: Annotated[
        Path | None, Option(dir_okay=False, metavar="FILE", help="Where to write. Default: a temporary folder.")
    ] = None,
    model: Annotated[str | None, Option(metavar="PROVIDER:NAME", help="Have this model add a written summary.")] = None,
    model_url: Annotated[str | None, Option(metavar="URL", help="The address of that model's server.")] = None,
    json: Json = False,
) -> None:
    """Run an example: a licence audit that needs no model key."""
    from retinue_cli.commands import demo

    demo.demo(path, report, model, model_url, yes, json)


def init(
    directory: Annotated[Path, Argument(metavar="DIR", help="It is created if need be. No file in it is overwritten.")],
    json: Json = False,
) -> None:
    """Start a project from a template."""
    from retinue_cli.commands import init

    init.init(directory, json)


def lint(directory: Directory = None, json: Json = False) -> None:
    """Check a project, offline."""
    from retinue_cli.commands import projects

    projects.lint(Settings.load(project=directory), json)


def compile(
    file: Annotated[Path, Argument(metavar="FILE", help="As in missions/welcome.yaml")],
    json: Json = False,
    mermaid: Annotated[bool, Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
) -> None:
    """Show the graph that a mission's file compiles to, offline."""
    from retinue_cli.commands import projects

    if json and mermaid:
        raise typer.BadParameter("Choose either --json or --mermaid.")
    projects.compile_mission(file, json, mermaid)


def schema(
    name: Annotated[
        Literal["agent", "mission", "project", "brief"],
        Argument(metavar="NAME", help="agent, mission, project or brief"),
    ],
    json: Annotated[bool, Option("--json", help="Print it on one line.")] = False,
) -> None:
    """Print the JSON Schema of a kind of file, for editors."""
    from retinue_cli.commands import schemas

    schemas.show(name, json)


def deploy(directory: Directory = None, data: Data = None, json: Json = False) -> None:
    """Publish a project's definitions to a running system."""
    from retinue_cli.commands import projects

    projects.deploy(target(data, directory), json)
