"""A Replay for code that makes its calls from several asyncio tasks, in an order that a replay may not repeat."""

import asyncio
import contextvars
from collections import Counter, deque
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from msgspec.structs import replace

from retinue_proto.base import NULL, Outcome, RetinueError
from retinue_worker.durable.job import Job
from retinue_worker.durable.replay import Replay

T = TypeVar("T")
Errand = Callable[[Job], Coroutine[Any, Any, T]]

_COUNT = " #"


class NamedReplay(Replay):
    """A call is found in the record by its name and by how often that name has come before, not by its position.

    The code must see to it that it waits only when none of its branches is still working.
    """

    def __init__(self, job: Job, calls: str, replies: str) -> None:
        """`calls` and `replies` start the names of tool calls and of model requests, by which a retry is rewound."""
        super().__init__(job)
        journal = job.journal
        earlier = journal.earlier.rewind(calls, replies) if journal.earlier else []
        last_reply = max((entry.index for entry in earlier if entry.signature.startswith(replies)), default=0)
        # A step that failed for good stands only if the run went on from it to another reply.
        self._earlier = {e.signature: e for e in earlier if e.index < last_reply or not (e.error and e.value == NULL)}
        records = sorted((journal.entries | journal.children).items())
        self._unreplayed = {record.signature: call for call, record in records if _COUNT in record.signature}
        self._calls = self._recorded_calls
        self.warnings: list[str] = []  # Of guardrails, for the outcome.
        self._uses: Counter[str] = Counter()
        self._errands: deque[tuple[Errand[Any], contextvars.Context, asyncio.Future[Any]]] = deque()

    async def name(self, name: str, after: str = "") -> tuple[int, str]:
        """A call's number and signature. If it is new, no recorded call whose name starts with `after` may be left.

        With no `after`, it comes after all the calls before it, and so none of those may be left in a replay either.
        """
        self._uses[name] += 1
        signature = f"{name}{_COUNT}{self._uses[name]}"
        if (call := self._unreplayed.pop(signature, None)) is None:
            await self.expect_replayed(f"it now goes on to `{signature}`", after)
            call = self.fresh_number()
            if entry := self._earlier.pop(signature, None):
                self._inherited[call] = replace(entry, index=call)
        elif not after and (skipped := next(iter(self._unreplayed.items()), None)) and skipped[1] < call:
            await self.expect_replayed(f"it now goes straight on to `{signature}`")
        return call, signature

    def fresh_number(self) -> int:
        self._calls += 1
        return self._calls - 1

    async def expect_replayed(self, instead: str, prefix: str = "") -> None:
        if left := next((signature for signature in self._unreplayed if signature.startswith(prefix)), None):
            self._depart(f"it made the call `{left}`, and {instead}")
        await self._go_on_if_alive()

    async def on_behalf(self, errand: Errand[T]) -> T:
        """Have `drive` run `errand`, with the caller's context variables. It may commit."""
        await self._go_on_if_alive()
        done: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._errands.append((errand, contextvars.copy_context(), done))
        self._stirred.set()
        return await done

    async def _outcome(self) -> Outcome:
        return replace(await super()._outcome(), warnings=tuple(self.warnings))

    async def _commit(self) -> None:
        while self._errands:
            errand, context, done = self._errands.popleft()
            if done.cancelled():
                continue
            try:
                result = await asyncio.create_task(errand(self.job), context=context)
            except RetinueError as refusal:
                if not done.cancelled():
                    done.set_exception(refusal)
            else:
                if not done.cancelled():
                    done.set_result(result)
        await super()._commit()
