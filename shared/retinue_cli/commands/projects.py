"""The commands that check and publish a project, and the demo."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from retinue_cli.commands.options import Data, Directory, Json, target
from retinue_cli.mission_views import as_mermaid, as_tree
from retinue_cli.output import counted, one_line, report, report_either, report_json, say
from retinue_core.config.settings import Settings

if TYPE_CHECKING:
    from retinue_core.project.loader import Project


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


def lint(directory: Directory = None, json: Json = False) -> None:
    """Check a project, offline."""
    project = load(Settings.load(project=directory))
    catalog = project.catalog
    names = {"agents": list(catalog.agents), "tools": list(catalog.tools), "missions": list(catalog.missions)}
    report_either(json, {**names, "mistakes": [], "warnings": project.warnings}, f"No mistakes in {contents(project)}.")


def compile(
    file: Annotated[Path, Argument(metavar="FILE", help="As in missions/welcome.yaml")],
    json: Json = False,
    mermaid: Annotated[bool, Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
) -> None:
    """Show the graph that a mission's file compiles to, offline."""
    from retinue_core.missions.describe import describe_mission
    from retinue_core.project.mission_file import load_mission_file

    if json and mermaid:
        raise typer.BadParameter("Choose either --json or --mermaid.")
    graph = describe_mission(load_mission_file(file))
    if json:
        return report_json(graph)
    for warning in graph["warnings"]:
        say(f"Warning: {one_line(warning)}")
    return report(as_mermaid(graph) if mermaid else as_tree(graph))


def deploy(
    directory: Directory = None,
    add: Annotated[bool, Option("--add", help="Keep what is deployed, and add this project's definitions.")] = False,
    check: Annotated[bool, Option("--check", help="Deploy nothing. Say which live sessions would block.")] = False,
    data: Data = None,
    json: Json = False,
) -> None:
    """Publish a project's definitions to a running system."""
    from retinue_cli.commands import deploy

    (deploy.check if check else deploy.deploy)(target(data, directory), add, json)


def load(settings: Settings, **options: Any) -> "Project":
    from retinue_core.project.loader import load_project

    project = load_project(Path(settings.project), **options)
    for warning in project.warnings:
        say(f"Warning: {warning}")
    return project


def contents(project: "Project") -> str:
    catalog = project.catalog
    return (
        f"{counted(len(catalog.agents), 'agent')}, {counted(len(catalog.tools), 'tool')}, "
        f"{counted(len(catalog.missions), 'mission')} and {counted(len(project.sources), 'source')}"
    )
