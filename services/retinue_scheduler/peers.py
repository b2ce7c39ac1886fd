"""Which of the live schedulers should own each partition. It only spreads the load: leases and the fence decide."""

import time
import uuid

from nats.aio.msg import Msg

from retinue_core.bus.connection import Bus
from retinue_core.bus.ticks import next_tick
from retinue_proto import codec, limits
from retinue_proto.work import SchedulerHere

GREETING_PERIOD = limits.PARTITION_LEASE / 5
FORGET_AFTER = limits.PARTITION_LEASE / 2


class Peers:
    def __init__(self, bus: Bus, name: str) -> None:
        self._bus = bus
        self._name = name
        self._heard: dict[str, float] = {}
        self._is_leaving = False

    def should_own(self, partition: int) -> bool:
        recently = time.monotonic() - FORGET_AFTER
        self._heard = {name: heard for name, heard in self._heard.items() if heard > recently}
        everyone = sorted({self._name, *self._heard})
        return everyone[partition % len(everyone)] == self._name

    async def run(self) -> None:
        await self._bus.subscribe(self._bus.names.schedulers, self._hear)
        greeting = codec.pack(SchedulerHere(self._name, process=uuid.uuid4().hex[:12]))
        while not self._is_leaving:
            await self._bus.publish(self._bus.names.schedulers, greeting)
            await next_tick(GREETING_PERIOD)

    async def leave(self) -> None:
        """Lets the others take this one's partitions as soon as it gives them up."""
        self._is_leaving = True
        await self._bus.publish(self._bus.names.schedulers, codec.pack(SchedulerHere(self._name, is_leaving=True)))

    async def _hear(self, message: Msg) -> None:
        peer = codec.unpack(message.data, SchedulerHere)
        if peer.is_leaving:
            self._heard.pop(peer.name, None)
        else:
            self._heard[peer.name] = time.monotonic()
