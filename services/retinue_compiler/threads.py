"""Look a thread up, and delete one."""

import asyncio
import contextlib

from retinue_compiler.ownership import PROJECTION_SECONDS, deliver_to_line
from retinue_core.auth.tokens import identify
from retinue_core.bus.calls import ask
from retinue_core.bus.commands import Commands
from retinue_core.bus.connection import Bus, Unavailable
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.service.api import handles
from retinue_core.service.callers import nonce_of_call
from retinue_proto import verbs
from retinue_proto.base import RetinueError
from retinue_proto.commands import DeleteThread
from retinue_proto.lines import thread_key
from retinue_proto.threads import Deleted, ThreadName, ThreadSummary


async def known_thread(bus: Bus, thread: str) -> ThreadSummary | None:
    """None for a new thread, and while the projection is away. A turn's worker checks it again."""
    with contextlib.suppress(RetinueError, TimeoutError):
        async with asyncio.timeout(PROJECTION_SECONDS):
            return await ask(bus, verbs.THREAD_DESCRIBE, ThreadName(thread))
    return None


class ThreadVerbs:
    def __init__(self, stores: Stores, catalogs: Catalogs, commands: Commands) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._commands = commands

    @handles(verbs.THREAD_DELETE)
    async def _delete(self, request: ThreadName) -> Deleted:
        if request.token is not None:
            await identify(self._stores, self._catalogs, request.token)
        thread = await ask(self._stores.bus, verbs.THREAD_DESCRIBE, ThreadName(request.thread))
        command = DeleteThread(thread_key(request.thread), nonce_of_call())
        if not await deliver_to_line(self._commands, command, not thread.is_live):
            raise Unavailable("No scheduler has answered. The thread is deleted when one runs, if it is idle then.")
        return Deleted(request.thread)
