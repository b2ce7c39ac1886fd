"""Take offers for the code that this worker has, and see each attempt to its end."""

import asyncio
import functools
import math
from collections.abc import Awaitable, Callable

from nats.aio.msg import Msg

from retinue_core.bus.readers import acknowledge, follow_queue, is_following
from retinue_core.service.lifecycle import Service
from retinue_proto import codec, subjects
from retinue_proto.capacity import Refusal
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.work import AttemptId, Cancel, Offer
from retinue_worker import metrics
from retinue_worker.durable.relays import RelayingAttempt
from retinue_worker.durable.runtime import Runtime
from retinue_worker.host.quarantine import Quarantines
from retinue_worker.host.routing import routes_of
from retinue_worker.host.slots import Slots

PULL_BATCH = 256
DRAIN_SECONDS = 3.0


class Worker:
    def __init__(self, service: Service, runtime: Runtime, slots: Slots) -> None:
        self._stores = service.stores
        self._tasks = service.tasks
        self._runtime = runtime
        self._slots = slots
        self._quarantines = Quarantines(service.settings, service.tasks, slots, self.take)
        self._routes = routes_of(runtime.registry)
        self._pulls: list[asyncio.Task[None]] = []
        metrics.ATTEMPTS.set_function(lambda: len(slots.attempts))

    async def listen(self) -> None:
        bus = self._stores.bus
        await bus.subscribe(bus.names.cancel(self._runtime.name), self._take_cancel)
        paces = self._runtime.paces
        await bus.listen(bus.names.refusals, lambda news: paces.note(codec.unpack(news.data, Refusal)))
        paces.tell_others = lambda refusal: bus.publish(bus.names.refusals, codec.pack(refusal))

    async def pull(self) -> None:
        bus = self._stores.bus
        await bus.subscribe(bus.names.offers(self._runtime.name), self._take_own_offer)
        self._pulls = [self._tasks.create_task(self._pull(route)) for route in self._routes]

    def why_unready(self) -> str | None:
        if not self._slots.is_open:
            return "stopping"
        return None if is_following(self._stores, *self._routes) else "starting"

    async def take(
        self, offer: Offer, on_claimed: Callable[[], Awaitable[None]] | None = None
    ) -> asyncio.Task[None] | None:
        """Start the offer's attempt in this process, unless it is running already or the worker takes no more work."""
        id = AttemptId(offer.session, offer.task, offer.attempt)
        await self._slots.room()
        if id in self._slots or not self._slots.is_open:
            return None
        attempt = RelayingAttempt(self._runtime, id, self._slots)
        attempt.stands_for_once, attempt.may_relay = offer.once, not offer.is_extra
        self._slots.start(attempt, on_claimed)
        return attempt.task

    @property
    def is_unheard(self) -> bool:
        """Whether its heartbeats have stopped going out. Any thread may ask."""
        return self._runtime.link.has_lapsed_since(math.inf)

    def give_way(self) -> None:
        """Leave all new work to a worker with newer code. Any thread may call it."""
        self._slots.is_open, self._slots.has_successor = False, True

    async def retire(self) -> None:
        """Take no more work, and wait for what is running to end."""
        self._slots.is_open = False
        for pull in self._pulls:
            pull.cancel()
        while running := self._running():
            await asyncio.wait(running)

    async def drain(self) -> None:
        """Let what is running finish its step, and hand the rest back."""
        self._runtime.is_draining = True
        self._quarantines.stop()
        retiring = self._tasks.create_task(self.retire())
        await asyncio.wait([retiring], timeout=DRAIN_SECONDS)
        for attempt in self._slots.attempts.values():
            if attempt.task:
                attempt.task.cancel()
        await retiring

    def _running(self) -> list[asyncio.Task[None]]:
        return [
            *self._quarantines.running,
            *(attempt.task for attempt in self._slots.attempts.values() if attempt.task),
        ]

    async def _pull(self, route: str) -> None:
        stores = self._stores
        subject = stores.names.work(route)
        async for batch in follow_queue(stores, subjects.WORK, route, self._room, subject, stores.ensure_work_queue):
            for delivery in batch:
                offer, on_claimed = (
                    codec.unpack(delivery.body, Offer),
                    functools.partial(acknowledge, stores.bus, delivery),
                )
                if offer.deaths and route != BUILT_IN_ROUTE:  # Only the user's code is suspected.
                    await self._slots.room()
                    self._quarantines.admit(offer, route)
                    await on_claimed()
                else:
                    await self.take(offer, on_claimed)

    async def _room(self) -> int:
        return min(await self._slots.room(), PULL_BATCH)

    async def _take_own_offer(self, message: Msg) -> None:
        await self.take(codec.unpack(message.data, Offer))

    async def _take_cancel(self, message: Msg) -> None:
        cancel = codec.unpack(message.data, Cancel)
        if attempt := self._slots.attempts.get(cancel.attempt):
            attempt.stop(cancel.aborting)
