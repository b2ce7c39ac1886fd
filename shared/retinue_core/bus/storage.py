"""How much the broker can still store, from whatever it lets the services' account see."""

import asyncio
import contextlib
import logging
import shutil
import time
from pathlib import Path

import msgspec
from nats.aio.msg import Msg
from nats.js.errors import NotFoundError

from retinue_core.bus.connection import Bus, JetStreamError, Unavailable
from retinue_core.bus.waits import wait_at_most
from retinue_proto import limits
from retinue_proto.subjects import BLOB_STREAM, COMMANDS, COMMITS, SERVER_REPORTS

REPORT_SECONDS = 0.5

log = logging.getLogger(__name__)


class Space(msgspec.Struct, frozen=True):
    what: str
    size: int
    free: int

    @property
    def spare(self) -> float:
        """What new requests may take. The rest is for the work that is running."""
        return self.free - self.reserve

    @property
    def reserve(self) -> float:
        return min(limits.STORE_RESERVE_BYTES, limits.STORE_RESERVE_SHARE * self.size)

    def __str__(self) -> str:
        return f"{self.what} has {max(self.free, 0) / limits.MIB:,.1f} of {self.size / limits.MIB:,.1f} MiB left"


class _Limits(msgspec.Struct):
    max_storage: int = -1


class AccountLimits(_Limits):
    max_memory: int = -1
    max_streams: int = -1
    max_consumers: int = -1  # On each stream.
    max_bytes_required: bool = False
    memory_max_stream_bytes: int = -1
    storage_max_stream_bytes: int = -1


class Allowance(msgspec.Struct):
    """An account's limits and use. One with tiers has these for each number of replicas."""

    storage: int = 0
    reserved_storage: int = 0
    streams: int = 0
    limits: AccountLimits = msgspec.field(default_factory=AccountLimits)
    is_tier: bool = False


class _Account(Allowance):
    tiers: dict[str, Allowance] = {}
    error: JetStreamError | None = None


class _Config(_Limits):
    sync_always: bool = False


class _Cluster(msgspec.Struct):
    cluster_size: int = 1


class _JetStream(msgspec.Struct):
    config: _Config = msgspec.field(default_factory=_Config)
    meta_cluster: _Cluster = msgspec.field(default_factory=_Cluster)
    storage: int = 0


class _Server(msgspec.Struct):
    name: str
    ver: str


class ServerReport(msgspec.Struct):
    server: _Server
    data: _JetStream


class BrokerStorage:
    def __init__(self, bus: Bus, store_dir: Path | None = None) -> None:
        self._bus = bus
        self._store_dir = store_dir
        self._hidden_until = 0.0

    async def allowance(self, replicas: int) -> Allowance:
        account = await self._account()
        if not account.tiers:
            return account
        if tier := account.tiers.get(f"R{replicas}"):
            return msgspec.structs.replace(tier, is_tier=True)
        return Allowance()  # The broker refuses a new stream, and says why.

    async def spaces(self) -> list[Space]:
        """Every limit that can be seen. There may be none."""
        account = await self._account()
        tiers: list[Allowance] = [*account.tiers.values()] or [account]
        sizes: list[tuple[str, _Limits, int]] = [("the account's store", tier.limits, tier.storage) for tier in tiers]
        sizes += [(f"the store of {r.server.name}", r.data.config, r.data.storage) for r in await self.servers()]
        spaces = [Space(what, most.max_storage, most.max_storage - used) for what, most, used in sizes]
        if any(tier.limits.max_bytes_required for tier in tiers):
            spaces += await self._streams()
        if self._store_dir:
            try:
                disk = shutil.disk_usage(self._store_dir)
                spaces.append(Space("the broker's disk", disk.total, disk.free))
            except OSError as error:
                log.warning("cannot measure the disk of RETINUE_STORE_DIR: %s", error)
        return [space for space in spaces if space.size > 0]

    async def _account(self) -> _Account:
        """Unlike nats-py's requests, this fails at once if it is denied."""
        account = msgspec.json.decode(await self._bus.request("$JS.API.INFO", b""), type=_Account)
        if account.error:
            raise Unavailable(f"The broker said: {account.error.description}.", account.error.err_code)
        return account

    async def _streams(self) -> list[Space]:
        """The space in each stream that running work writes to."""
        spaces = []
        for name in map(self._bus.names.store, (COMMANDS, COMMITS, BLOB_STREAM)):
            with contextlib.suppress(NotFoundError):
                info = await self._bus.nats.jetstream().stream_info(name)
                size = info.config.max_bytes or 0
                spaces.append(Space(f"the stream {name}", size, size - info.state.bytes))
        return spaces

    async def servers(self) -> list[ServerReport]:
        """Empty unless the system account exports its reports to ours."""
        if time.monotonic() < self._hidden_until:
            return []
        reports: list[ServerReport] = []
        complete = asyncio.Event()

        async def take(message: Msg) -> None:
            with contextlib.suppress(msgspec.DecodeError):  # Such as the notice that nobody answers.
                reports.append(msgspec.json.decode(message.data, type=ServerReport))
            if len(reports) >= max((report.data.meta_cluster.cluster_size for report in reports), default=0):
                complete.set()

        inbox = self._bus.nats.new_inbox()
        subscription = await self._bus.subscribe(inbox, take)
        try:
            await self._bus.publish(SERVER_REPORTS, b"", inbox)
            await wait_at_most(REPORT_SECONDS, complete)
        finally:
            await self._bus.unsubscribe(subscription)
        if not self._bus.is_connected:
            raise Unavailable("The connection to NATS dropped.")
        if not reports:
            self._hidden_until = time.monotonic() + limits.HIDDEN_REPORTS_PERIOD
        return reports

    async def queue_bytes(self) -> int | None:
        """The size for INTAKE, which must not fill the store while no compiler is there to close it."""
        shares = [int(limits.QUEUED_REQUEST_SHARE * space.size) for space in await self.spaces()]
        return min(limits.QUEUED_REQUEST_BYTES, max(min(shares), 2 * limits.BRIEF_BYTES)) if shares else None
