"""The scheduler process: lease partitions, run each, and pass workers' heartbeats to the dispatcher."""

import functools
from typing import get_args

from nats.aio.msg import Msg

from retinue_core.bus.commands import Commands
from retinue_core.config.settings import Settings
from retinue_core.service.leases import ReplicaLease
from retinue_core.service.lifecycle import Service, run_service
from retinue_proto import codec, subjects
from retinue_proto.capacity import Setting, setting_of
from retinue_proto.work import Heartbeat
from retinue_scheduler import metrics
from retinue_scheduler.dispatch import Dispatcher
from retinue_scheduler.fair_queue import WEIGHTS
from retinue_scheduler.partition import Partition
from retinue_scheduler.peers import Peers


def run(settings: Settings) -> None:
    run_service("scheduler", settings, _start)


async def _start(service: Service) -> None:
    stores = service.stores
    commands = Commands(stores)
    holder = service.instance
    peers = Peers(service.bus, holder)
    dispatcher = Dispatcher(stores, commands)
    partitions = [Partition(stores, commands, dispatcher, number) for number in range(stores.partitions)]
    leases = [
        ReplicaLease(stores, subjects.partition_key(number), holder, functools.partial(peers.should_own, number))
        for number in range(stores.partitions)
    ]

    async def pass_on_heartbeat(message: Msg) -> None:
        await dispatcher.hear(codec.unpack(message.data, Heartbeat))

    def why_unready() -> str | None:
        unserved = [n for n, lease in enumerate(leases) if not (n in dispatcher.partitions or lease.is_elsewhere)]
        return f"recovering partitions {unserved}" if unserved else None

    await service.bus.subscribe(stores.names.heartbeat, pass_on_heartbeat)
    service.tasks.create_task(commands.run())
    service.tasks.create_task(peers.run())
    service.tasks.create_task(dispatcher.run())
    for partition, lease in zip(partitions, leases, strict=True):
        service.tasks.create_task(lease.hold_for(partition.own))
    service.why_unready, service.wind_down = why_unready, peers.leave
    metrics.PARTITIONS.set_function(lambda: len(dispatcher.partitions))
    for setting in get_args(Setting):
        metrics.OVER_LIMIT.labels(setting).set_function(functools.partial(_waiting_under, setting, partitions))
    for priority in WEIGHTS:
        metrics.QUEUED.labels(priority).set_function(functools.partial(dispatcher.queue.queued.__getitem__, priority))


def _waiting_under(setting: str, partitions: list[Partition]) -> int:
    """The scrape's thread calls it, so it walks copies."""
    homes = (home for partition in partitions for home in list(partition.limiters.items()))
    return sum(limiter.waiting for key, limiter in homes if setting_of(key) == setting)
