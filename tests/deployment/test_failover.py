"""Leaving a server that is up, but of no use."""

import asyncio
import contextlib
import signal

import pytest
from msgspec.structs import replace

from chaos.cluster import BROKER, Cluster
from chaos.network import cut
from retinue_cli.checkup.broker import admits_strangers_to_routes
from retinue_cli.commands.doctor import examine
from retinue_core.bus import failover
from retinue_core.bus.connection import Bus, Unavailable
from retinue_core.bus.failover import Failover
from retinue_core.bus.stores import NO_LEADER, Stores
from retinue_core.config.settings import Settings
from support.waiting import until


def server_of(bus):
    return bus.nats.server


@pytest.fixture
async def connect():
    async with contextlib.AsyncExitStack() as stack:

        async def connect(settings, **options):
            bus = await Bus.connect(settings, "test", **options)
            stack.push_async_callback(bus.close)
            return bus

        yield connect


@pytest.fixture
async def cluster(binary, tmp_path):
    """Its brokers, with no service."""
    with Cluster(tmp_path, binary) as cluster:
        async with contextlib.AsyncExitStack() as links:
            for link in cluster.links:
                await links.enter_async_context(link.proxy)
            for broker in cluster.of_kind(BROKER):
                broker.start()
            for broker in cluster.of_kind(BROKER):
                await until(broker.is_ready)
            yield cluster


async def test_a_connection_moves_only_to_a_server_through_which_the_probe_succeeds(start_broker, connect, monkeypatch):
    monkeypatch.setattr(failover, "PROBE_PERIOD", 0.02)
    urls, working, probed = [start_broker("").url for _ in range(3)], set(), []
    bus = await connect(Settings(nats_url=",".join(urls)))
    first = server_of(bus)

    async def probe(connection, timeout):
        probed.append(server_of(connection))
        return probed[-1] in working

    watch = Failover(bus, lambda url: connect(Settings(nats_url=url)), probe)
    watching = asyncio.create_task(watch.run(only_on_suspicion=False))
    await until(lambda: all(probed.count(url) > 2 for url in urls))
    assert (watch.is_cut_off, bus.nats.stats["reconnects"]) == (True, 0)
    # It is the one that an ordinary reconnection would try last.
    working.add(better := bus.nats.other_servers[-1])
    await until(lambda: not watch.is_cut_off)
    watching.cancel()
    assert (server_of(bus), bus.nats.stats["reconnects"]) == (better, 1)
    assert better != first


async def test_a_server_in_lame_duck_mode_is_left_without_waiting_to_be_dropped(start_broker, connect):
    config = 'lame_duck_grace_period: "10m"\nlame_duck_duration: "20m"'
    brokers = {broker.url: broker for broker in (start_broker(config), start_broker(config))}
    bus = await connect(Settings(nats_url=",".join(brokers)))
    leaving = brokers.pop(server_of(bus))
    leaving.process.send_signal(signal.SIGUSR2)
    await until(lambda: server_of(bus) in brokers)
    leaving.process.kill()


@pytest.mark.slow
async def test_services_and_then_clients_leave_a_server_that_is_cut_off(cluster, connect):
    async def connect_to_the_first(settings, **options):
        while server_of(bus := await connect(settings, **options)) != cluster.urls[0]:
            await bus.close()
        return bus

    service = await connect_to_the_first(cluster.settings)
    client = await connect_to_the_first(Settings(nats_url=cluster.settings.nats_url), inbox_prefix="_INBOX")
    stores = await Stores.open(service, 1)

    async def answer(message):
        await service.publish(message.reply, b"here")

    async def is_answered():
        with contextlib.suppress(Unavailable):
            return await client.request("$SRV.PING.retinue-projection", b"", timeout=1)

    await service.subscribe("$SRV.PING.retinue-projection", answer)
    await until(is_answered)
    with cut(cluster.links_of(cluster.of_kind(BROKER)[0])):
        await until(lambda: service.is_cut_off)
        await until(lambda: server_of(service) in cluster.urls[1:])
        async with asyncio.timeout(40):
            assert await service.persist(lambda: stores.append(stores.names.commands(0), b""))
        await until(is_answered)
        assert server_of(client) in cluster.urls[1:]


@pytest.mark.slow
async def test_doctor_reports_a_cluster_whose_routes_admit_strangers(cluster, binary, tmp_path):
    found = {finding.check: finding for finding in await examine(replace(cluster.settings, data=str(tmp_path)))}
    assert ("advisory 2026-16" in found["accounts"].message) == admits_strangers_to_routes(binary.version)


def test_the_advisory_covers_the_versions_before_each_fix():
    affected, fixed = [(2, 10, 27), (2, 11, 15), (2, 12, 0), (2, 12, 6)], [(2, 11, 16), (2, 12, 7), (2, 14, 0)]
    assert list(filter(admits_strangers_to_routes, affected + fixed)) == affected


@pytest.mark.slow
async def test_a_cluster_with_no_quorum_says_that_it_has_no_leader(cluster, connect):
    """A service that starts waits for one, and exits on any other refusal."""
    for broker in cluster.of_kind(BROKER)[1:]:
        broker.process.kill()
    bus = await connect(replace(cluster.settings, nats_url=cluster.urls[0]))

    async def has_no_leader():
        with pytest.raises(Unavailable) as refusal:
            await Stores.open(bus, 1)
        return refusal.value.err_code == NO_LEADER

    await until(has_no_leader)
