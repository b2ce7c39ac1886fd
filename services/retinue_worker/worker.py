"""Pull offers for the code that this worker has, claim them, and see each attempt to its end."""

import asyncio
import logging

from nats.aio.msg import Msg

from retinue_core.bus.readers import Delivery, acknowledge, follow_queue
from retinue_core.errors.messages import problem_of
from retinue_core.service.health import CONSUMER_LAG
from retinue_proto import codec, subjects
from retinue_proto.base import Outcome
from retinue_proto.codec import NewerFormat
from retinue_proto.commands import Verdict
from retinue_proto.work import AttemptId, Cancel
from retinue_worker import metrics, outcomes
from retinue_worker.attempt import Attempt, Interrupted
from retinue_worker.routing import handler_of, routes_of
from retinue_worker.runtime import Runtime

PULL_BATCH = 256
DRAIN_SECONDS = 3.0

log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, runtime: Runtime, attempts: dict[AttemptId, Attempt], tasks: asyncio.TaskGroup, slots: int
    ) -> None:
        self._runtime = runtime
        self._attempts = attempts
        self._tasks = tasks
        self._slots = slots
        self._freed = asyncio.Event()
        self._pulls: list[asyncio.Task[None]] = []
        self._lags: dict[str, int] = {}
        metrics.ATTEMPTS.set_function(lambda: len(attempts))
        CONSUMER_LAG.labels(subjects.WORK).set_function(lambda: sum(list(self._lags.values())))

    async def start(self) -> None:
        bus = self._runtime.stores.bus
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
        await self._runtime.commands.flush()
        await self._runtime.mcp.close()

    async def _pull(self, route: str) -> None:
        stores = self._runtime.stores
        subject = stores.names.work(route)
        async for batch in follow_queue(stores, subjects.WORK, route, self._room, subject, stores.ensure_work_queue):
            self._lags[route] = batch[-1].behind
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
            asked = attempt.claim()
            await asked.stored
            await acknowledge(self._runtime.stores.bus, delivery)
            await self._perform(attempt, await asked.verdict)
        except (Interrupted, asyncio.CancelledError):
            if attempt.is_held:
                attempt.release("silent" if attempt.in_once_call else "yielded")
        finally:
            attempt.close()
            del self._attempts[attempt.id]
            self._freed.set()

    async def _perform(self, attempt: Attempt, verdict: Verdict) -> None:
        try:
            await attempt.begin(verdict)
            await handler_of(attempt)(attempt)
        except NewerFormat:
            raise
        except Exception as error:
            where = {"session": attempt.id.session, "task": attempt.id.task, "exception": outcomes.describe(error)}
            log.error("a task faulted", extra=where)
            if attempt.is_held:
                await attempt.finish(Outcome("faulted", error=problem_of(error)))

    async def _take_cancel(self, message: Msg) -> None:
        cancel = codec.unpack(message.data, Cancel)
        if attempt := self._attempts.get(cancel.attempt):
            attempt.stop(cancel.aborting)
