"""The project's resources: each is opened once, when a call first needs it, and closed when the worker stops."""

import asyncio
import contextlib
import contextvars
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from retinue_core.errors.messages import describe
from retinue_core.project.calls import Resource
from retinue_proto import limits
from retinue_proto.base import RetinueError

log = logging.getLogger(__name__)


class Resources:
    """Each is held by an asyncio task of its own, so no call's timeout or abort can close it for the others."""

    def __init__(self, declared: Collection[Resource]) -> None:
        self._declared = declared
        self._values: dict[Resource, asyncio.Future[Any]] = {}
        self._holders: list[tuple[asyncio.Task[None], asyncio.Event]] = []  # Of those that are open, in that order.
        self._opening: set[asyncio.Task[None]] = set()

    def is_open(self, resource: Resource) -> bool:
        return resource in self._values and self._values[resource].done()

    async def use(self, resource: Resource) -> Any:
        """Raises what opening it raised. The next use then tries again."""
        if resource not in self._declared:
            raise RetinueError("invalid", f"{resource!r} is not a resource. Decorate it with @app.resource.")
        if resource not in self._values:
            self._values[resource] = asyncio.get_running_loop().create_future()
            # In a context of its own, or it would keep the first call's for good.
            holder = asyncio.create_task(self._hold(resource), context=contextvars.Context())
            self._opening.add(holder)
            holder.add_done_callback(self._opening.discard)
        return await asyncio.shield(self._values[resource])

    async def close(self) -> None:
        """Close them in reverse order, since a resource may use those that opened before it."""
        while self._holders:
            holder, stop = self._holders.pop()
            stop.set()
            await holder

    async def _hold(self, resource: Resource) -> None:
        from retinue_core.project.signatures import resource_of  # It imports pydantic, which is slow.

        value, stop, holder = self._values[resource], asyncio.Event(), asyncio.current_task()
        assert holder
        try:
            parameters = inspect.signature(resource, eval_str=True).parameters.values()
            needs = {each.name: await self.use(other) for each in parameters if (other := resource_of(each))}
            async with contextlib.AsyncExitStack() as stack:
                value.set_result(await _in_time(resource, stack.enter_async_context(_opened(resource, needs))))
                self._holders.append((holder, stop))
                await stop.wait()
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if holder.cancelling():
                raise
            # Also when it breaks while open, as one with a task group of its own can.
            del self._values[resource]
            if value.done():
                log.warning("a resource failed", extra={"resource": repr(resource), "exception": describe(error)})
            else:
                value.set_exception(error if isinstance(error, Exception) else RuntimeError(f"it raised {error!r}"))


async def _in_time(resource: Resource, opening: Awaitable[Any]) -> Any:
    """Every call shares one opening, so one that hung would stop them all for as long as the worker lives."""
    try:
        async with asyncio.timeout(limits.RESOURCE_OPENING) as limit:
            return await opening
    except TimeoutError:
        if limit.expired():
            name = getattr(resource, "__name__", resource)
            raise RetinueError("timeout", f"{name} did not open within {limits.RESOURCE_OPENING:g} s.") from None
        raise


@contextlib.asynccontextmanager
async def _opened(resource: Resource, needs: dict[str, Any]) -> AsyncIterator[Any]:
    """A generator is resumed to close it, whether or not contextlib has wrapped it already."""
    inner = inspect.unwrap(resource)
    if inspect.iscoroutinefunction(inner):
        yield await resource(**needs)
    elif inspect.isasyncgenfunction(inner):
        manager = contextlib.asynccontextmanager(resource) if inspect.isasyncgenfunction(resource) else resource
        async with manager(**needs) as value:
            yield value
    else:
        # One thread opens and closes it, which some libraries insist on.
        loop, thread, stack = asyncio.get_running_loop(), ThreadPoolExecutor(1, "resource"), contextlib.ExitStack()
        manage = contextlib.contextmanager(resource) if inspect.isgeneratorfunction(resource) else resource
        enter = stack.enter_context if inspect.isgeneratorfunction(inner) else lambda value: value
        try:
            yield await loop.run_in_executor(thread, lambda: enter(manage(**needs)))
            await loop.run_in_executor(thread, stack.close)
        finally:
            thread.shutdown(wait=False)
