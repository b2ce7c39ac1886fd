"""`retinue demo`: the licence audit under examples/, on a system of its own."""

import dataclasses
import secrets
import shlex
import tempfile
from pathlib import Path
from typing import Any

import pydantic
import typer
from msgspec.structs import replace
from rich.table import Table

import retinue_cli
from retinue import Client
from retinue_cli.commands.projects import load
from retinue_cli.follow.displays import plain_console
from retinue_cli.follow.requests import can_prompt, prompt
from retinue_cli.follow.submission import Submission, end_with, on_own_system
from retinue_cli.output import one_line, report, report_json, say
from retinue_core.config.settings import Settings
from retinue_core.errors.mistakes import Findings
from retinue_core.project.mission_file import read_mission
from retinue_core.project.models import ModelFields
from retinue_proto.api import OpenRequest
from retinue_proto.catalog import Model
from retinue_proto.missions import DEFAULT_MODEL

_COLOURS = {"denied": "red", "review": "yellow"}
_OVERVIEW_STEP = {
    "id": "overview",
    "action": "reasoning",
    "phase": "process",
    "tools": [],
    "description": "Sum up {{steps.review}} for a manager, in one paragraph of plain text. Name each distribution "
    "that is denied or left for review, with its licence, and say what to do next.",
}
_HOW_TO_NAME_A_MODEL = (
    "Write --model openai:NAME or anthropic:NAME, or --model openai-compatible:NAME with --model-url "
    "and an address such as http://127.0.0.1:11434/v1."
)


def demo(
    path: Path | None, report_file: Path | None, model: str | None, model_url: str | None, yes: bool, json: bool
) -> None:
    writer = _chosen_model(model, model_url)

    async def approve(client: Client, request: OpenRequest) -> bool:
        if request.kind == "approval":
            say(f"Approving automatically, as {'--yes was given' if yes else 'there is no terminal to ask on'}.")
            await client.approve(request.id, note="Approved automatically by the demo.")
        return request.kind == "approval"

    # A new folder for each run, so that the report replaces no file of the user's.
    report_file = report_file or Path(tempfile.gettempdir(), f"retinue-demo-{secrets.token_hex(4)}", "licences.md")
    input = {"path": str(path.absolute()) if path else "", "report": str(report_file.absolute())}
    with tempfile.TemporaryDirectory(prefix="retinue-data-") as data:
        # Whatever system the environment names, the demo must not deploy to it.
        settings = Settings.load(data=data, project=_project_folder())
        settings = replace(settings.without_broker(), token=None)
        say(f"Auditing the licences of {path or 'this Python environment'}. The project is in {settings.project}")
        project = load(settings)
        if writer:
            project = dataclasses.replace(project, catalog=replace(project.catalog, models={DEFAULT_MODEL: writer}))
        mission = _audit_with_overview() if writer else "audit"
        job = Submission(
            session="demo",
            start=lambda client, session: client.start_mission(mission, input, session=session),
            command_line=lambda *words: shlex.join(["retinue", *words, "--data", data]),
            decider=_insist if can_prompt() and not yes else approve,
            if_left="is discarded, with the demo's temporary data.",
        )
        result = on_own_system(settings, project, job.follow)
    if json:
        report_json(result)
    elif result.status == "completed":
        _show_findings(result.result)
    end_with(result)


def _chosen_model(model: str | None, url: str | None) -> Model | None:
    if model is None and url is None:
        return None
    provider, _, name = (model or "").partition(":")
    try:
        return ModelFields.model_validate({"provider": provider, "model": name, "base_url": url}).definition("default")
    except pydantic.ValidationError:
        raise typer.BadParameter(_HOW_TO_NAME_A_MODEL, param_hint="--model") from None


def _audit_with_overview() -> dict[str, Any]:
    """The project has no model, so its own mission cannot have this step."""
    document = read_mission(_project_folder() / "missions" / "audit.yaml", Findings())
    assert document
    config: dict[str, Any] = document[0]
    steps = config["plannerConfig"]["plan"]["steps"]
    steps[-1]["args"]["overview"] = "{{steps.overview}}"
    steps.append(_OVERVIEW_STEP)
    config["plannerConfig"]["maxSteps"] = len(steps)
    return config


async def _insist(client: Client, request: OpenRequest) -> bool:
    """Nobody else knows of the demo's system, so a request left open would wait out its deadline."""
    while not await prompt(client, request):
        say("The demo waits for your decision. Ctrl-C ends it.")
    return True


def _project_folder() -> Path:
    source_root = Path(retinue_cli.__file__).parents[1]
    in_wheel = source_root / "retinue_examples" / "licence_audit"
    return in_wheel if in_wheel.is_dir() else source_root.parent / "examples" / "licence_audit"


def _show_findings(audit: dict[str, Any]) -> None:
    report(f"\n{audit['summary']}")
    if audit["overview"]:
        report(f"\n{one_line(audit['overview'])}")
    if flagged := [finding for finding in audit["findings"] if finding["verdict"] != "allowed"]:
        table = Table(box=None, pad_edge=False)
        for heading in ("Verdict", "Distribution", "Licence"):
            table.add_column(heading, overflow="fold")
        for finding in flagged:
            cells = finding["verdict"], f"{finding['name']} {finding['version']}", finding["licence"] or "none found"
            table.add_row(*map(one_line, cells), style=_COLOURS[finding["verdict"]])
        plain_console().print("", table, "")
    report(f"The report is in {audit['report']}")
