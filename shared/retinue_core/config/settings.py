"""Settings of a process. Each field is read from the environment as `RETINUE_<FIELD>`."""

import os
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, inspect

from retinue_core.formats.durations import parse_duration
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.subjects import DEFAULT_NAMESPACE, NAMESPACE_PATTERN


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    nats_url: str | None = None  # One URL, or several with commas between.
    nats_user: str | None = None
    nats_password: str | None = None
    # The next six name files.
    nats_password_file: str | None = None
    nats_creds: str | None = None
    nats_nkey: str | None = None
    nats_ca: str | None = None
    nats_cert: str | None = None
    nats_key: str | None = None
    namespace: Annotated[str, Meta(pattern=NAMESPACE_PATTERN)] = DEFAULT_NAMESPACE
    partitions: Annotated[int, Meta(ge=1, le=256)] = limits.DEFAULT_PARTITIONS
    # Copies of each stream, when it is created. None: three on a cluster, and otherwise one.
    replicas: Annotated[int, Meta(ge=1, le=5)] | None = None
    retention: str | None = None  # A duration. None: sessions are kept until `retinue prune`.
    data: str = ".retinue"
    project: str = "."
    token: str | None = None
    fetch_broker: bool = True
    # A replica that restarts under the same name takes its leases back without waiting for them to lapse.
    instance: str | None = None
    metrics_host: str = "127.0.0.1"
    metrics_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    console_url: str | None = None  # Where people reach the console.
    console_host: str = "127.0.0.1"
    console_port: Annotated[int, Meta(ge=0, le=65535)] = 8422
    console_allowed_hosts: str = ""  # With commas between, like `console_targets`.
    console_targets: str = ""  # The services that the console's /readyz and /targets cover, as name=host:port.
    worker_slots: Annotated[int, Meta(ge=1, le=10_000)] = 1024
    max_backlog: Annotated[int, Meta(ge=1)] = limits.COMMAND_BACKLOG
    store_dir: str | None = None  # Any directory on the disk that holds the broker's store.
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    def __post_init__(self) -> None:
        if self.retention is not None:
            try:
                parse_duration(self.retention)
            except ValueError as error:
                raise RetinueError("invalid", f"{variable('retention')}: {error}") from None

    def __repr__(self) -> str:
        return f"Settings(namespace={self.namespace!r}, data={self.data!r})"  # The rest may hold secrets.

    @property
    def data_dir(self) -> Path:
        return Path(self.data)

    @property
    def broker_disk(self) -> Path | None:
        if self.store_dir:
            return Path(self.store_dir)
        return local if (local := self.data_dir / "broker").is_dir() else None

    def without_broker(self) -> "Settings":
        """Credentials go with the address, so that they are never shown to another broker."""
        return msgspec.structs.replace(self, **dict.fromkeys(BROKER_FIELDS))

    @classmethod
    def load(cls, **overrides: object) -> "Settings":
        """Read the environment. An override wins over it, unless the override is None."""
        values: dict[str, object] = {
            field: text for field in cls.__struct_fields__ if (text := os.environ.get(variable(field)))
        }
        values |= {k: os.fspath(v) if isinstance(v, Path) else v for k, v in overrides.items() if v is not None}
        try:
            return msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            field = str(error).rpartition("$.")[2].rstrip("`")
            raise RetinueError("invalid", f"{variable(field)} must be {_expected(field)}.") from None


BROKER_FIELDS = tuple(field for field in Settings.__struct_fields__ if field.startswith("nats_"))


def variable(field: str) -> str:
    return f"RETINUE_{field.upper()}"


def _expected(field: str) -> str:
    kind = inspect.type_info(Settings.__annotations__[field])
    match kind.types[0] if isinstance(kind, inspect.UnionType) else kind:
        case inspect.IntType(ge=least, le=most):
            return f"a whole number from {least} {f'to {most}' if most else 'up'}"
        case inspect.BoolType():
            return "true or false"
        case inspect.LiteralType(values=values):
            return f"one of: {', '.join(map(str, values))}"
        case inspect.StrType(pattern=str()):
            return "up to 64 ASCII letters, digits, _ and -, starting with a letter or digit"
        case _:
            return "text"
