"""Pull offers for the code that this worker has, claim them, and see each attempt to its end."""

import asyncio

from nats.aio.msg import Msg

from retinue_core.bus.readers import Delivery, acknowledge, follow_queue
from retinue_core.bus.stores import Stores
from retinue_proto import codec, subjects
from retinue_proto.work import AttemptId, Cancel
from retinue_worker import metrics
from retinue_worker.durable.attempt import Attempt
from retinue_worker.durable.runtime import Runtime
from retinue_worker.host.routing import routes_of, run_attempt

PULL_BATCH = 256
DRAIN_SECONDS = 3.0


class Worker:
    def __init__(
        self, stores: Stores, runtime: Runtime, attempts: dict[AttemptId, Attempt], tasks: asyncio.TaskGroup, slots: int
    ) -> None:
        self._stores = stores
        self._runtime = runtime
        self._attempts = attempts
        self._tasks = tasks
        self._slots = slots
        self._freed = asyncio.Event()
        self._pulls: list[asyncio.Task[None]] = []
        metrics.ATTEMPTS.set_function(lambda: len(attempts))

    async def start(self) -> None:
        bus = self._stores.bus
        await bus.subscribe(bus.names.cancel(self._runtime.name), self._take_cancel)
        self._pulls = [self._tasks.create_task(self._pull(route)) for route in routes_of(self._runtime.registry)]

    async def drain(self) -> None:
        """Let what is running finish its step, and hand the rest back."""
        self._runtime.is_draining = True
        for pull in self._pulls:
            pull.cancel()
        if running := [attempt.task for attempt in self._attempts.values() if attempt.task]:
            _, unfinished = await asyncio.wait(running, timeout=DRAIN_SECONDS)
            for task in unfinished:
                task.cancel()
            await asyncio.wait(running)

    async def _pull(self, route: str) -> None:
        stores = self._stores
        subject = stores.names.work(route)
        async for batch in follow_queue(stores, subjects.WORK, route, self._room, subject, stores.ensure_work_queue):
            for delivery in batch:
                offer = codec.unpack(delivery.body, AttemptId)
                await self._room()  # Other routes may have taken the slots since the pull was made.
                if offer not in self._attempts:
                    attempt = self._attempts[offer] = Attempt(self._runtime, offer)
                    attempt.task = self._tasks.create_task(self._run(attempt, delivery))

    async def _room(self) -> int:
        while len(self._attempts) >= self._slots:
            self._freed.clear()
            await self._freed.wait()
        return min(self._slots - len(self._attempts), PULL_BATCH)

    async def _run(self, attempt: Attempt, delivery: Delivery) -> None:
        try:
            await run_attempt(attempt, lambda: acknowledge(self._stores.bus, delivery))
        finally:
            del self._attempts[attempt.id]
            self._freed.set()

    async def _take_cancel(self, message: Msg) -> None:
        cancel = codec.unpack(message.data, Cancel)
        if attempt := self._attempts.get(cancel.attempt):
            attempt.stop(cancel.aborting)
