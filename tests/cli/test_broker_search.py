import hashlib
import io
import os
import shutil
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from retinue_cli.broker import apt, release, search
from retinue_cli.broker.search import find_broker
from retinue_cli.supervisor.system import prepare_system
from retinue_core.config.settings import Settings
from retinue_proto.base import RetinueError

needs_apt = pytest.mark.skipif(not shutil.which("apt-get"), reason="This machine has no apt.")


def reporting(version):
    return f"#!/bin/sh\necho 'nats-server: v{version}'\n"


def install(folder, version, name="nats-server"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(reporting(version))
    (folder / name).chmod(0o755)
    return folder / name


class Releases(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        self.server.asked.append(name)
        self.send_response(200 if name in self.server.files else 404)
        self.end_headers()
        self.wfile.write(self.server.files.get(name, b""))

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def releases(tmp_path, monkeypatch):
    """A machine with no nats-server and no apt, whose only source of releases is on loopback."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Releases)
    server.files, server.asked = {}, []
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(release, "RELEASES", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(search, "SYSTEM_FOLDER", tmp_path / "sbin")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield server
    server.shutdown()
    server.server_close()


def publish(releases, content, checksum=None):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as files:
        member = tarfile.TarInfo(f"{release.build_name()}/nats-server")
        member.size = len(content)
        files.addfile(member, io.BytesIO(content.encode()))
    name = f"{release.build_name()}.tar.gz"
    checksum = checksum or hashlib.sha256(archive.getvalue()).hexdigest()
    releases.files = {name: archive.getvalue(), "SHA256SUMS": f"{'0' * 64}  other.zip\n{checksum}  {name}\n".encode()}


def test_the_order_is_path_then_sbin_then_the_cache(tmp_path, releases, capsys):
    places = {
        "on PATH": install(tmp_path / "bin", "2.10.1"),
        "installed": install(tmp_path / "sbin", "2.11.0"),
        "fetched earlier": install(search.cache_folder(), "2.14.0", "nats-server-2.14.0"),
    }
    for origin, path in places.items():
        assert find_broker().path == path
        assert f"{origin}: {path}" in capsys.readouterr().err
        path.unlink()
    assert releases.asked == []


def test_a_release_beats_an_old_server_and_is_fetched_once(tmp_path, releases):
    install(tmp_path / "bin", "2.9.10")
    publish(releases, reporting("2.10.27"))
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: find_broker(), range(4)))
    assert {binary.path for binary in found} == {search.cache_folder() / "nats-server-2.10.27"}
    assert releases.asked.count("SHA256SUMS") == 1


@pytest.mark.parametrize(
    ("content", "checksum", "reason"),
    [(reporting("2.10.27"), "f" * 64, "does not match its published SHA-256"), ("junk", None, "does not run")],
)
def test_a_bad_release_is_not_kept(releases, content, checksum, reason):
    publish(releases, content, checksum)
    with pytest.raises(RetinueError, match=reason):
        find_broker()
    assert [path.name for path in search.cache_folder().iterdir()] == ["lock"]


def test_an_old_server_is_the_last_resort_and_comes_with_a_warning(tmp_path, capsys):
    old = install(tmp_path / "bin", "2.9.10")
    assert find_broker().path == old
    said = capsys.readouterr().err
    assert "404" in said
    assert "cannot fsync every write" in said


def test_with_fetching_off_and_nothing_usable_it_gives_the_install_command(tmp_path, releases):
    install(tmp_path / "bin", "2.9.9")
    install(tmp_path / "bin", "0", name="brew")
    publish(releases, reporting("2.10.27"))
    with pytest.raises(RetinueError, match="brew install nats-server"):
        find_broker(fetch=False)
    assert releases.asked == []


def test_a_fetched_server_that_is_out_of_support_is_replaced_but_looked_for_only_once_a_day(releases, capsys):
    old = install(search.cache_folder(), "2.10.27", "nats-server-2.10.27")
    os.utime(old, (0, 0))
    assert [find_broker().path for _ in range(2)] == [old, old]
    assert "2.10.27 is out of support" in capsys.readouterr().err
    assert releases.asked == ["SHA256SUMS"]
    os.utime(old, (0, 0))
    publish(releases, reporting("2.15.1"))
    assert find_broker().version == (2, 15, 1)


def test_a_server_older_than_the_stores_last_writer_is_passed_over(tmp_path):
    install(tmp_path / "bin", "2.10.27")
    newer = install(search.cache_folder(), "2.15.1", "nats-server-2.15.1")
    assert find_broker(at_least=(2, 15, 1)).path == newer


@pytest.mark.parametrize(
    ("file", "text"),
    [("broker/written-by", "nats-server 2.15.1\n"), ("logs/nats.log.1", "[7] 2026/01/01 [INF]   Version:  2.15.1\n")],
)
def test_up_refuses_a_store_that_only_an_older_server_could_open(tmp_path, file, text):
    install(tmp_path / "bin", "2.15.0")
    for folder in ("data/broker/jetstream", "data/logs"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "data" / file).write_text(text)
    settings = Settings(data=str(tmp_path / "data"), fetch_broker=False)
    with (
        pytest.raises(RetinueError, match=r"(?s)no nats-server 2\.15\.1 or later.*last wrote"),
        prepare_system(settings, None),
    ):
        pass
    install(tmp_path / "bin", "2.16.0")
    with prepare_system(settings, None):
        assert (tmp_path / "data/broker/written-by").read_text() == "nats-server 2.16.0\n"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Makes apt's only source a folder that holds one nats-server package, in the given suite."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "bin").mkdir()
    for tool in ("apt-get", "dpkg", "dpkg-deb", "tar", "rm"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool, path="/usr/bin:/bin"))

    def create(suite, version):
        root, tree = tmp_path / "mirror", tmp_path / "package"
        install(tree / "usr/sbin", version)
        control = f"Package: nats-server\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: test\n"
        (tree / "DEBIAN").mkdir(mode=0o755)
        (tree / "DEBIAN/control").write_text(control)
        index = root / "dists" / suite / "main/binary-amd64"
        index.mkdir(parents=True)
        subprocess.run(["dpkg-deb", "--build", tree, root / "n.deb"], check=True, capture_output=True)
        package = (root / "n.deb").read_bytes()
        digest = hashlib.sha256(package).hexdigest()
        (index / "Packages").write_text(f"{control}Filename: n.deb\nSize: {len(package)}\nSHA256: {digest}\n")
        (tmp_path / "sources.list").write_text(f"deb [trusted=yes arch=amd64] file:{root} {suite} main\n")
        (tmp_path / "empty").mkdir()
        (tmp_path / "apt.conf").write_text(
            f'Dir::Etc::SourceList "{tmp_path}/sources.list"; Dir::Etc::SourceParts "{tmp_path}/empty";\n'
            f'Dir::Etc::Parts "{tmp_path}/empty"; Dir::Cache "{tmp_path}/empty"; APT::Architecture "amd64";\n'
        )
        monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
        return root

    return create


@needs_apt
def test_the_distributions_package_is_unpacked_into_the_cache(mirror, releases):
    mirror("noble", "2.14.7")
    assert find_broker().path == search.cache_folder() / "nats-server-2.14.7"
    assert releases.asked == []


@needs_apt
def test_debian_12_tries_the_later_suites_of_its_own_mirror_before_its_old_package(mirror, capsys):
    root = mirror("bookworm", "2.9.10")
    assert [line.partition("] ")[2] for line in apt.newer_suites().values()] == [
        f"file:{root}/ forky main\n",
        f"file:{root}/ trixie main\n",
    ]
    assert find_broker().version == (2, 9, 10)
    said = capsys.readouterr().err
    assert "Could not fetch nats-server from the suite forky" in said
    assert "cannot fsync every write" in said


@needs_apt
@pytest.mark.parametrize("has_package", [False, True])
def test_a_mirror_with_no_supported_package_leads_on_to_the_release(mirror, releases, has_package):
    index = mirror("jammy", "2.10.7") / "dists/jammy/main/binary-amd64/Packages"
    if not has_package:
        index.write_text("")
    publish(releases, reporting("2.15.1"))
    assert find_broker().version == (2, 15, 1)
