"""An Execution for code that makes its calls from several asyncio tasks, in an order that a replay may not repeat."""

import asyncio
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from retinue_proto.base import RetinueError
from retinue_worker.attempt import Attempt
from retinue_worker.journal import Journal
from retinue_worker.replay.execution import Execution

T = TypeVar("T")
_COUNT = " #"


class NamedExecution(Execution):
    """A call is found in the record by its name and by how often that name has come before, not by its position.

    The code must see to it that it waits only when none of its branches is still working.
    """

    def __init__(self, attempt: Attempt, journal: Journal, output_schema: dict[str, Any] | None) -> None:
        super().__init__(attempt, journal, output_schema)
        records = sorted((journal.entries | journal.children).items())
        self._unreplayed = {record.signature: call for call, record in records if _COUNT in record.signature}
        self._calls = self._recorded_calls
        self._uses: Counter[str] = Counter()
        self._errands: deque[tuple[Callable[[Attempt], Awaitable[Any]], asyncio.Future[Any]]] = deque()

    async def name(self, name: str, after: str = "") -> tuple[int, str]:
        """A call's number and signature. If it is new, no recorded call whose name starts with `after` may be left."""
        self._uses[name] += 1
        signature = f"{name}{_COUNT}{self._uses[name]}"
        if (call := self._unreplayed.pop(signature, None)) is None:
            await self.expect_replayed(f"it now goes on to `{signature}`", after)
            call = self.fresh_number()
        return call, signature

    def fresh_number(self) -> int:
        self._calls += 1
        return self._calls - 1

    async def expect_replayed(self, instead: str, prefix: str = "") -> None:
        if left := next((signature for signature in self._unreplayed if signature.startswith(prefix)), None):
            self._depart(f"it made the call `{left}`, and {instead}")
        await self._go_on_if_alive()

    async def on_behalf(self, errand: Callable[[Attempt], Awaitable[T]]) -> T:
        """Have `drive` run `errand`, which may commit. If that loses the attempt, the caller is cancelled."""
        await self._go_on_if_alive()
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._errands.append((errand, done))
        self._stirred.set()
        return await done

    async def _commit(self) -> None:
        while self._errands:
            errand, done = self._errands.popleft()
            if done.cancelled():
                continue
            try:
                result = await errand(self.attempt)
            except RetinueError as refusal:
                if not done.cancelled():
                    done.set_exception(refusal)
            else:
                if not done.cancelled():
                    done.set_result(result)
        await super()._commit()
