"""A semaphore that counts bytes, and serves its callers in turn."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Hashable

LONGEST_REST = 1.0


class ByteBudget:
    def __init__(self, capacity: int, rests: bool = False) -> None:
        """With `rests`, room stays taken for as long again as the loop was busy, which leaves the loop to others."""
        self._capacity = self._free = capacity
        self._rests = rests
        self._waiting: dict[Hashable, deque[tuple[int, asyncio.Future[None]]]] = {}  # Whose turn it is comes first.

    @contextlib.asynccontextmanager
    async def hold(self, size: int, caller: Hashable = None) -> AsyncIterator[None]:
        """Hold `size` bytes for the block. A size above the whole budget takes all of it, and so runs alone."""
        size, granted = min(size, self._capacity), asyncio.get_running_loop().create_future()
        self._waiting.setdefault(caller, deque()).append((size, granted))
        self._give_back(0)
        try:
            await granted
        except asyncio.CancelledError:
            self._give_back(0 if granted.cancelled() else size)
            raise
        began = time.thread_time()
        try:
            yield
        finally:
            if self._rests and self._waiting:
                rest = min(time.thread_time() - began, LONGEST_REST)
                asyncio.get_running_loop().call_later(rest, self._give_back, size)
            else:
                self._give_back(size)

    def _give_back(self, size: int) -> None:
        self._free += size
        while self._waiting:
            caller, queue = next(iter(self._waiting.items()))
            wanted, granted = queue[0]
            if not granted.cancelled():
                if wanted > self._free:
                    return
                self._free -= wanted
                granted.set_result(None)
            queue.popleft()
            del self._waiting[caller]
            if queue:
                self._waiting[caller] = queue
