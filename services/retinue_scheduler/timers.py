"""Wake the kernel when a task's time comes. The times are in the log, so this is only an index."""

import asyncio
import heapq

from retinue_core.bus.clock import broker_clock
from retinue_core.bus.commands import Commands
from retinue_core.bus.waits import wait_at_most
from retinue_proto.commands import Tick

# Paces ticks that the kernel finds early, since the broker's time is known only to within a round trip.
SHORTEST_WAIT = 0.005
LONGEST_WAIT = 5.0  # The broker's clock can jump.

TaskKey = tuple[str, int]


class Timers:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._due: dict[TaskKey, float] = {}
        self._heap: list[tuple[float, TaskKey]] = []  # May hold times that `_due` has since dropped.
        self._changed = asyncio.Event()

    def set(self, key: TaskKey, due: float | None) -> None:
        if due is None:
            self._due.pop(key, None)
        elif self._due.get(key) != due:
            self._due[key] = due
            if len(self._heap) > 2 * len(self._due) + 1024:
                self._heap = sorted((when, task) for task, when in self._due.items())
            else:
                heapq.heappush(self._heap, (due, key))
            if self._heap[0][1] == key:
                self._changed.set()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            pause = min(self._heap[0][0] - broker_clock.now(), LONGEST_WAIT) if self._heap else None
            await wait_at_most(pause, self._changed)
            now = broker_clock.now()
            while self._heap and self._heap[0][0] <= now:
                due, key = heapq.heappop(self._heap)
                if self._due.get(key) == due:
                    del self._due[key]
                    self._commands.tell(Tick(*key))
            await asyncio.sleep(SHORTEST_WAIT)
