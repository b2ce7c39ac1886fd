"""What the compiler does for threads. The scheduler and the worker enforce all of it, so the checks only save time."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable

from retinue_compiler.ownership import PROJECTION_SECONDS
from retinue_core.auth.tokens import identify
from retinue_core.bus.calls import ask
from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.service.api import handles
from retinue_proto import verbs
from retinue_proto.base import RetinueError
from retinue_proto.commands import DeleteThread
from retinue_proto.lines import thread_key
from retinue_proto.threads import Deleted, ThreadName, ThreadSummary

SETTLING_PAUSES = (0.02, 0.1, 0.4)


async def known_thread(bus: Bus, thread: str) -> ThreadSummary | None:
    """None for a new thread, and while the projection is away."""
    with contextlib.suppress(RetinueError, TimeoutError):
        async with asyncio.timeout(PROJECTION_SECONDS):
            return await ask(bus, verbs.THREAD_DESCRIBE, ThreadName(thread))
    return None


async def once_settled(thread: ThreadSummary | None, send: Callable[[], Awaitable[object]]) -> None:
    """A caller can have a turn's result before the thread's home has heard of it, and must not be told `busy`."""
    for pause in SETTLING_PAUSES if thread and not thread.is_live else ():
        try:
            await send()
        except RetinueError as error:
            if error.code != "busy":
                raise
            await asyncio.sleep(pause)
        else:
            return
    await send()


class ThreadVerbs:
    def __init__(self, stores: Stores, catalogs: Catalogs, commands: Commands) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._commands = commands

    @handles(verbs.THREAD_DELETE)
    async def _delete(self, request: ThreadName) -> Deleted:
        async def delete() -> None:
            asked = self._commands.ask(DeleteThread(thread_key(request.thread), secrets.token_hex(8)))
            if problem := (await asked.verdict).problem:
                raise RetinueError(problem.code, problem.message)

        if request.token is not None:
            await identify(self._stores, self._catalogs, request.token)
        await once_settled(await ask(self._stores.bus, verbs.THREAD_DESCRIBE, ThreadName(request.thread)), delete)
        return Deleted(request.thread)
