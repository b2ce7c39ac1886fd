"""A namespace's streams and buckets on JetStream."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Generic, TypeVar

import msgspec
from nats.js import JetStreamContext, errors
from nats.js.kv import KeyValue

from retinue_core.bus.blobs import Blobs
from retinue_core.bus.clock import broker_clock
from retinue_core.bus.connection import (
    REQUEST_TIMEOUT,
    TRANSIENT,
    Bus,
    JetStreamError,
    PublishAck,
    Unavailable,
)
from retinue_core.bus.progress import Progress
from retinue_core.bus.provisioning import Provisioner
from retinue_proto import codec, subjects
from retinue_proto.base import Blob, RetinueError
from retinue_proto.catalog import Layout, Lease, NoticeProgress, RetryClaim, Source, TokenHolder
from retinue_proto.retention import Checkpoint, Pruning
from retinue_proto.schedules import ScheduleStates

OPEN_TIMEOUT = 10.0
CLUSTER_REPLICAS = 3
WRONG_LAST_SEQUENCE = 10071
TRIM_SLICE = 256
NO_MESSAGE = 10037
NO_LEADER = 10008
LAYOUT = "layout"

T = TypeVar("T")
log = logging.getLogger(__name__)


class Fenced(Exception):
    """Somebody else wrote first."""


class _StreamState(msgspec.Struct, frozen=True):
    last_seq: int = 0


class _Cluster(msgspec.Struct):
    leader: str = ""


class _StreamInfo(msgspec.Struct):
    state: _StreamState = _StreamState()
    ts: datetime | None = None  # When it was made. nats-server 2.9 does not say.
    error: JetStreamError | None = None
    cluster: _Cluster | None = None


class StoredMessage(msgspec.Struct):
    subject: str
    seq: int
    data: bytes = b""
    hdrs: bytes = b""
    headers: dict[str, str] | None = None  # Read from `hdrs`.


class _MessageReply(msgspec.Struct):
    message: StoredMessage | None = None
    error: JetStreamError | None = None


_decode_message = msgspec.json.Decoder(_MessageReply).decode
_decode_info = msgspec.json.Decoder(_StreamInfo).decode
_decode_ack = msgspec.json.Decoder(PublishAck).decode


class Bucket(Generic[T]):
    """A key-value bucket of one kind of record."""

    def __init__(self, values: KeyValue, shape: type[T]) -> None:
        self._values = values
        self._shape = shape

    async def read(self, key: str) -> tuple[T | None, int]:
        """The record and its revision, which is 0 if there is none."""
        try:
            entry = await self._values.get(key)
        except errors.KeyNotFoundError:
            return None, 0
        return codec.unpack(entry.value or b"", self._shape), entry.revision or 0

    async def keys(self) -> list[str]:
        try:
            async with asyncio.timeout(OPEN_TIMEOUT):  # The listing stalls if the broker restarts under it.
                return await self._values.keys()
        except errors.NoKeysError:
            return []

    async def write(self, key: str, record: T) -> None:
        await self._values.put(key, codec.pack(record))

    async def swap(self, key: str, record: T, revision: int) -> int:
        """Write unless the key has moved on from `revision`, and return its new revision."""
        try:
            return await self._values.update(key, codec.pack(record), revision)
        except errors.KeyWrongLastSequenceError:
            raise Fenced from None

    async def upgrade(self, key: str) -> None:
        """Write a record again in today's format, unless it is in that already."""
        entry = await self._values.get(key)
        if entry.value and codec.format_of(entry.value) < codec.FORMAT:
            await self._values.update(key, codec.pack(codec.unpack(entry.value, self._shape)), entry.revision)


class Stores:
    blobs: Blobs
    partitions: int
    layouts: Bucket[Layout]
    catalog: Bucket[Blob]
    sources: Bucket[Source]
    tokens: Bucket[TokenHolder]
    leases: Bucket[Lease]
    checkpoints: Bucket[Checkpoint]
    pruning: Bucket[Pruning]
    notices: Bucket[NoticeProgress]
    retries: Bucket[RetryClaim]
    schedules: Bucket[ScheduleStates]

    def __init__(self, bus: Bus, replicas: int | None = None) -> None:
        self.bus = bus
        self.replicas = replicas or (CLUSTER_REPLICAS if bus.is_clustered else 1)
        self.names = bus.names
        self.readers: set[Progress] = set()
        self.jetstream: JetStreamContext = bus.nats.jetstream(timeout=REQUEST_TIMEOUT)
        self._provisioner = Provisioner(bus, self.jetstream, self.replicas)

    @classmethod
    async def open(cls, bus: Bus, partitions: int, replicas: int | None = None) -> "Stores":
        """Create whatever is missing. `partitions` and `replicas` count only when the namespace is new."""
        stores, refusal, code = cls(bus, replicas), "", 0

        async def create() -> None:
            nonlocal refusal, code
            try:
                await stores._create(partitions)
            except errors.APIError as error:
                refusal, code = f"{error.description}.", error.err_code or 0
                raise
            except Unavailable as error:
                if error.err_code:
                    refusal, code = error.message, error.err_code
                raise

        try:
            async with asyncio.timeout(OPEN_TIMEOUT):
                await bus.persist(create)
        except TimeoutError:
            if refusal:
                raise Unavailable(f"JetStream refused to set up the namespace: {refusal}", code) from None
            raise Unavailable(
                "JetStream did not set up the namespace. It must be enabled for this account, "
                "and RETINUE_NATS_USER and RETINUE_NATS_PASSWORD must be the services' credentials."
            ) from None
        return stores

    async def _create(self, partitions: int) -> None:
        await self._provisioner.create_missing()
        catalog = await self._bucket(subjects.CATALOG)
        self.catalog, self.layouts = Bucket(catalog, Blob), Bucket(catalog, Layout)
        self.schedules = Bucket(catalog, ScheduleStates)
        self.sources = Bucket(await self._bucket(subjects.SOURCES), Source)
        self.tokens = Bucket(await self._bucket(subjects.TOKENS), TokenHolder)
        self.leases = Bucket(await self._bucket(subjects.LEASES), Lease)
        self.notices = Bucket(await self._bucket(subjects.NOTICES), NoticeProgress)
        self.retries = Bucket(await self._bucket(subjects.RETRIES), RetryClaim)
        checkpoints = await self._bucket(subjects.CHECKPOINTS)
        self.checkpoints, self.pruning = Bucket(checkpoints, Checkpoint), Bucket(checkpoints, Pruning)
        objects = await self.jetstream.object_store(self.names.store(subjects.BLOBS))
        self.blobs = Blobs(self.bus, self.jetstream, objects)
        while (layout := (await self.layouts.read(LAYOUT))[0]) is None:
            with contextlib.suppress(Fenced):
                await self.layouts.swap(LAYOUT, Layout(partitions), 0)
        self.partitions = layout.partitions
        await self.read_clock()

    async def ensure_work_queue(self) -> None:
        await self._provisioner.ensure_work_queue()

    async def _bucket(self, name: str) -> KeyValue:
        return await self.jetstream.key_value(self.names.store(name))

    async def last_sequence(self, stream: str) -> int:
        return (await self._info(stream)).state.last_seq

    async def read_clock(self) -> None:
        """Set `broker_clock` by the server that stamps commands."""
        asked_at = time.monotonic()
        if reading := (await self._info(subjects.COMMANDS)).ts:
            broker_clock.adjust(reading.timestamp(), asked_at)

    async def _info(self, stream: str) -> _StreamInfo:
        """Every read of the API begins with it, and nats-py takes longer over the reply than the broker does."""
        info = _decode_info(await self.bus.request(f"$JS.API.STREAM.INFO.{self.names.store(stream)}", b""))
        if info.error:
            raise Unavailable(f"JetStream said of {self.names.store(stream)}: {info.error.description}.")
        if info.cluster and not info.cluster.leader:
            # Any replica that knows of no leader answers for itself, however far behind it is.
            raise Unavailable(f"{self.names.store(stream)} has no leader.", NO_LEADER)
        return info

    async def last_on(self, stream: str, subject: str) -> int:
        """The sequence of a subject's last message, or 0."""

        async def read() -> int:
            try:
                return (await self.jetstream.get_last_msg(self.names.store(stream), subject)).seq or 0
            except errors.NotFoundError:
                return 0

        return await self.bus.persist(read)

    async def first_on(self, stream: str, subject: str, after: int = 0) -> int | None:
        try:
            return (await self.jetstream.get_msg(self.names.store(stream), after + 1, subject, next=True)).seq
        except errors.NotFoundError:
            return None

    async def message_at(self, stream: str, sequence: int, or_next: bool = False) -> StoredMessage | None:
        """Its headers read as a subscriber's do. nats-py's `get_msg` has another parser, which mangles UTF-8."""
        subject = f"$JS.API.STREAM.MSG.GET.{self.names.store(stream)}"
        query = b'{"seq":%d,"next_by_subj":">"}' if or_next else b'{"seq":%d}'
        reply = _decode_message(await self.bus.request(subject, query % sequence))
        if reply.error and reply.error.err_code != NO_MESSAGE:
            raise Unavailable(f"JetStream said of {self.names.store(stream)}: {reply.error.description}.")
        if reply.message:
            with contextlib.suppress(IndexError, UnicodeDecodeError):
                reply.message.headers = await self.bus.nats._process_headers(reply.message.hdrs)
        return reply.message

    async def trim(self, stream: str, subject: str, before: int) -> None:
        """Delete a subject's messages below a sequence. The broker takes no appends meanwhile, so it gets breaks."""
        while (first := await self.first_on(stream, subject)) and first < before:
            began = time.monotonic()
            # The bound is never 0 or 1, which the broker reads as none at all.
            await self.jetstream.purge_stream(self.names.store(stream), min(first + TRIM_SLICE, before), subject)
            await asyncio.sleep(time.monotonic() - began)

    async def until_swapped(self, read_and_swap: Callable[[], Awaitable[T]]) -> T:
        while True:
            with contextlib.suppress(Fenced):
                return await self.bus.persist(read_and_swap)

    async def append(self, subject: str, body: bytes, headers: dict[str, str] | None = None, witness: str = "") -> int:
        """Store one message, and return its sequence."""
        ack = _decode_ack(await self.bus.request(subject, body, headers, witness=witness))
        if ack.error is None:
            return ack.seq
        if ack.error.err_code == WRONG_LAST_SEQUENCE:
            raise Fenced
        raise Unavailable(f"JetStream did not store the message: {ack.error.description}.", ack.error.err_code)

    async def append_with_values(self, subject: str, record: object) -> None:
        """For a record that is the first to name the large values in it."""
        async with self.blobs.naming(codec.pack(record)):
            await self.append(subject, await self.pack(record))

    async def pack(self, record: object) -> bytes:
        """A record as one message, by way of the Object Store if it is too large."""
        body = codec.pack(record)
        return body if len(body) <= self.bus.max_body else codec.pack_stored(await self.blobs.put(body))

    async def unpack(self, body: bytes, shape: type[T]) -> T:
        record = codec.unpack_or_blob(body, shape)
        return codec.unpack(await self.blobs.get(record), shape) if isinstance(record, Blob) else record

    async def set_aside(self, source: str, body: bytes, error: Exception) -> None:
        """Keep a message that can never be processed where an operator can read it."""
        log.error("set a message aside in %s", self.names.store(subjects.ASIDE), exc_info=error)
        with contextlib.suppress(*TRANSIENT, RetinueError):
            await self.append(self.names.set_aside(source), body[: self.bus.max_body])
