"""Sweep a collection at a constant cost for each item added."""

from collections.abc import Callable, Sized

SMALLEST = 256


class AmortizedSweep:
    """Call it often. It sweeps only once the collection is twice as large as the last sweep left it."""

    def __init__(self, collection: Sized, sweep: Callable[[], None]) -> None:
        self._collection = collection
        self._sweep = sweep
        self._due_at = SMALLEST

    def __call__(self) -> None:
        if len(self._collection) >= self._due_at:
            self._sweep()
            self._due_at = max(SMALLEST, 2 * len(self._collection))
