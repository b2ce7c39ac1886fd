"""Find a nats-server, or fetch one into the user's cache."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from retinue_cli.broker import apt
from retinue_cli.broker.binary import OLDEST, Binary, FetchFailed, probe
from retinue_cli.output import say
from retinue_core.config.local import write_atomically
from retinue_proto.base import RetinueError

SYSTEM_FOLDER = Path("/usr/sbin")  # Debian installs it here, off an ordinary user's PATH.

_INSTALL_COMMANDS = {
    "brew": "brew install nats-server",
    "apt-get": "sudo apt-get install nats-server",
    "apk": "apk add nats-server",
    "pacman": "sudo pacman -S nats-server",
}


def cache_folder() -> Path:
    return user_cache_path("retinue") / "nats-server"


def find_broker(*, fetch: bool = True) -> Binary:
    """The first nats-server that can fsync every write; failing that, an older one that works."""
    failures: list[str] = []
    found = _first_with_fsync(_at_hand())
    if found is None and fetch:
        found = _fetch_once(failures)
    if found is None:
        usable = [binary for binary in _at_hand() if binary.version >= OLDEST]
        found = max(usable, key=lambda binary: binary.version, default=None)
    if found is None:
        raise RetinueError("no_broker", _advice(failures if fetch else ["RETINUE_FETCH_BROKER turns fetching off."]))
    for failure in failures:
        say(failure)
    say(f"Using {found}")
    if not found.can_fsync:
        say(
            f"Warning: {found.name} cannot fsync every write, so a power cut can lose the last two minutes "
            "of acknowledged work. Install 2.10 or later."
        )
    return found


def _at_hand() -> Iterator[Binary]:
    places = {Path(folder) / "nats-server": "on PATH" for folder in os.get_exec_path() if folder}
    places.setdefault(SYSTEM_FOLDER / "nats-server", "installed")
    places |= dict.fromkeys(sorted(cache_folder().glob("nats-server-*"), reverse=True), "fetched earlier")
    return filter(None, (probe(path, origin) for path, origin in places.items() if os.access(path, os.X_OK)))


def _first_with_fsync(binaries: Iterable[Binary]) -> Binary | None:
    return next((binary for binary in binaries if binary.can_fsync), None)


def _fetch_once(failures: list[str]) -> Binary | None:
    """Of several processes that come here together, one fetches and the rest use what it got."""
    from filelock import FileLock

    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with FileLock(cache_folder() / "lock"):
            return _first_with_fsync(_at_hand()) or _first_with_fsync(_fetched(failures))
    except OSError as error:
        failures.append(f"Could not fetch nats-server into {cache_folder()}: {error}")
        return None


def _fetched(failures: list[str]) -> Iterator[Binary]:
    for source, download in _sources():
        say(f"Fetching nats-server from {source}. Set RETINUE_FETCH_BROKER=false to prevent this.")
        try:
            yield _keep(download(), f"from {source}")
        except FetchFailed as error:
            failures.append(f"Could not fetch nats-server from {source}: {error}")


def _sources() -> Iterator[tuple[str, Callable[[], bytes]]]:
    if shutil.which("apt-get"):
        with suppress(FetchFailed):  # The machine's own sources then fail in the same way, and that is reported.
            if newer := apt.newer_suite_sources():
                yield "the next suite on this machine's apt mirror", partial(apt.fetch, newer)
        yield "this machine's apt sources", apt.fetch
    from retinue_cli.broker import release

    yield "the NATS project's release", release.fetch


def _keep(executable: bytes, origin: str) -> Binary:
    """A file gets its name in the cache only once it is whole and has run."""
    draft = cache_folder() / "draft"
    write_atomically(draft, executable, mode=0o755)
    if (binary := probe(draft, origin)) is None:
        draft.unlink()
        raise FetchFailed("it does not run on this machine")
    return Binary(draft.replace(draft.with_name(binary.name.replace(" ", "-"))), binary.version, origin)


def _advice(reasons: list[str]) -> str:
    command = next(
        (command for tool, command in _INSTALL_COMMANDS.items() if shutil.which(tool)),
        "go install github.com/nats-io/nats-server/v2@latest",
    )
    return "\n".join(
        [
            f"Found no nats-server {'.'.join(map(str, OLDEST))} or later on PATH or in {SYSTEM_FOLDER}.",
            *reasons,
            f"Install one with `{command}`, or set RETINUE_NATS_URL to a running server.",
        ]
    )
