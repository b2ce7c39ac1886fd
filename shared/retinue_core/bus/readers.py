"""Read a stream as an ordered log or as a shared queue, across broker restarts.

Both use raw pulls. nats-py's ordered consumer can take 18 s to notice a restart, and its `fetch`
mistakes a publisher's own `Status` header for the broker's.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator

import msgspec
from nats.aio.msg import Msg

from retinue_core.bus.connection import TRANSIENT, Bus, JetStreamError, Unavailable
from retinue_core.bus.progress import Progress
from retinue_core.bus.storage import BrokerStorage
from retinue_core.bus.stores import Stores
from retinue_proto import limits, subjects
from retinue_proto.base import RetinueError

PULL_SECONDS = 5.0
LOG_BATCH = 256
LINGER_SECONDS = 0.01
STALE_LEADER_SECONDS = 15.0
IDLE_READER_SECONDS = 10.0  # The broker deletes the consumer of a log reader that died.
IDLE_ROUTE_SECONDS = 5 * limits.MINUTE  # And that of a route whose code no worker has any more.
TOO_MANY_CONSUMERS = 10026

log = logging.getLogger(__name__)


class LogWentBackwards(Exception):
    def __init__(self, stream: str, position: int, last: int) -> None:
        super().__init__(
            f"{stream} ends at {last}, but this service had already seen {position}: the broker's data is older "
            "than the service's. Going on could repeat side effects. Put the broker's current data back."
        )


class Delivery(msgspec.Struct, gc=False):
    subject: str
    body: bytes
    headers: dict[str, str] | None
    ack_subject: str
    sequence: int
    ordinal: int  # Counts this consumer's deliveries.
    stored_at: float
    behind: int  # How many messages were waiting after this one.


class _ConsumerConfig(msgspec.Struct, frozen=True):
    max_batch: int = 0  # The most that one pull may ask for, if the server has a limit. nats-py leaves it out.


class _Consumer(msgspec.Struct):
    name: str = ""
    stream_name: str = ""
    config: _ConsumerConfig = _ConsumerConfig()
    num_pending: int = 0
    num_ack_pending: int = 0
    error: JetStreamError | None = None


async def _ask_about_consumer(bus: Bus, subject: str, body: bytes = b"") -> _Consumer:
    consumer = msgspec.json.decode(await bus.request(f"$JS.API.CONSUMER.{subject}", body), type=_Consumer)
    if consumer.error:
        raise Unavailable(f"JetStream said of a consumer: {consumer.error.description}.", consumer.error.err_code)
    return consumer


async def _add_consumer(stores: Stores, reader: Progress) -> _Consumer:
    stream = stores.names.store(reader.stream)
    config: dict[str, object] = {"filter_subject": reader.subject} if reader.subject else {}
    if reader.consumer:
        subject = f"DURABLE.CREATE.{stream}.{reader.consumer}"
        config |= {
            "durable_name": reader.consumer,
            "ack_policy": "explicit",
            "ack_wait": int(limits.REDELIVER_AFTER * 1e9),
            "max_ack_pending": -1,
        }
        if reader.stream == subjects.WORK:
            config["inactive_threshold"] = int(IDLE_ROUTE_SECONDS * 1e9)
    else:
        subject = f"CREATE.{stream}"
        config |= {
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": reader.position + 1,
            "ack_policy": "none",
            "inactive_threshold": int(IDLE_READER_SECONDS * 1e9),
            "mem_storage": True,
            "num_replicas": 1,
        }
    try:
        consumer = await _ask_about_consumer(
            stores.bus, subject, msgspec.json.encode({"stream_name": stream, "config": config})
        )
    except Unavailable as error:
        if error.err_code == TOO_MANY_CONSUMERS and reader in stores.readers and not reader.refusal:
            await _note_too_few_consumers(stores, reader)
        raise
    reader.has_begun, reader.refusal = True, None
    return consumer


async def _note_too_few_consumers(stores: Stores, reader: Progress) -> None:
    """Waiting can help only if others hold the consumers, as a process that has just died does."""
    allowed = (await BrokerStorage(stores.bus).allowance(stores.replicas)).limits.max_consumers
    needed = sum(each.stream == reader.stream for each in stores.readers)
    stream, fix = stores.names.store(reader.stream), "Raise the NATS account's `max_consumers`."
    if 0 < allowed < needed:
        raise RetinueError(
            "invalid", f"This service needs {needed} consumers on {stream}, and may have {allowed}. {fix}"
        )
    reader.refusal = f"It can get no consumer on {stream}, since all that are allowed are in use. {fix}"
    log.error("%s", reader.refusal)


async def _delete_consumer(bus: Bus, consumer: _Consumer) -> None:
    await bus.publish(f"$JS.API.CONSUMER.DELETE.{consumer.stream_name}.{consumer.name}", b"", bus.nats.new_inbox())


async def count_waiting(stores: Stores, reader: Progress) -> int:
    """How many messages a reader has not finished with. It asks the broker, so the reader may be stuck."""
    if reader.consumer:
        queue = await _ask_about_consumer(stores.bus, f"INFO.{stores.names.store(reader.stream)}.{reader.consumer}")
        return queue.num_pending + queue.num_ack_pending
    # The reader's own consumer is deleted once it stops pulling.
    consumer = await _add_consumer(stores, Progress(reader.stream, reader.subject, position=reader.position))
    await _delete_consumer(stores.bus, consumer)
    return consumer.num_pending


def _delivery(message: Msg) -> Delivery:
    tokens = message.reply.split(".")
    # Newer servers put a domain and an account hash first.
    sequence, ordinal, nanoseconds, behind = map(int, tokens[5:9] if len(tokens) == 9 else tokens[7:11])
    return Delivery(
        message.subject, message.data, message.headers, message.reply, sequence, ordinal, nanoseconds / 1e9, behind
    )


class _Puller:
    """Keeps one pull open on a consumer, and hands over whatever has arrived without waiting for more.

    Only messages that `can_wait` are held, until one comes that cannot or LINGER_SECONDS have passed.
    """

    def __init__(
        self, bus: Bus, consumer: _Consumer, reader: Progress, can_wait: Callable[[bytes], bool] | None = None
    ) -> None:
        self._reader = reader
        self._max_batch = consumer.config.max_batch
        self._can_wait = can_wait
        self._lingering: asyncio.TimerHandle | None = None
        self._bus = bus
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{consumer.stream_name}.{consumer.name}"
        self._inbox = bus.nats.new_inbox()
        self._arrived: list[Delivery] = []
        self._changed = asyncio.Event()
        self._owed = 0
        self._broken = ""  # Why, if it is.
        self._overdue: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator["_Puller"]:
        subscription = await self._bus.listen(self._inbox, self._take)
        self._bus.on_disconnect.add(self._break)
        try:
            yield self
        finally:
            self._bus.on_disconnect.discard(self._break)
            self._pull_ended()
            await self._bus.unsubscribe(subscription)

    async def next(self, batch: int) -> list[Delivery]:
        while not self._arrived or self._lingering:
            if self._broken:
                raise Unavailable(self._broken)
            self._changed.clear()
            if not self._owed:
                self._owed = batch = min(batch, self._max_batch or batch)
                self._overdue = asyncio.get_running_loop().call_later(PULL_SECONDS + 2, self._break)
                # The pulls of one connection together must stay below the 64 MiB that the broker holds for it.
                most_bytes = self._bus.nats.max_payload + limits.MIB
                request = {"batch": batch, "max_bytes": most_bytes, "expires": int(PULL_SECONDS * 1e9)}
                await self._bus.publish(self._subject, msgspec.json.encode(request), self._inbox)
            await self._changed.wait()
            if not (self._arrived or self._broken):
                self._reader.moved(0)
        arrived, self._arrived = self._arrived, []
        self._reader.moved(arrived[-1].behind)
        return arrived

    def _take(self, message: Msg) -> None:
        if message.reply.startswith("$JS.ACK."):
            self._arrived.append(_delivery(message))
            self._owed -= 1
            if self._owed <= 0:
                self._pull_ended()
            elif self._can_wait and (self._lingering or len(self._arrived) == 1) and self._can_wait(message.data):
                self._lingering = self._lingering or asyncio.get_running_loop().call_later(LINGER_SECONDS, self._wake)
                return
        elif (headers := message.headers or {}).get("Description") == "Batch Completed":
            return  # It follows the last delivery of a pull, when the next pull may already be open.
        else:
            ran_out = headers.get("Status") == "408" or "MaxBytes" in headers.get("Description", "")
            lost_some = headers.get("Nats-Pending-Messages", str(self._owed)) != str(self._owed)
            if lost_some or not ran_out:
                self._broken = f"A pull ended with {headers.get('Status')} {headers.get('Description', '')}."
            self._pull_ended()
        self._wake()

    def _wake(self) -> None:
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None
        self._changed.set()

    def _pull_ended(self) -> None:
        self._owed = 0
        if self._overdue:
            self._overdue.cancel()

    def _break(self) -> None:
        self._broken = "The consumer stopped answering."
        self._wake()


async def expect_at_least(stores: Stores, stream: str, position: int, read_end: Callable[[], Awaitable[int]]) -> int:
    """The log's end, or LogWentBackwards. In a cluster, a leader that was just deposed can give a stale answer."""
    give_up_at = time.monotonic() + STALE_LEADER_SECONDS * stores.bus.is_clustered
    while (end := await read_end()) < position:
        if time.monotonic() >= give_up_at:
            raise LogWentBackwards(stores.names.store(stream), position, end)
        await asyncio.sleep(0.25)
    return end


async def follow_log(
    stores: Stores,
    stream: str,
    subject: str,
    after: int,
    rest: Callable[[], Awaitable[None]] | None = None,
    can_wait: Callable[[bytes], bool] | None = None,
) -> AsyncGenerator[list[Delivery], None]:
    """Every message of `subject` past the sequence `after`, in order and once, for ever.

    With `rest`, it awaits that each time it has caught up, and the broker sends nothing meanwhile.
    A message whose body `can_wait` may be held a moment, to come with the next.
    """
    reader, failures = Progress(stream, subject, position=after), 0
    with _listed(stores, reader):
        while True:
            consumer = None
            try:
                await expect_at_least(stores, stream, reader.position, lambda: stores.last_sequence(stream))
                consumer = await _add_consumer(stores, reader)
                async with _Puller(stores.bus, consumer, reader, can_wait).listening() as puller:
                    delivered = behind = 0
                    while True:
                        batch = await puller.next(min(max(behind, 1), LOG_BATCH) if rest else LOG_BATCH)
                        delivered += len(batch)
                        if batch[-1].ordinal != delivered:
                            raise Unavailable("A delivery was lost on the way.")
                        # On a replica that is behind, the broker starts the consumer at that replica's end instead.
                        if not (batch := [delivery for delivery in batch if delivery.sequence > reader.position]):
                            continue
                        last, behind, failures = batch[-1].sequence, batch[-1].behind, 0
                        yield batch
                        reader.position = last
                        if rest and not behind:
                            await rest()
            except TRANSIENT as error:
                await stores.bus.back_off(failures, error)
                failures += 1
            finally:
                if consumer:
                    await _delete_consumer(stores.bus, consumer)


async def follow_queue(
    stores: Stores,
    stream: str,
    consumer: str,
    room: Callable[[], Awaitable[int]],
    subject: str | None = None,
    prepare: Callable[[], Awaitable[None]] | None = None,
) -> AsyncGenerator[list[Delivery], None]:
    """This reader's share of a queue. `room` says how many it can take. What it does not `acknowledge` comes again."""
    reader, failures = Progress(stream, subject, consumer), 0
    with _listed(stores, reader):
        while True:
            began = time.monotonic()
            try:
                if prepare:
                    await prepare()
                async with _Puller(stores.bus, await _add_consumer(stores, reader), reader).listening() as puller:
                    while True:
                        yield await puller.next(await room())
            except TRANSIENT as error:
                if time.monotonic() - began > PULL_SECONDS:
                    failures = 0  # An idle queue gives no other sign that it had recovered.
                await stores.bus.back_off(failures, error)
                failures += 1


def is_following(stores: Stores, *consumers: str) -> bool:
    """Whether each of these queues has a reader here that has got its consumer. Any thread may ask."""
    return {reader.consumer for reader in list(stores.readers) if reader.has_begun}.issuperset(consumers)


@contextlib.contextmanager
def _listed(stores: Stores, reader: Progress) -> Iterator[None]:
    stores.readers.add(reader)
    try:
        yield
    finally:
        stores.readers.discard(reader)


async def acknowledge(bus: Bus, delivery: Delivery) -> None:
    await bus.publish(delivery.ack_subject, b"")
