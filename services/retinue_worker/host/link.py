"""The durable layer's way to the other services, through the broker."""

import itertools

import msgspec

from retinue_core.bus import session_logs
from retinue_core.bus.blobs import BlobStore
from retinue_core.bus.commands import Commands
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.sources import read_source
from retinue_proto import codec
from retinue_proto.catalog import Source
from retinue_proto.logs import LogRecord
from retinue_proto.streams import StreamEvent
from retinue_proto.work import HistoryQuery, TaskHistory
from retinue_worker.host.heartbeat import HeartbeatSender

# Short at first, in case the projection died with the request. Then long enough for the longest transcript.
FIRST_QUERY_SECONDS = (3.0, 10.0)
LAST_QUERY_SECONDS = 30.0

_encode = msgspec.json.Encoder().encode


class ReadingLink:
    """The part of a Link that only reads. A dry run of a deploy uses it alone."""

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self.namespace = stores.names.namespace
        self.blobs: BlobStore = stores.blobs
        self.catalog = Catalogs(stores).pinned

    async def source(self, source_id: str) -> Source | None:
        return await read_source(self._stores, source_id)

    async def history(self, query: HistoryQuery) -> TaskHistory:
        bus, body = self._stores.bus, codec.pack(query)
        patience = itertools.chain(FIRST_QUERY_SECONDS, itertools.repeat(LAST_QUERY_SECONDS))
        reply = await bus.persist(lambda: bus.request(bus.names.recall, body, timeout=next(patience)))
        return codec.unpack(reply, TaskHistory)


class BrokerLink(Commands, ReadingLink):
    def __init__(self, stores: Stores, heartbeat: HeartbeatSender) -> None:
        Commands.__init__(self, stores)
        ReadingLink.__init__(self, stores)
        self.has_lapsed_since = heartbeat.has_lapsed_since

    def announce(self, event: StreamEvent) -> None:
        self._stores.bus.announce(self._stores.names.text(event.session), _encode(event))

    def log(self, record: LogRecord) -> None:
        session_logs.publish(self._stores, record)
