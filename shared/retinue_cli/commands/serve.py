"""`retinue serve`. It imports little, as every service starts through it."""

from importlib.metadata import entry_points

import typer

from retinue_core.settings import Settings

ENTRY_POINTS = "retinue.services"


def serve(name: str, settings: Settings) -> None:
    services = entry_points(group=ENTRY_POINTS)
    if name not in services.names:
        raise typer.BadParameter(f"{name!r} is not one of: {', '.join(sorted(services.names))}.", param_hint="SERVICE")
    services[name].load()(settings)
