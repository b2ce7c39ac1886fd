"""`retinue up`."""

import asyncio
from contextlib import suppress

import typer

from retinue_cli.commands.projects import load
from retinue_cli.failures import Interrupted
from retinue_cli.output import report_json, say
from retinue_cli.signals import run_until_signalled
from retinue_cli.supervisor.system import System, prepare_system
from retinue_core.settings import Settings

DEFAULT_PORT = 4222


def up(settings: Settings, port: int | None, http_port: int, json: bool) -> None:
    if settings.nats_url and port:
        raise typer.BadParameter("RETINUE_NATS_URL names the broker, so none is started.", param_hint="--port")
    project = load(settings)
    with (
        prepare_system(settings, project, port=DEFAULT_PORT if port is None else port, http_port=http_port) as system,
        suppress(Interrupted),
    ):
        run_until_signalled(_supervise(system, json))
    say("Stopped.")


async def _supervise(system: System, json: bool) -> None:
    async with system.running() as runtime:
        say(
            "Retinue is ready. Ctrl-C stops it.\n"
            f"  NATS    {runtime.nats_url}\n"
            f"  Health  {runtime.http_url}/readyz\n"
            f"  Logs    {system.log_folder}"
        )
        if json:
            report_json(runtime)
        await asyncio.Event().wait()
