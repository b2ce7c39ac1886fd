"""Take nats-server out of the NATS project's own release."""

import hashlib
import io
import platform
import tarfile

import httpx2

from retinue_cli.broker.binary import FetchFailed
from retinue_proto import limits

RELEASES = "https://github.com/nats-io/nats-server/releases/download"
TAG = "v2.15.1"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm7", "armv6l": "arm6", "i686": "386"}


def build_name() -> str:
    machine = platform.machine().lower()
    return f"nats-server-{TAG}-{platform.system().lower()}-{_ARCHITECTURES.get(machine, machine)}"


def fetch() -> bytes:
    """The executable for this platform, from an archive that matches its published SHA-256."""
    build = build_name()
    name = f"{build}.tar.gz"
    published = _download("SHA256SUMS").decode(errors="replace")
    expected = next((line.split()[0] for line in published.splitlines() if line.split()[1:] == [name]), None)
    if expected is None:
        raise FetchFailed(f"it has no {name}")
    archive = _download(name)
    if hashlib.sha256(archive).hexdigest() != expected:
        raise FetchFailed(f"{name} does not match its published SHA-256")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        member = f"{build}/nats-server"
        if member not in files.getnames() or (executable := files.extractfile(member)) is None:
            raise FetchFailed(f"{name} holds no nats-server")
        return executable.read()


def _download(name: str) -> bytes:
    url, content = f"{RELEASES}/{TAG}/{name}", bytearray()
    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=limits.FETCH_SILENCE) as response:
            if not response.is_success:
                raise FetchFailed(f"cannot download {url}: HTTP {response.status_code}")
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > limits.DOWNLOAD_BYTES:
                    break  # It then fails its checksum.
    except httpx2.HTTPError as error:
        raise FetchFailed(f"cannot download {url}: {error}") from None
    return bytes(content)
