"""Bound the bytes that a service's calls hold. A small call never waits, and a large one waits only for large ones."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import AsyncExitStack
from contextvars import ContextVar

from retinue_core.bounds.budgets import ByteBudget
from retinue_proto import limits


class Rooms:
    """A service has one for requests and one for replies. So no call waits for a kind of room that it holds."""

    def __init__(self) -> None:
        self.by_verb: defaultdict[str, ByteBudget] = defaultdict(lambda: ByteBudget(limits.CALL_ROOM))
        self.large = ByteBudget(limits.LARGE_CALL_ROOM, rests=True)


class Room:
    """What one call holds until `stack` closes. The calls of each `caller` take turns with those of others."""

    def __init__(self, rooms: Rooms, stack: AsyncExitStack, verb: str, caller: Hashable) -> None:
        self._stack = stack
        self._caller = caller
        self._steps = [(limits.SMALL_CALL_BYTES, rooms.by_verb[verb]), (limits.LARGE_CALL_BYTES, rooms.large)]

    async def grow_to(self, size: int) -> None:
        """Each budget is asked once, and always in the same order."""
        while self._steps and size > self._steps[0][0]:
            _, budget = self._steps.pop(0)
            share = min(size, self._steps[0][0]) if self._steps else size
            await self._stack.enter_async_context(budget.hold(share, self._caller))


REPLY_ROOM: ContextVar[Room] = ContextVar("room")


async def make_room(size: int = limits.LARGE_CALL_BYTES) -> None:
    """A handler calls this before it reads or builds that many bytes. The room is its own until the reply is sent.

    A handler that must read a page to learn the size calls it first with no size, and again once it knows.
    """
    await REPLY_ROOM.get().grow_to(size)
