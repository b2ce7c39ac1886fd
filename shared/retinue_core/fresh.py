"""Share one read among concurrent callers, without giving any of them an answer older than its call."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class FreshRead(Generic[T]):
    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self._read = read
        self._turn = asyncio.Lock()
        self._begun = 0
        self._latest: tuple[int, T] | None = None

    async def get(self) -> T:
        too_old = self._begun
        async with self._turn:
            if self._latest is None or self._latest[0] <= too_old:
                self._begun += 1
                self._latest = self._begun, await self._read()
            return self._latest[1]
