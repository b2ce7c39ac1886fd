"""A tool or a callback may run another agent of its library. That run finds the job's meter in a context variable."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, NoReturn, TypeVar

from retinue_core.project.registry import Registry
from retinue_proto.base import RetinueError
from retinue_worker.durable.job import Job
from retinue_worker.durable.named_replay import Errand

T = TypeVar("T")


class Meter:
    """Sends the requests of nested runs, one at a time, since a task holds one reservation."""

    def __init__(self, on_behalf: Callable[[Errand[Any]], Awaitable[Any]], registry: Registry) -> None:
        self.loop, self.registry = asyncio.get_running_loop(), registry
        self._on_behalf = on_behalf
        self._in_use = asyncio.Lock()

    @classmethod
    def of(cls, job: Job) -> "Meter":
        """For code that the attempt runs directly, such as a tool, and not through a replay."""
        return cls(lambda errand: errand(job), job.registry)

    async def send(self, request: Errand[T]) -> T:
        async def errand(job: Job) -> T:
            response = await request(job)
            await job.commit()  # The code that asked may go on for long, and must not hold the reservation.
            return response

        async with self._in_use:
            response: T = await self._on_behalf(errand)
        return response


class NestedRuns:
    """Each library has one. A run inside `with nested_runs(x)` is metered by `x`, or refused if `x` is a message."""

    def __init__(self) -> None:
        self._current: ContextVar[Meter | str | None] = ContextVar("nested_runs", default=None)

    @property
    def is_watched(self) -> bool:
        """Whether the caller is inside one of that library's agents or their tools."""
        return self._current.get() is not None

    def meter(self) -> Meter | None:
        """For a run that starts here, or None if it is not nested. Raises `not_durable` where no run may start."""
        if isinstance(meter := self._current.get(), str):
            refuse(meter)
        return meter

    @contextlib.contextmanager
    def __call__(self, meter_or_refusal: Meter | str) -> Iterator[None]:
        token = self._current.set(meter_or_refusal)
        try:
            yield
        finally:
            # A coroutine that was left suspended is closed by the collector, in another context.
            with contextlib.suppress(ValueError):
                self._current.reset(token)


def refuse(message: str) -> NoReturn:
    raise RetinueError("not_durable", message)
