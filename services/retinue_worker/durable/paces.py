"""The models that have lately answered 429. Requests to any other need no permit for it, and pay nothing."""

import time
from collections.abc import Awaitable, Callable

from retinue_proto import limits
from retinue_proto.capacity import Limit, Refusal


class Paces:
    """Workers tell each other. One that misses the news learns from a refusal of its own."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}  # By key.
        self.tell_others: Callable[[Refusal], Awaitable[None]] | None = None

    async def announce(self, refusal: Refusal) -> None:
        self.note(refusal)
        if self.tell_others:
            await self.tell_others(refusal)

    def note(self, refusal: Refusal) -> None:
        pause = limits.LONGEST_MODEL_PAUSE if refusal.retry_after is None else refusal.retry_after
        key = refusal.pace.key
        self._until[key] = max(self._until.get(key, 0.0), time.monotonic() + pause + limits.PACED_FOR)

    def __contains__(self, pace: Limit) -> bool:
        return bool(self._until) and self._until.get(pace.key, 0.0) > time.monotonic()
