"""The files by which commands and clients find the system that `retinue up` runs."""

import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from retinue_core.config.settings import Settings
from retinue_proto.base import RetinueError
from retinue_proto.subjects import DEFAULT_NAMESPACE

SERVICE_USER = "service"


class Runtime(msgspec.Struct, frozen=True):
    nats_url: str  # The plain client's, with no credentials.
    http_url: str
    pids: dict[str, int]
    metrics: dict[str, str]
    namespace: str = DEFAULT_NAMESPACE


@dataclass(frozen=True)
class DataDirectory:
    path: Path

    @property
    def runtime_file(self) -> Path:
        return self.path / "runtime.json"

    @property
    def owner_token_file(self) -> Path:
        return self.path / "owner.token"

    @property
    def service_password_file(self) -> Path:
        return self.path / "service.password"

    def runtime(self) -> Runtime | None:
        try:
            return msgspec.json.decode(self.runtime_file.read_bytes(), type=Runtime)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, msgspec.DecodeError) as error:
            raise RetinueError("unavailable", f"Cannot read {self.runtime_file}: {error}.") from None


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """A reader sees the old content or the new, and the file is never open to more than `mode`."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def read_secret(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def no_system(settings: Settings, up: str = "retinue up") -> RetinueError:
    return RetinueError(
        "unavailable",
        f"No system is running in {settings.data}. Start one with `{up}`, "
        "or name one with --data, RETINUE_DATA or RETINUE_NATS_URL.",
    )


def locate(settings: Settings, *, as_service: bool = False) -> Settings:
    """Fill in the address and secrets of the local system, unless the settings name a broker."""
    if settings.nats_url:
        return settings
    data = DataDirectory(settings.data_dir)
    runtime = data.runtime()
    if runtime is None:
        raise no_system(settings)
    found = msgspec.structs.replace(
        settings,
        nats_url=runtime.nats_url,
        namespace=runtime.namespace,
        token=settings.token or read_secret(data.owner_token_file),
    )
    if as_service and not settings.nats_user and (password := read_secret(data.service_password_file)):
        return msgspec.structs.replace(found, nats_user=SERVICE_USER, nats_password=password)
    return found
