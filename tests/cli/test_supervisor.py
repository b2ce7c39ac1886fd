import asyncio
import json
import os
import signal
import socket
import stat
import urllib.request
from pathlib import Path

import nats
import psutil
import pytest

from retinue import Client
from retinue_cli.supervisor.child import ChildProcess, backoff
from retinue_cli.supervisor.logs import ProcessLog
from retinue_core.config.local import DataDirectory
from retinue_proto import limits
from retinue_proto.base import RetinueError
from support.system import BreakableSystem
from support.waiting import until

SERVICES = {"compiler", "scheduler", "approvals", "projection", "worker"}
FREE_PORTS = ("--port", 0, "--http-port", 0)


def get(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10).read()


def survivors(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_alive(process)]


def test_runtime_json_leads_to_every_process_and_endpoint(system):
    runtime = system.runtime
    assert runtime.pids.keys() == SERVICES | {"nats"}
    assert json.loads(get(f"{runtime.http_url}/readyz")) == {"ready": True, "waiting_for": []}
    assert json.loads(get(f"{runtime.http_url}/healthz")) == {"healthy": True}
    targets = json.loads(get(f"{runtime.http_url}/targets"))
    assert {t["labels"]["service"]: f"http://{t['targets'][0]}/metrics" for t in targets} == runtime.metrics
    for service in SERVICES:
        assert b"# TYPE" in get(runtime.metrics[service])
        assert f'"service": "{service}"' in (system.data / "logs" / f"{service}.log").read_text()


@pytest.mark.parametrize("count", [2, pytest.param(0, marks=pytest.mark.slow)])
@pytest.mark.slow
async def test_each_worker_has_a_name_of_its_own_that_outlasts_a_restart(project, count):
    def instances():
        return {name: psutil.Process(system.runtime.pids[name]).environ()["RETINUE_INSTANCE"] for name in names}

    names = ["worker", "worker-2"][:count]
    with BreakableSystem(project, workers=count) as system:
        assert system.runtime.metrics.keys() == SERVICES - {"worker"} | set(names)
        targets = json.loads(get(f"{system.runtime.http_url}/targets"))
        assert [target["labels"]["service"] for target in targets].count("worker") == count
        before = instances()
        await system.kill(*names[1:])
        assert instances() == before and len(set(before.values())) == count
        processes = [psutil.Process(pid) for pid in system.runtime.pids.values()]
    assert not survivors(processes)


@pytest.mark.parametrize("count", ["-1", "65", "two"])
def test_a_number_of_workers_out_of_range_is_refused(run, project, count):
    refused = run("up", project, f"--workers={count}")
    assert refused.returncode == 2 and "--workers" in refused.stderr


def test_secrets_stay_in_private_files(system):
    secret_files = [system.data / "service.password", system.data / "owner.token"]
    public = [system.output, (system.data / "runtime.json").read_text()]
    public += [log.read_text() for log in (system.data / "logs").iterdir()]
    public += [" ".join(psutil.Process(pid).cmdline()) for pid in system.runtime.pids.values()]
    for file in secret_files:
        assert file.read_text() not in "\n".join(public)
    for file in [*secret_files, system.data / "broker" / "nats.conf"]:
        assert stat.S_IMODE(file.stat().st_mode) == 0o600


async def test_a_plain_client_gets_only_public_subjects(system):
    errors = []

    async def note(error):
        errors.append(str(error))

    plain = await nats.connect(system.runtime.nats_url, error_cb=note)
    await plain.subscribe("retinue.api.>")
    await plain.publish("$JS.API.INFO")
    await until(lambda: len(errors) == 2)
    assert all("permissions violation" in error for error in errors)
    assert plain.max_payload == limits.BROKER_PAYLOAD_BYTES
    await plain.close()


@pytest.mark.slow
async def test_every_process_comes_back_on_its_port_and_a_restart_keeps_the_token(project, tmp_path):
    data = tmp_path / """данные 'a' "b" $c\\"""
    with BreakableSystem(project, data=data, env={"RETINUE_NAMESPACE": "other"}) as system:
        before, token = system.runtime, (data / "owner.token").read_text()
        await system.kill(*before.pids)
        await system.ready()
        assert (system.runtime.nats_url, system.runtime.metrics) == (before.nats_url, before.metrics)
        async with system.client() as client:
            assert (await client.run("echo", "still here", session="kept")).result == "still here"
        system.stop()
        system.start()
        assert (data / "owner.token").read_text() == token
        async with system.client() as client:
            assert (await client.get("kept")).result == "still here"


@pytest.mark.parametrize(
    "stop",
    [signal.SIGINT, signal.SIGHUP, signal.SIGKILL],
    ids=lambda number: number.name,
)
@pytest.mark.slow
async def test_no_process_outlives_up(launch, project, tmp_path, stop):
    data = DataDirectory(tmp_path / ".retinue")
    up = launch("up", project, *FREE_PORTS, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    await until(data.runtime)
    async with Client(data=data.path) as client:
        assert Path((await client.run("caller", "working_directory")).result) == tmp_path.resolve()
        grandchild = (await client.run("caller", "leave_a_process")).result
    processes = psutil.Process(up.pid).children(recursive=True)
    assert grandchild in {process.pid for process in processes}
    os.kill(data.runtime().pids["projection"], signal.SIGSTOP)

    up.send_signal(stop)
    assert up.wait(30) == (-stop if stop == signal.SIGKILL else 0)
    await until(lambda: not survivors(processes) and not data.runtime_file.exists())


@pytest.mark.parametrize("option", ["--port", "--http-port"])
@pytest.mark.slow
def test_a_taken_port_is_named(run, project, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = run("up", project, *FREE_PORTS, option, port)
    assert done.returncode == 1
    assert f"127.0.0.1:{port}" in done.stderr
    assert f"Choose another with {option}." in done.stderr


def test_a_second_up_is_refused_and_leaves_the_first_alone(run, project, system):
    before = system.runtime
    done = run("up", project, "--data", system.data, *FREE_PORTS)
    assert (done.returncode, "already running" in done.stderr) == (1, True)
    assert system.runtime == before


def test_mistakes_are_all_listed_and_nothing_starts(run, tmp_path):
    (tmp_path / "retinue.yaml").write_text("peple: {}\nrulez: []\n")
    done = run("up", *FREE_PORTS)
    assert done.returncode == 1
    assert "retinue.yaml:1" in done.stderr
    assert "retinue.yaml:2" in done.stderr
    assert not (tmp_path / ".retinue").exists()


@pytest.mark.slow
async def test_a_named_broker_is_used_and_its_credentials_are_not_published(launch, run, project, system, tmp_path):
    password = (system.data / "service.password").read_text()
    url = system.runtime.nats_url.replace("//", f"//service:{password}@")
    env = {"RETINUE_NATS_URL": url, "RETINUE_NAMESPACE": "guest"}
    client = {"RETINUE_CONSOLE_NATS_USER": "public", "RETINUE_CONSOLE_NATS_PASSWORD": "public"}
    up = launch("up", project, "--http-port", 0, env=env | client)
    runtime = await until(DataDirectory(tmp_path / ".retinue").runtime)
    assert (runtime.nats_url, runtime.pids.keys()) == (system.runtime.nats_url, SERVICES | {"console"})
    console = psutil.Process(runtime.pids["console"]).environ()
    assert console["RETINUE_NATS_USER"] == "public"
    assert password not in str(console)
    assert run("delegate", "echo", "hello", env=env).stdout == "hello\n"
    assert run("inbox", env=env).returncode == 0
    up.terminate()
    assert up.wait(30) == 0
    assert password not in up.stderr.read()


@pytest.mark.slow
async def test_up_stops_when_a_service_meets_a_newer_format(launch, project, tmp_path):
    data = DataDirectory(tmp_path / ".retinue")
    up = launch("up", project, *FREE_PORTS)
    runtime = await until(data.runtime)
    processes = psutil.Process(up.pid).children(recursive=True)
    service = await nats.connect(runtime.nats_url, user="service", password=data.service_password_file.read_text())
    await service.publish("retinue.internal.commits.0", b"\x92\x7f\xc0")  # MessagePack for [127, null].
    await service.drain()
    assert up.wait(30) == 1
    said = up.stderr.read()
    assert "format 127" in said
    assert "a restart cannot help" in said
    await until(lambda: not survivors(processes))


async def test_a_process_that_never_starts_is_given_up_on_with_its_last_words(tmp_path):
    starts = []
    log = ProcessLog("broken", tmp_path / "log")
    child = ChildProcess("broken", ["/bin/sh", "-c", "echo no such module; exit 1"], log, lambda: starts.append(1))
    with pytest.raises(RetinueError, match="no such module"):
        await child.keep_running()
    assert len(starts) == limits.STARTUP_DEATHS


async def test_a_process_that_ignores_the_stop_is_killed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(limits, "STOP_GRACE", 0.05)
    log = ProcessLog("deaf", tmp_path / "log")
    child = ChildProcess("deaf", ["/bin/sh", "-c", "trap '' TERM; echo up; sleep 100"], log, lambda: None)
    keeper = asyncio.create_task(child.keep_running())
    await until(lambda: log.tail)
    child.stop()
    await keeper
    assert not psutil.pid_exists(child.pid)
    assert "Killing it" in capsys.readouterr().err


def test_the_first_restart_is_at_once_and_later_ones_slow_down_to_a_limit():
    assert [backoff(deaths) for deaths in (1, 2, 3, 10_000)] == [0, 0.25, 0.5, limits.MAX_BACKOFF]


def test_a_log_is_bounded_and_only_its_warnings_are_shown(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(limits, "LOG_FILE_BYTES", 1000)
    log = ProcessLog("worker", tmp_path / "worker.log")
    for _ in range(500):
        log.feed(b'{"level": "info", "event": "100% fine"}\n\xff a print\n')
    log.feed(b'{"level": "warning", "event": "odd \\u001b[2J", ')
    log.feed(b'"task": 7}\n')
    log.close()
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 1100 * (1 + limits.OLD_LOG_FILES)
    assert capsys.readouterr().err == "worker: warning: odd \\u001b[2J  task=7\n"
