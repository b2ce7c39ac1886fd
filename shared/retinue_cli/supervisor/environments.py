"""The environment variables that a supervised service gets."""

import os
from collections.abc import Mapping

from msgspec.structs import replace

from retinue_cli.output import say
from retinue_core.bus.credentials import without_credentials
from retinue_core.config.settings import BROKER_FIELDS, Settings, variable
from retinue_core.service.system_health import Address, service_of, write_targets

CONSOLE = "console"
_CONSOLE_VARIABLES = {field: variable(f"console_{field}") for field in BROKER_FIELDS}


def environment(
    name: str, settings: Settings, console: Address | None, targets: Mapping[str, Address]
) -> dict[str, str]:
    if name != service_of(name):
        # Workers that shared a name would each take the other's start for their own death.
        settings = replace(settings, instance=f"{settings.instance}-{name}")
    chosen = (*BROKER_FIELDS, "namespace", "data", "project", "metrics_port", "instance")
    given = {variable(field): str(getattr(settings, field) or "") for field in chosen}
    if console:
        given[variable("console_url")] = settings.console_url or f"http://{console}"
    if console and name == CONSOLE:
        given[variable("console_port")] = str(console.port)
        given[variable("console_targets")] = f"{write_targets(targets)},{settings.console_targets}"
    inherited = {key: value for key, value in os.environ.items() if key not in _CONSOLE_VARIABLES.values()}
    return {**inherited, **given, "PYTHONUNBUFFERED": "1"}


def console_settings(services: Settings, has_own_broker: bool) -> Settings:
    """The console is only a client, and it faces the network, so it goes without the services' credentials."""
    plain = replace(
        services.without_broker(), nats_url=without_credentials(str(services.nats_url)), nats_ca=services.nats_ca
    )
    if has_own_broker:
        return plain
    own = {field: value for field, name in _CONSOLE_VARIABLES.items() if (value := os.environ.get(name))}
    if own or plain == services:
        return replace(plain, **own)
    say(
        "The console has the services' credentials. To give it a client's, set RETINUE_CONSOLE_NATS_USER "
        "and RETINUE_CONSOLE_NATS_PASSWORD, or for none, RETINUE_CONSOLE_NATS_URL."
    )
    return services
