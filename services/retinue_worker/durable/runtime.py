"""What every attempt on one worker shares."""

import asyncio
import functools
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Protocol

from retinue_core.bus.blobs import BlobStore
from retinue_core.project.registry import Registry
from retinue_proto.catalog import Catalog, Source
from retinue_proto.commands import Command, Verdict
from retinue_proto.logs import LogRecord
from retinue_proto.streams import StreamEvent
from retinue_proto.work import HistoryQuery, TaskHistory
from retinue_worker.durable.journal import JournalCache
from retinue_worker.durable.paces import Paces


class Pending(Protocol):
    """A command on its way. `stored` is done once it is durable, and `verdict` once it is committed."""

    stored: asyncio.Future[None]
    verdict: asyncio.Future[Verdict]


class Link(Protocol):
    """All that the durable layer needs of the other services. The host's goes through the broker."""

    namespace: str
    blobs: BlobStore

    def ask(self, command: Command, expects_more: bool = False) -> Pending:
        """If it `expects_more`, it waits a moment to go with the session's next command, or until `hurry`."""

    def hurry(self, session: str) -> None: ...

    def tell(self, command: Command, is_urgent: bool = True) -> asyncio.Future[None]:
        """Done once the command is durable. Commands of one session are decided in the order given."""

    def announce(self, event: StreamEvent) -> None:
        """Send the event to whoever follows the session's stream just now. It is not stored."""

    def log(self, record: LogRecord) -> None: ...

    async def history(self, query: HistoryQuery) -> TaskHistory: ...

    async def catalog(self, digest: str) -> Catalog: ...

    async def source(self, source_id: str) -> Source | None: ...

    def has_lapsed_since(self, moment: float) -> bool:
        """Whether the scheduler may have given this worker up since that reading of the monotonic clock."""


@dataclass
class Runtime:
    name: str  # New for each process, so that a restarted worker is never taken for the one that died.
    link: Link
    registry: Registry
    threads: Executor
    clients: tuple[object, ...]  # What the layers above keep for the life of the worker, one of each class.
    journals: JournalCache = field(default_factory=JournalCache)
    paces: Paces = field(default_factory=Paces)
    is_draining: bool = False

    @functools.cached_property
    def client_of(self) -> dict[type, object]:
        return {kind: client for client in self.clients for kind in type(client).__mro__}
