"""Find a nats-server, or fetch one into the user's cache."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from retinue_cli.broker import apt
from retinue_cli.broker.binary import (
    FIRST_WITH_FSYNC,
    OLDEST,
    UPGRADE,
    Binary,
    FetchFailed,
    Version,
    probe,
    server_name,
)
from retinue_cli.output import say
from retinue_core.config.local import write_atomically
from retinue_proto import limits
from retinue_proto.base import RetinueError

SYSTEM_FOLDER = Path("/usr/sbin")  # Debian installs it here, off an ordinary user's PATH.
REFETCH_PERIOD = 24 * limits.HOUR

_INSTALL_COMMANDS = {
    "brew": "brew install nats-server",
    "apt-get": "sudo apt-get install nats-server",
    "apk": "apk add nats-server",
    "pacman": "sudo pacman -S nats-server",
}


def cache_folder() -> Path:
    return user_cache_path("retinue") / "nats-server"


def find_broker(*, fetch: bool = True, at_least: Version = OLDEST) -> Binary:
    """The first nats-server that the user installed, if it can fsync every write. Otherwise the newest to be had."""
    failures: list[str] = []
    found = next((each for each in _installed() if each.can_fsync and each.version >= at_least), None)
    if found is None:
        fetched = _fetch_once(at_least, failures) if fetch and _is_worth_fetching(at_least) else []
        found = _newest([*fetched, *_installed(), *_cached()], at_least)
    if found is None:
        reasons = failures if fetch else ["RETINUE_FETCH_BROKER turns fetching off."]
        raise RetinueError("no_broker", _advice(at_least, reasons))
    for failure in failures:
        say(failure)
    say(f"Using {found}")
    if not found.can_fsync:
        say(
            f"Warning: {found.name} cannot fsync every write, so a power cut can lose the last two minutes "
            f"of acknowledged work. {UPGRADE}"
        )
    elif not found.is_supported:
        say(f"Warning: {found.name} is out of support, and gets no security fixes. {UPGRADE}")
    return found


def _installed() -> Iterator[Binary]:
    places = {Path(folder) / "nats-server": "on PATH" for folder in os.get_exec_path() if folder}
    places.setdefault(SYSTEM_FOLDER / "nats-server", "installed")
    return _probed(places)


def _cached() -> Iterator[Binary]:
    return _probed(dict.fromkeys(cache_folder().glob("nats-server-*"), "fetched earlier"))


def _probed(places: dict[Path, str]) -> Iterator[Binary]:
    return filter(None, (probe(path, origin) for path, origin in places.items() if os.access(path, os.X_OK)))


def _newest(binaries: Iterable[Binary], at_least: Version) -> Binary | None:
    return max((each for each in binaries if each.version >= at_least), key=lambda each: each.version, default=None)


def _is_worth_fetching(at_least: Version) -> bool:
    """A machine that can get only a server that is out of support does not wait for a better one at every start."""
    cached = _newest(_cached(), max(at_least, FIRST_WITH_FSYNC))
    return cached is None or not (cached.is_supported or time.time() - cached.path.stat().st_mtime < REFETCH_PERIOD)


def _fetch_once(at_least: Version, failures: list[str]) -> list[Binary]:
    """Of several processes that come here together, one fetches and the rest use what it got."""
    from filelock import FileLock

    fetched: list[Binary] = []
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with FileLock(cache_folder() / "lock"):
            if not _is_worth_fetching(at_least):
                return []
            for binary in _fetched(failures):
                if binary.is_supported and binary.version >= at_least:
                    return [binary]
                fetched.append(binary)
            for cached in _cached():
                cached.path.touch()  # Its time is that of the last search.
    except OSError as error:
        failures.append(f"Could not fetch nats-server into {cache_folder()}: {error}")
    return fetched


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
            for suite, sources in apt.newer_suites().items():
                yield f"the suite {suite} on this machine's apt mirror", partial(apt.fetch, sources)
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
    return replace(binary, path=draft.replace(draft.with_name(binary.name.replace(" ", "-"))))


def _advice(at_least: Version, reasons: list[str]) -> str:
    command = next(
        (command for tool, command in _INSTALL_COMMANDS.items() if shutil.which(tool)),
        "go install github.com/nats-io/nats-server/v2@latest",
    )
    fix = f"Install one with `{command}`, or set RETINUE_NATS_URL to a running server."
    if at_least > OLDEST:  # A distribution's package is likely to be older.
        fix = "That version last wrote this data directory's store, and an older one could damage it. Put one on PATH."
    return "\n".join(
        [
            f"Found no {server_name(at_least)} or later on PATH or in {SYSTEM_FOLDER}.",
            *reasons,
            fix,
        ]
    )
