"""The commands that read a project's definitions."""

from pathlib import Path

from retinue_cli.connect import Destination
from retinue_cli.mission_views import as_mermaid, as_tree
from retinue_cli.output import counted, one_line, report, report_json, say
from retinue_core.catalog import catalogs
from retinue_core.config.settings import Settings
from retinue_core.missions.describe import describe_mission
from retinue_core.project.loader import Project, load_project
from retinue_core.project.mission_file import load_mission_file


def load(settings: Settings) -> Project:
    project = load_project(Path(settings.project))
    for warning in project.warnings:
        say(f"Warning: {warning}")
    return project


def lint(settings: Settings, json: bool) -> None:
    project = load(settings)
    if json:
        catalog = project.catalog
        names = {"agents": list(catalog.agents), "tools": list(catalog.tools), "missions": list(catalog.missions)}
        report_json({**names, "mistakes": [], "warnings": project.warnings})
    else:
        report(f"No mistakes in {_contents(project)}.")


def deploy(target: Destination, json: bool) -> None:
    project = load(target.settings)
    digest = target.call_as_service(lambda stores: catalogs.deploy(stores, project.catalog, project.sources))
    if json:
        report_json({"digest": digest, "warnings": project.warnings})
    else:
        report(f"Deployed {_contents(project)} as {digest[:12]}. A worker reads a changed app.py when it restarts.")


def compile_mission(file: Path, json: bool, mermaid: bool) -> None:
    graph = describe_mission(load_mission_file(file))
    if json:
        return report_json(graph)
    for warning in graph["warnings"]:
        say(f"Warning: {one_line(warning)}")
    return report(as_mermaid(graph) if mermaid else as_tree(graph))


def _contents(project: Project) -> str:
    catalog = project.catalog
    return (
        f"{counted(len(catalog.agents), 'agent')}, {counted(len(catalog.tools), 'tool')}, "
        f"{counted(len(catalog.missions), 'mission')} and {counted(len(project.sources), 'source')}"
    )
