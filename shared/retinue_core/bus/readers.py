"""Read a stream as an ordered log or as a shared queue, across broker restarts.

Both use raw pulls. nats-py's ordered consumer can take 18 s to notice a restart, and its `fetch`
mistakes a publisher's own `Status` header for the broker's.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable

import msgspec
from nats.aio.msg import Msg
from nats.js import api

from retinue_core.bus.connection import TRANSIENT, Bus, Unavailable
from retinue_core.bus.stores import Stores
from retinue_proto import limits

PULL_SECONDS = 5.0
LOG_BATCH = 256
LINGER_SECONDS = 0.01
STALE_LEADER_SECONDS = 15.0
IDLE_READER_SECONDS = 10.0  # The broker deletes the consumer of a log reader that died.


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

    def __init__(self, bus: Bus, stream: str, consumer: str, can_wait: Callable[[bytes], bool] | None = None) -> None:
        self._can_wait = can_wait
        self._lingering: asyncio.TimerHandle | None = None
        self._bus = bus
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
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
                self._owed = batch
                self._overdue = asyncio.get_running_loop().call_later(PULL_SECONDS + 2, self._break)
                # The pulls of one connection together must stay below the 64 MiB that the broker holds for it.
                most_bytes = self._bus.nats.max_payload + limits.MIB
                request = {"batch": batch, "max_bytes": most_bytes, "expires": int(PULL_SECONDS * 1e9)}
                await self._bus.publish(self._subject, msgspec.json.encode(request), self._inbox)
            await self._changed.wait()
        arrived, self._arrived = self._arrived, []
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
    name = stores.names.store(stream)
    failures = 0
    while True:
        consumer = None
        try:
            await expect_at_least(stores, stream, after, lambda: stores.last_sequence(stream))
            config = api.ConsumerConfig(
                filter_subject=subject,
                deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
                opt_start_seq=after + 1,
                ack_policy=api.AckPolicy.NONE,
                inactive_threshold=IDLE_READER_SECONDS,
                mem_storage=True,
                num_replicas=1,
            )
            consumer = (await stores.jetstream.add_consumer(name, config)).name
            async with _Puller(stores.bus, name, consumer, can_wait).listening() as puller:
                delivered = behind = 0
                while True:
                    batch = await puller.next(min(max(behind, 1), LOG_BATCH) if rest else LOG_BATCH)
                    delivered += len(batch)
                    if batch[-1].ordinal != delivered:
                        raise Unavailable("A delivery was lost on the way.")
                    # On a replica that is behind, the broker starts the consumer at that replica's end instead.
                    if not (batch := [delivery for delivery in batch if delivery.sequence > after]):
                        continue
                    after, behind, failures = batch[-1].sequence, batch[-1].behind, 0
                    yield batch
                    if rest and not behind:
                        await rest()
        except TRANSIENT as error:
            await stores.bus.back_off(failures, error)
            failures += 1
        finally:
            if consumer:
                await stores.bus.publish(f"$JS.API.CONSUMER.DELETE.{name}.{consumer}", b"", stores.bus.nats.new_inbox())


async def follow_queue(
    stores: Stores,
    stream: str,
    consumer: str,
    room: Callable[[], Awaitable[int]],
    subject: str | None = None,
    prepare: Callable[[], Awaitable[None]] | None = None,
) -> AsyncGenerator[list[Delivery], None]:
    """This reader's share of a queue. `room` says how many it can take. What it does not `acknowledge` comes again."""
    name = stores.names.store(stream)
    config = api.ConsumerConfig(
        durable_name=consumer,
        filter_subject=subject,
        ack_policy=api.AckPolicy.EXPLICIT,
        ack_wait=limits.REDELIVER_AFTER,
        max_ack_pending=-1,
    )
    failures = 0
    while True:
        began = time.monotonic()
        try:
            if prepare:
                await prepare()
            await stores.jetstream.add_consumer(name, config)
            async with _Puller(stores.bus, name, consumer).listening() as puller:
                while True:
                    yield await puller.next(await room())
        except TRANSIENT as error:
            if time.monotonic() - began > PULL_SECONDS:
                failures = 0  # An idle queue gives no other sign that it had recovered.
            await stores.bus.back_off(failures, error)
            failures += 1


async def acknowledge(bus: Bus, delivery: Delivery) -> None:
    await bus.publish(delivery.ack_subject, b"")
