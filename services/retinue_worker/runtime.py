"""What every attempt on one worker shares."""

import asyncio
import contextvars
import functools
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.project.registry import Registry
from retinue_worker.heartbeat import Heart
from retinue_worker.journal import JournalCache
from retinue_worker.mcp_clients import McpClients
from retinue_worker.models.providers import Providers


@dataclass
class Runtime:
    name: str  # New for each process, so that a restarted worker is never taken for the one that died.
    stores: Stores
    commands: Commands
    catalogs: Catalogs
    registry: Registry
    heart: Heart
    threads: ThreadPoolExecutor
    mcp: McpClients
    providers: Providers = field(default_factory=Providers)
    journals: JournalCache = field(default_factory=JournalCache)
    is_draining: bool = False

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the user's function, on a thread if it is not async. Whatever it raises is an Exception."""
        try:
            if inspect.iscoroutinefunction(function):
                return await function(*args, **kwargs)
            work = functools.partial(contextvars.copy_context().run, _call_in_thread, function, args, kwargs)
            result = await asyncio.get_running_loop().run_in_executor(self.threads, work)
            return await result if inspect.isawaitable(result) else result
        except (Exception, asyncio.CancelledError, GeneratorExit):
            raise
        except BaseException as error:  # Such as SystemExit, which would end the worker.
            raise RuntimeError(f"it raised {error!r}") from error


def _call_in_thread(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # A future cannot carry it, and its waiter would hang.
        raise RuntimeError("it raised StopIteration") from error
