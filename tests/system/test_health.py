"""/readyz, the metrics and `doctor` agree that a service is impaired, and say why."""

import asyncio
import contextlib
import subprocess
import sys
import time

import httpx2
import pytest

from retinue_cli.commands.doctor import examine
from retinue_cli.supervisor.claims import claim_port
from retinue_core.bus.readers import count_waiting, follow_log
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_core.service import health
from retinue_core.service.monitor import Monitor
from retinue_proto import limits
from support.waiting import until

FAULTY_SERVICE = """
import asyncio, sys, httpx2
from retinue_core.config.settings import Settings
from retinue_core.service.lifecycle import run_service

def show_readiness():
    print("readyz:", httpx2.get(f"http://127.0.0.1:{sys.argv[2]}/readyz", trust_env=False).text, end="")

async def linger():
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.to_thread(show_readiness)

async def fail():
    show_readiness()
    raise ValueError

async def start(service):
    service.why_unready = lambda: None
    service.tasks.create_task(linger())
    service.tasks.create_task(fail())

run_service("faulty", Settings(data=sys.argv[1], metrics_port=int(sys.argv[2])), start)
"""


def ask(system, service, path):
    reply = httpx2.get(system.runtime.metrics[service].replace("/metrics", path), trust_env=False)
    return reply.status_code, reply.text


async def finding(system, check):
    findings = await examine(locate(Settings(data=str(system.data)), as_service=True))
    return next(each for each in findings if each.check == check)


async def test_a_pulse_says_whether_its_loop_moves(monkeypatch):
    monkeypatch.setattr(health, "PULSE_PERIOD", 0.01)
    monkeypatch.setattr(limits, "STUCK_LOOP", 0.05)
    pulse = health.Pulse()
    beating = asyncio.create_task(pulse.run())
    await asyncio.sleep(0)
    time.sleep(0.1)
    assert "has not moved" in pulse.why_stuck()
    await until(lambda: pulse.why_stuck() is None)
    beating.cancel()


def test_a_service_is_not_ready_while_a_fault_ends_it(system):
    with claim_port("127.0.0.1", 0, "") as port:
        command = [sys.executable, "-c", FAULTY_SERVICE, system.data, str(port)]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=90)
    answers = [line for line in ended.stdout.splitlines() if line.startswith("readyz:")]
    assert (ended.returncode, answers) == (1, ["readyz: ok", "readyz: stopping"]), ended.stderr


async def test_what_waits_for_a_reader_is_counted_without_it_and_impairs_it(stores, name, monkeypatch):
    monitor, subject = Monitor("test", Settings(), stores, health.Pulse()), stores.names.set_aside(name)
    await stores.append(subject, b"")
    async with contextlib.aclosing(follow_log(stores, "ASIDE", subject, 0)) as batches:
        await anext(batches)
        [reader] = stores.readers
        monkeypatch.setattr(limits, "STUCK_READER", 0)
        assert monitor.impairments() == []
        for each in (subject, stores.names.set_aside("other"), subject):
            await stores.append(each, b"")
        reader.lag = await count_waiting(stores, reader)
        [impairment] = monitor.impairments()
        assert impairment.startswith("It has not read ASIDE") and impairment.endswith("with 3 waiting.")
    assert monitor.impairments() == []


@pytest.mark.slow
async def test_a_blocked_loop_shows_everywhere_and_what_waits_for_it_is_counted(own_system, name):
    async with own_system.client() as client:
        blocked = await client.delegate("script", f"return await ctx.call(hog, {name!r}, 25)")
        await until(lambda: own_system.ledger.read(name))
        waiting = [await client.delegate("echo", "Go") for _ in range(3)]
        await until(lambda: ask(own_system, "worker", "/readyz")[0] == 503)
        assert ask(own_system, "worker", "/healthz")[0] == 200
        assert all("loop has not moved" in ask(own_system, "worker", path)[1] for path in ("/healthz", "/readyz"))
        await until(lambda: own_system.metric("worker", "retinue_consumer_lag", stream="WORK") >= 3)
        assert own_system.metric("worker", "retinue_impaired") == 1
        assert own_system.metric("worker", "retinue_loop_stalled_seconds") > limits.STUCK_LOOP
        found = await finding(own_system, "health")
        assert found.status == "problem"
        assert f"The worker (process {own_system.runtime.pids['worker']} on" in found.message
        assert [(await client.result(each)).status for each in (blocked, *waiting)] == ["completed"] * 4
        await own_system.ready()


@pytest.mark.slow
async def test_a_reader_that_stands_still_shows_with_a_lag_that_grows(own_system):
    """The compiler waits for the scheduler's word on a chosen id."""

    def lag():
        return own_system.metric("compiler", "retinue_consumer_lag", stream="INTAKE")

    async with own_system.stores() as stores:
        with own_system.paused("scheduler"):
            for number in range(1, 3):
                await stores.append("retinue.delegate.echo", b"Go", {"Retinue-Session": f"waits-{number}"})
                await until(lambda number=number: lag() == number)
            await until(lambda: "has not read INTAKE" in ask(own_system, "compiler", "/readyz")[1])
        await own_system.ready()


@pytest.mark.slow
async def test_a_service_that_is_connected_but_cannot_use_jetstream_is_not_ready(own_system):
    async with own_system.stores() as stores:
        await stores.jetstream.delete_stream("COMMANDS")
    for service in ("compiler", "worker", "projection"):
        await until(lambda service=service: "JetStream cannot be reached" in ask(own_system, service, "/readyz")[1])
        assert own_system.metric(service, "retinue_jetstream_reachable") == 0
