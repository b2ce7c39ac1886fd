"""The commands that run a system and look after it."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from retinue_cli.commands.options import Data, Directory, Json, target
from retinue_cli.output import counted, report_either
from retinue_core.config.settings import Settings
from retinue_core.formats.durations import parse_duration
from retinue_proto.limits import DEFAULT_RETENTION, SIGN_IN_PERIOD

MOST_WORKERS = 64


def up(
    directory: Directory = None,
    data: Data = None,
    port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="The broker's port; 0 picks one. Default: 4222")
    ] = None,
    http_port: Annotated[
        int | None, Option(min=0, max=65535, metavar="N", help="The console's port; 0 picks one. Default: 8422")
    ] = None,
    no_console: Annotated[bool, Option("--no-console", help="Serve only health checks on that port.")] = False,
    workers: Annotated[int, Option(min=0, max=MOST_WORKERS, metavar="N", help="How many workers to run.")] = 1,
    reload: Annotated[bool, Option("--reload", help="Deploy and restart the workers when files change.")] = False,
    json: Json = False,
) -> None:
    """Run a broker, the services, a worker and the console until Ctrl-C."""
    from retinue_cli.commands import up

    settings = Settings.load(project=directory, data=data, console_port=http_port)
    up.up(settings, port, not no_console, workers, reload, json)


def console(data: Data = None, json: Json = False) -> None:
    """Print a link that signs you in to the console, once."""
    from retinue_cli.sign_in import sign_in_link
    from retinue_cli.signals import run_until_signalled

    system = target(data)
    link = run_until_signalled(sign_in_link(system.located(as_service=False), system.is_local))
    report_either(json, {"url": link, "expires_in": SIGN_IN_PERIOD}, link)


def serve(
    service: Annotated[
        str, Argument(metavar="SERVICE", help="compiler, scheduler, approvals, projection, worker or console")
    ],
    directory: Annotated[
        Path | None, Argument(metavar="DIR", help="The project, for a worker. Default: RETINUE_PROJECT, or here.")
    ] = None,
    data: Data = None,
) -> None:
    """Run one service, as in a container."""
    from retinue_cli.commands import serve

    if service not in (names := serve.services().names):
        raise typer.BadParameter(f"{service!r} is not one of: {', '.join(sorted(names))}.", param_hint="SERVICE")
    serve.serve(service, Settings.load(project=directory, data=data))


def doctor(data: Data = None, json: Json = False) -> None:
    """Check a running system, and say how to fix what is wrong."""
    from retinue_cli.commands import doctor

    doctor.doctor(target(data), json)


def prune(
    older_than: Annotated[
        str, Option(metavar="DURATION", help="Only sessions that closed this long ago.")
    ] = DEFAULT_RETENTION,
    data: Data = None,
    json: Json = False,
) -> None:
    """Forget old sessions that have closed, and free their space."""
    from rich.filesize import decimal

    from retinue_core.retention import pruning

    try:
        seconds = parse_duration(older_than)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--older-than") from None
    done = target(data).call_as_service(lambda stores: pruning.prune(stores, seconds))
    forgotten = f"{counted(done.sessions, 'session')} and {counted(done.values, 'large value')}"
    report_either(json, done, f"Forgot {forgotten}. The broker holds {decimal(done.freed_bytes)} less.")
