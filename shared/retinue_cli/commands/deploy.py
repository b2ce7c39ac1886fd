"""`retinue deploy`, and its `--check`."""

import contextlib
import sys
from pathlib import Path

import typer

from retinue_cli.commands.projects import contents, load
from retinue_cli.connect import Destination
from retinue_cli.failures import EXIT_REFUSED
from retinue_cli.output import counted, listed, one_line, report, report_json
from retinue_core.catalog import deploys
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.project.app_module import load_registry
from retinue_proto.catalog import Catalog

SHOWN_TASKS = 50
_KEEP_THEM = "To keep them, deploy their project again, and this one with `retinue deploy --add`."


def deploy(system: Destination, add: bool, json: bool) -> None:
    project = load(system.settings, beside=_deployed(system) if add else deploys.NOTHING)
    digest, changes = system.call_as_service(
        lambda stores: deploys.deploy(stores, project.catalog, project.sources, None, deploys.NOTHING if add else None)
    )
    if json:
        return report_json({"digest": digest, "warnings": project.warnings, **changes._asdict()})
    done = "Added" if add else "Deployed"
    report(f"{done} {contents(project)} as {digest[:12]}. A worker reads a changed app.py when it restarts.")
    if changes.removed:
        report(one_line(f"Removed: {listed(changes.removed)}. {_KEEP_THEM}"))
    if add and changes.replaced:
        report(one_line(f"Replaced: {listed(changes.replaced)}."))
    return None


def check(system: Destination, add: bool, json: bool) -> None:
    from retinue_embedded.deploy_check import check_live_sessions

    deployed, registry = _deployed(system), load_registry(Path(system.settings.project))
    project = load(system.settings, app=registry, beside=deployed if add else deploys.NOTHING)
    after = deploys.merged(deployed, project.catalog) if add else project.catalog
    changes = deploys.Changes.between(deployed, after)
    with contextlib.redirect_stdout(sys.stderr):  # An agent may print as it is replayed.
        found = system.call_as_service(
            lambda stores: check_live_sessions(stores, Path(system.settings.project), registry, project.catalog, after)
        )
    if json:
        outcome = {"ok": not found.blocked, "sessions": found.sessions, "blocked": found.blocked}
        report_json({**outcome, "missing": found.missing, "warnings": project.warnings, **changes._asdict()})
    else:
        for task in found.blocked[:SHOWN_TASKS]:
            report(one_line(f"{task.session} #{task.task} {task.name}: {task.reason}"))
        if rest := found.blocked[SHOWN_TASKS:]:
            report(f"And {counted(len(rest), 'more task')}. --json lists all.")
        for code, count in found.missing.items():
            pinned = counted(count, "live session")
            report(one_line(f"Warning: this code lacks {code}, pinned by {pinned}. Those that call it will block."))
        if changes.removed:
            report(one_line(f"Would be removed: {listed(changes.removed)}. `--add` keeps them."))
        if add and changes.replaced:
            report(one_line(f"Would be replaced: {listed(changes.replaced)}."))
        blocked = len({task.session for task in found.blocked})
        report(f"Of {counted(found.sessions, 'live session')}, {f'{blocked:,}' if blocked else 'none'} would block.")
    if found.blocked:
        raise typer.Exit(EXIT_REFUSED)


def _deployed(system: Destination) -> Catalog:
    return system.call_as_service(lambda stores: Catalogs(stores).deployed())
