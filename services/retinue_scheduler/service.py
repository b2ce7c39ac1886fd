"""The scheduler process: lease partitions, run each, and pass workers' heartbeats to them."""

import functools
from collections import defaultdict

from nats.aio.msg import Msg

from retinue_core.bus.commands import Commands
from retinue_core.config.settings import Settings
from retinue_core.service.leases import ReplicaLease
from retinue_core.service.lifecycle import Service, run_service
from retinue_proto import codec, subjects
from retinue_proto.work import AttemptId, Heartbeat
from retinue_scheduler import metrics
from retinue_scheduler.partition import Partition
from retinue_scheduler.peers import Peers


def run(settings: Settings) -> None:
    run_service("scheduler", settings, _start)


async def _start(service: Service) -> None:
    stores = service.stores
    commands = Commands(stores)
    holder = service.instance
    peers = Peers(service.bus, holder)
    partitions = [Partition(stores, commands, number) for number in range(stores.partitions)]
    leases = [
        ReplicaLease(stores, subjects.partition_key(number), holder, functools.partial(peers.should_own, number))
        for number in range(stores.partitions)
    ]

    async def pass_on_heartbeat(message: Msg) -> None:
        heartbeat = codec.unpack(message.data, Heartbeat)
        shares: defaultdict[int, list[AttemptId]] = defaultdict(list)
        for attempt in heartbeat.attempts:
            shares[subjects.partition_of(attempt.session, stores.partitions)].append(attempt)
        for partition in partitions:
            if partition.dispatcher:
                await partition.dispatcher.hear(heartbeat, shares[partition.number])

    def why_unready() -> str | None:
        pairs = zip(partitions, leases, strict=True)
        unserved = [partition.number for partition, lease in pairs if not (partition.dispatcher or lease.is_elsewhere)]
        return f"recovering partitions {unserved}" if unserved else None

    await service.bus.subscribe(stores.names.heartbeat, pass_on_heartbeat)
    service.tasks.create_task(commands.run())
    service.tasks.create_task(peers.run())
    for partition, lease in zip(partitions, leases, strict=True):
        service.tasks.create_task(lease.hold_for(partition.own))
    service.why_unready, service.wind_down = why_unready, peers.leave
    metrics.PARTITIONS.set_function(lambda: sum(partition.dispatcher is not None for partition in partitions))
