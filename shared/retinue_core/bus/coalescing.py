"""Share one read among concurrent callers, without giving any of them an answer older than its call."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class CoalescedRead(Generic[T]):
    """The callers that share a read all go on in one turn of the event loop, so what they do next is batched too."""

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._waiting: list[asyncio.Future[T]] = []  # For a read that has not begun.
        self._reader: asyncio.Task[None] | None = None

    def get(self) -> Awaitable[T]:
        self._waiting.append(answer := asyncio.get_running_loop().create_future())
        self._reader = self._reader or asyncio.create_task(self._read_while_wanted())
        return answer

    async def _read_while_wanted(self) -> None:
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            try:
                value = await self._read()
            except Exception as error:
                for answer in waiting:
                    if not answer.done():
                        answer.set_exception(error)
            else:
                for answer in waiting:
                    if not answer.done():
                        answer.set_result(value)
        self._reader = None
