"""`retinue up`."""

import asyncio
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import typer
from msgspec.structs import replace

from retinue_cli.commands.projects import load
from retinue_cli.failures import Signalled
from retinue_cli.output import report_json, say
from retinue_cli.sign_in import sign_in_link
from retinue_cli.signals import run_until_signalled
from retinue_cli.supervisor.changes import ProjectFiles
from retinue_cli.supervisor.reload import Reloader
from retinue_cli.supervisor.system import Supervisor, data_option, prepare_system
from retinue_core.config.local import DataDirectory, Runtime, read_secret
from retinue_core.config.settings import Settings
from retinue_proto import limits
from retinue_proto.base import RetinueError

DEFAULT_PORT = 4222


def up(settings: Settings, port: int | None, console: bool, workers: int, reload: bool, json: bool) -> None:
    if settings.nats_url and port:
        raise typer.BadParameter("RETINUE_NATS_URL names the broker, so none is started.", param_hint="--port")
    port = DEFAULT_PORT if port is None else port
    if port and port == settings.console_port and not settings.nats_url:
        raise typer.BadParameter(f"The broker has port {port}. Choose another.", param_hint="--http-port")
    files = ProjectFiles(Path(settings.project)) if reload else None
    project = load(settings)
    with (
        prepare_system(
            settings, project, port=port, http_port=settings.console_port, console=console, workers=workers, files=files
        ) as system,
        suppress(Signalled),
    ):
        reloader = Reloader(system, files) if files else None
        run_until_signalled(_supervise(system, settings, console, json, reloader))
    say("Stopped.")


async def _supervise(
    system: Supervisor, settings: Settings, console: bool, json: bool, reloader: Reloader | None
) -> None:
    async with system.running() as runtime:
        link = await console_banner(settings, runtime) if console else ""
        worker = shlex.join(["retinue", "serve", "worker", settings.project, *data_option(settings)])
        say(
            f"Retinue is ready. Ctrl-C stops it.\n{link}"
            f"  NATS     {runtime.nats_url}\n"
            f"  Health   {runtime.http_url}/readyz\n"
            f"  Logs     {system.log_folder}"
            + ("\n  Reload   when the project's files change" if reloader else "")
            + ("" if system.workers else f"\n  Workers  none. Tasks wait until you run `{worker}`.")
        )
        if json:
            report_json(runtime)
        await (reloader.run() if reloader else asyncio.Event().wait())


async def console_banner(settings: Settings, runtime: Runtime) -> str:
    """A link signs its reader in as the owner, so it is shown only on a terminal, and never kept in a log."""
    command = shlex.join(["retinue", "console", *data_option(settings)])
    address, remark = settings.console_url or runtime.http_url, f"`{command}` prints a link that signs you in."
    if sys.stderr.isatty():
        owner = replace(settings, token=read_secret(DataDirectory(settings.data_dir).owner_token_file))
        with suppress(RetinueError):
            address = await sign_in_link(owner, is_local=True)
            remark = f"It signs you in once, within {limits.SIGN_IN_PERIOD / 60:g} minutes. `{command}` prints another."
    return f"  Console  {address}\n           {remark}\n"
