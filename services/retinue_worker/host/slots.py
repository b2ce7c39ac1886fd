"""The attempts that one process runs, and the room that it has for more."""

import asyncio
import contextvars
import functools
from collections.abc import Awaitable, Callable, Collection

from retinue_proto.work import AttemptId
from retinue_worker.durable.relays import RelayingAttempt
from retinue_worker.host.routing import run_attempt
from retinue_worker.host.watchdog import OWNER


class Slots:
    def __init__(self, tasks: asyncio.TaskGroup, count: int, routes: Collection[str]) -> None:
        self._tasks = tasks
        self._routes = frozenset(routes)
        self._freed = asyncio.Event()
        self._context = contextvars.copy_context()  # An attempt must not inherit from the one that relayed to it.
        self.attempts: dict[AttemptId, RelayingAttempt] = {}
        self.count = count  # Less those that are lent to a quarantine.
        self.is_open = True  # Whether it takes new work.
        self.has_successor = False  # If so, it wants no relief, and no task that is offered to it by name.

    def has_room_for(self, route: str) -> bool:
        return self.is_open and len(self.attempts) < self.count and route in self._routes

    def __contains__(self, attempt: AttemptId) -> bool:
        return attempt in self.attempts

    async def room(self) -> int:
        await self.until(lambda: len(self.attempts) < self.count)
        return self.count - len(self.attempts)

    async def until(self, condition: Callable[[], bool]) -> None:
        """Wait for `condition`, which is checked whenever a slot is freed."""
        while not condition():
            self._freed.clear()
            await self._freed.wait()

    def lend(self, count: int) -> None:
        """Lend slots to a quarantine. A negative count gives them back."""
        self.count -= count
        self._freed.set()

    def start(self, attempt: RelayingAttempt, on_claimed: Callable[[], Awaitable[None]] | None = None) -> None:
        context = self._context.copy()
        context.run(OWNER.set, (attempt.id.session, attempt.id.task))
        self.attempts[attempt.id] = attempt
        attempt.task = asyncio.Task(run_attempt(attempt, on_claimed), context=context)
        attempt.task.add_done_callback(functools.partial(self._free, attempt))

    def _free(self, attempt: RelayingAttempt, task: asyncio.Task[None]) -> None:
        del self.attempts[attempt.id]
        self._freed.set()
        if not task.cancelled() and task.exception():
            self._tasks.create_task(asyncio.wait_for(task, None))  # Its fault ends the process.
