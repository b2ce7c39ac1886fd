"""Take nats-server out of the distribution's package, with no root and no change to the machine's apt state."""

import subprocess
import tempfile
from pathlib import Path

from retinue_cli.broker.binary import FetchFailed
from retinue_proto import limits

# Debian 12 packages 2.9.10, and Debian 13 packages 2.10.27. Later suites' packages are signed by a key that
# Debian 12 has, and run there.
SUITES = ("bookworm", "trixie", "forky")
DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"

# The machine's update hooks act on its own lists and caches.
_CONFIG = f"""
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Acquire::Languages "none";
Acquire::Retries "1";
Acquire::http::Timeout "{limits.FETCH_SILENCE:.0f}";
"""


def newer_suites() -> dict[str, str]:
    """Source lines for each later suite, newest first, on the mirrors that the machine takes its own suite from."""
    targets = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)")
    mirrors = {
        fields[0]: SUITES.index(fields[1])
        for fields in map(str.split, targets.splitlines())
        if fields[2:] == ["main"] and fields[1] in SUITES
    }
    return {
        suite: "".join(f"deb [signed-by={DEBIAN_KEYRING}] {mirror} {suite} main\n" for mirror in sorted(mirrors))
        for suite in reversed(SUITES[max(mirrors.values(), default=len(SUITES)) + 1 :])
    }


def fetch(sources: str | None = None) -> bytes:
    """The executable of the package in `sources`, or in the machine's own sources."""
    with tempfile.TemporaryDirectory(prefix="retinue-apt-") as name:
        work = Path(name)
        work.chmod(0o755)  # Run as root, apt downloads as a user of its own.
        for folder in ("lists/partial", "cache/archives/partial", "no-sources"):
            (work / folder).mkdir(parents=True)
        (work / "apt.conf").write_text(_CONFIG)
        private = {"Dir::State::Lists": "lists", "Dir::Cache": "cache"}
        if sources:
            (work / "sources.list").write_text(sources)
            private |= {"Dir::Etc::SourceList": "sources.list", "Dir::Etc::SourceParts": "no-sources"}
        options = ["-qq", f"-c={work / 'apt.conf'}", *(f"-o={key}={work / path}" for key, path in private.items())]

        try:
            _run("apt-get", "update", *options)
        except FetchFailed:
            # One broken source among several need not be the one that has the package.
            if not any((work / "lists").glob("*_Packages*")):
                raise
        _run("apt-get", "download", "nats-server", *options, cwd=work)
        for package in work.glob("*.deb"):
            _run("dpkg-deb", "-x", package, work / "root")
        for executable in work.glob("root/usr/*bin/nats-server"):
            return executable.read_bytes()
        raise FetchFailed("the package holds no nats-server")


def _run(*command: str | Path, cwd: Path | None = None) -> str:
    step = f"`{command[0]} {command[1]}`"
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=limits.FETCH_PERIOD,
        )
    except subprocess.TimeoutExpired:
        raise FetchFailed(f"{step} did not end within {limits.FETCH_PERIOD:.0f} s") from None
    if done.returncode:
        raise FetchFailed(f"{step} said: {done.stderr.strip().rpartition(chr(10))[2]}")
    return done.stdout
