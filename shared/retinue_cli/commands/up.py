"""`retinue up`."""

import asyncio
import shlex
import sys
from contextlib import suppress

import typer
from msgspec.structs import replace

from retinue_cli.commands.projects import load
from retinue_cli.failures import Signalled
from retinue_cli.output import report_json, say
from retinue_cli.sign_in import sign_in_link
from retinue_cli.signals import run_until_signalled
from retinue_cli.supervisor.system import Supervisor, prepare_system
from retinue_core.config.local import DataDirectory, Runtime, read_secret
from retinue_core.config.settings import Settings
from retinue_proto import limits
from retinue_proto.base import RetinueError

DEFAULT_PORT = 4222


def up(settings: Settings, port: int | None, console: bool, workers: int, json: bool) -> None:
    if settings.nats_url and port:
        raise typer.BadParameter("RETINUE_NATS_URL names the broker, so none is started.", param_hint="--port")
    port = DEFAULT_PORT if port is None else port
    if port and port == settings.console_port and not settings.nats_url:
        raise typer.BadParameter(f"The broker has port {port}. Choose another.", param_hint="--http-port")
    project = load(settings)
    with (
        prepare_system(
            settings, project, port=port, http_port=settings.console_port, console=console, workers=workers
        ) as system,
        suppress(Signalled),
    ):
        run_until_signalled(_supervise(system, settings, console, json))
    say("Stopped.")


async def _supervise(system: Supervisor, settings: Settings, console: bool, json: bool) -> None:
    async with system.running() as runtime:
        link = await console_banner(settings, runtime) if console else ""
        say(
            f"Retinue is ready. Ctrl-C stops it.\n{link}"
            f"  NATS     {runtime.nats_url}\n"
            f"  Health   {runtime.http_url}/readyz\n"
            f"  Logs     {system.log_folder}"
        )
        if json:
            report_json(runtime)
        await asyncio.Event().wait()


async def console_banner(settings: Settings, runtime: Runtime) -> str:
    """A link signs its reader in as the owner, so it is shown only on a terminal, and never kept in a log."""
    elsewhere = [] if settings.data == Settings().data else ["--data", settings.data]
    command = shlex.join(["retinue", "console", *elsewhere])
    address, remark = settings.console_url or runtime.http_url, f"`{command}` prints a link that signs you in."
    if sys.stderr.isatty():
        owner = replace(settings, token=read_secret(DataDirectory(settings.data_dir).owner_token_file))
        with suppress(RetinueError):
            address = await sign_in_link(owner, is_local=True)
            remark = f"It signs you in once, within {limits.SIGN_IN_PERIOD / 60:g} minutes. `{command}` prints another."
    return f"  Console  {address}\n           {remark}\n"
