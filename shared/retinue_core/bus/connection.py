"""One connection to NATS: publishing within the broker's size limit, and requests that fail as soon as it drops."""

import asyncio
import contextlib
import itertools
import logging
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
import nats.errors
import nats.js.errors
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription

from retinue_core.bus.credentials import broker_urls, connect_options, explain_refusal, without_credentials
from retinue_core.bus.failover import Failover
from retinue_core.bus.nats_client import NatsClient
from retinue_core.config.settings import Settings
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.codec import NewerFormat
from retinue_proto.subjects import LEASES, PART_HEADER, SERVICE_INBOX_PREFIX, Names

CONNECT_TIMEOUT = 3.0
REQUEST_TIMEOUT = 3.0
PING_INTERVAL = 2  # A broker that hangs is left for another after three of these.
MOST_UNSENT_BYTES = 16 * limits.MIB
BULK_SECONDS = 120  # For all the parts of one message.
RETRY_DELAYS = (0.02, 0.1, 0.25, 0.5, 1.0)
NO_RESPONDERS = "503"
# JetStream's codes for a full server and a full account.
INSUFFICIENT_RESOURCES, ACCOUNT_FULL = 10023, 10002

T = TypeVar("T")
log = logging.getLogger(__name__)
# nats-py's upgrade to TLS makes asyncio warn of this whenever the broker closes a connection.
logging.getLogger("asyncio").addFilter(lambda record: "true from eof_received()" not in str(record.msg))


class Unavailable(RetinueError):
    """The broker or a service did not answer. The request may have been carried out all the same."""

    def __init__(self, message: str, err_code: int = 0) -> None:
        super().__init__("unavailable", message)
        self.err_code = err_code  # JetStream's, if it refused.


class NoResponders(Unavailable):
    """The broker says that nobody listens on the subject."""


def is_full_store(error: Exception) -> bool:
    """A full disk and a full stream share their code with other failures to store."""
    has_code = getattr(error, "err_code", None) in (INSUFFICIENT_RESOURCES, ACCOUNT_FULL)
    return has_code or any(words in str(error) for words in ("no space left", "maximum bytes exceeded"))


# What can go wrong while a broker restarts or elects a leader.
TRANSIENT = (Unavailable, nats.errors.Error, nats.js.errors.Error, TimeoutError, OSError)


@dataclass
class Assembly:
    """Joins the numbered parts of one sender's messages."""

    parts: list[bytes] = field(default_factory=list)

    def add(self, message: Msg) -> bytes | None:
        """The whole message, once this part completes it. One with a part missing is dropped."""
        label = message.headers.get(PART_HEADER) if message.headers else None
        if label is None:
            return message.data
        number, _, total = label.partition("/")
        if number == "1":
            self.parts = []
        if number == str(len(self.parts) + 1):
            self.parts.append(message.data)
        if total != str(len(self.parts)):
            return None
        whole, self.parts = b"".join(self.parts), []
        return whole


class _Request:
    __slots__ = ("assembly", "reply", "subject", "timer")

    def __init__(self, subject: str, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        self.subject, self.assembly = subject, Assembly()
        self.reply: asyncio.Future[bytes] = loop.create_future()
        self.timer = loop.call_later(timeout, self._expire, timeout, 0)

    def _expire(self, timeout: float, parts_before: int) -> None:
        if (parts := len(self.assembly.parts)) > parts_before:  # A large reply is on its way.
            self.timer = self.reply.get_loop().call_later(timeout, self._expire, timeout, parts)
        else:
            _fail(self.reply, f"No answer on {self.subject} within {timeout:g} s.")


class JetStreamError(msgspec.Struct):
    """The `error` in a reply of JetStream's API."""

    err_code: int = 0
    description: str = ""


class PublishAck(msgspec.Struct):
    seq: int = 0
    error: JetStreamError | None = None


class Bus:
    def __init__(self, namespace: str) -> None:
        self.names = Names(namespace)
        self.nats = NatsClient()
        self.closed = asyncio.Event()
        self.newer_format: NewerFormat | None = None  # Set with `closed`, if a subscriber met such a message.
        self.on_disconnect: set[Callable[[], None]] = set()
        self.on_reconnect: set[Callable[[], None]] = set()
        self.waits_for_room = True  # A service outlasts a full store. A command says so and ends.
        self.met_full_store = False
        self._remind_at = 0.0
        self._up = asyncio.Event()
        self._last_error: Exception | None = None
        self._reply_prefix = ""
        self._tickets = itertools.count()
        self._requests: dict[str, _Request] = {}
        self._connecting: asyncio.Timeout | None = None
        self._dial_again: Callable[..., Awaitable[Bus]] | None = None
        self._failover: Failover[Bus] | None = None
        self._watching: asyncio.Task[None] | None = None

    @classmethod
    async def connect(cls, settings: Settings, name: str, inbox_prefix: str = SERVICE_INBOX_PREFIX) -> "Bus":
        bus = await cls._dial(settings, name, inbox_prefix)

        async def dial_again(url: str, purpose: str = "probe", ping_interval: int = PING_INTERVAL) -> Bus:
            there = msgspec.structs.replace(settings, nats_url=url)
            return await cls._dial(there, purpose, inbox_prefix, ping_interval)

        bus._dial_again = dial_again
        if bus.is_clustered:
            # There may be thousands of clients, so they probe only when a call has failed.
            is_client = inbox_prefix != SERVICE_INBOX_PREFIX
            bus._failover = Failover(bus, dial_again, cls._reaches_services if is_client else cls._reaches_quorum)
            bus._watching = asyncio.create_task(bus._failover.run(only_on_suspicion=is_client))
        return bus

    @classmethod
    async def _dial(cls, settings: Settings, name: str, inbox_prefix: str, ping_interval: int = PING_INTERVAL) -> "Bus":
        if not settings.nats_url:
            raise RetinueError("invalid", "No broker is named. Set RETINUE_NATS_URL, or use `retinue up`.")
        bus = cls(settings.namespace)
        urls, credentials = broker_urls(settings.nats_url), connect_options(settings)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT) as bus._connecting:
                await bus.nats.connect(
                    random.sample(urls, len(urls)),
                    dont_randomize=True,  # So the server that has just failed is the last to be tried again.
                    name=f"retinue-{name}",
                    inbox_prefix=inbox_prefix,
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=0.1,  # type: ignore[arg-type]
                    ping_interval=ping_interval,
                    skip_subject_validation=True,  # Names are checked where they enter, once.
                    error_cb=bus._note_error,
                    disconnected_cb=bus._disconnected,
                    reconnected_cb=bus._reconnected,
                    closed_cb=bus._closed,
                    lame_duck_mode_cb=bus._leave_lame_duck,
                    **credentials,
                )
        except (*TRANSIENT, ValueError) as error:
            await bus.close()
            address = without_credentials(settings.nats_url)
            if refusal := explain_refusal(bus._last_error):
                raise RetinueError("forbidden", f"Cannot connect to NATS at {address}: {refusal}.") from None
            cause = str(bus._last_error or error) or "no answer"
            raise Unavailable(f"Cannot connect to NATS at {address} ({cause}). Is it running?") from None
        bus._connecting = None
        bus._up.set()
        bus._reply_prefix = bus.nats.new_inbox()
        await bus.listen(f"{bus._reply_prefix}.>", bus._take_reply)
        return bus

    @property
    def is_connected(self) -> bool:
        return self.nats.is_connected

    @property
    def is_cut_off(self) -> bool:
        """Whether the last probe through its server found no way to the rest of the cluster."""
        return self._failover is not None and self._failover.is_cut_off

    @property
    def is_clustered(self) -> bool:
        return self.nats.is_clustered

    @property
    def max_body(self) -> int:
        """The broker closes a connection for good if body and headers together pass its limit."""
        return self.nats.max_payload - limits.HEADER_ROOM

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()
        task = asyncio.current_task()
        assert task
        cancellations = task.cancelling()
        try:
            with contextlib.suppress(*TRANSIENT, RuntimeError):  # uvloop's, for a write to a socket that is closed.
                await self.nats.close()
        except asyncio.CancelledError:
            # nats-py cancels a reconnection, which cancels a future that its `close` then awaits.
            if task.cancelling() > cancellations:
                raise
            self.closed.set()

    async def subscribe(self, subject: str, take: Callable[[Msg], Awaitable[None]], queue: str = "") -> Subscription:
        return await self.nats.subscribe(subject, queue, take)

    async def listen(self, subject: str, take: Callable[[Msg], None]) -> Subscription:
        """Cheaper than `subscribe`, for a `take` that is quick."""
        return await self.nats.listen(subject, take)

    async def unsubscribe(self, subscription: Subscription) -> None:
        with contextlib.suppress(*TRANSIENT):
            await subscription.unsubscribe()

    async def publish(self, subject: str, body: bytes, reply: str = "", headers: dict[str, str] | None = None) -> None:
        """At most once: nothing is sent while the connection is down. A large body goes in numbered parts."""
        size = self.max_body
        if len(body) <= size:
            return await self._send(subject, body, reply, headers)
        starts = range(0, len(body), size)
        async with self._bulk_connection() as bulk:
            for number, start in enumerate(starts, 1):
                label = {PART_HEADER: f"{number}/{len(starts)}"}
                await bulk._send(subject, body[start : start + size], reply, label | (headers or {}))
        return None

    def announce(self, subject: str, body: bytes) -> None:
        """For a small message that may be lost. It never waits: while the broker is far behind, it is dropped."""
        if self.nats.is_connected and len(body) <= self.max_body and self.nats.unsent_bytes < MOST_UNSENT_BYTES:
            self.nats.send(subject, body, "")

    async def request(
        self,
        subject: str,
        body: bytes,
        headers: dict[str, str] | None = None,
        timeout: float = REQUEST_TIMEOUT,
        witness: str = "",
    ) -> bytes:
        """`witness` ends the reply's subject, so that another subscriber can see the reply too."""
        if len(body) > self.max_body:
            raise RetinueError(
                "oversized", f"The request is {len(body)} bytes, and the broker takes {self.max_body}. Send less."
            )
        if not self.is_connected:
            raise Unavailable("The connection to NATS is down.")
        inbox = f"{self._reply_prefix}.{next(self._tickets)}{witness}"
        request = self._requests[inbox] = _Request(subject, timeout)
        try:
            await self._send(subject, body, inbox, headers)
            return await request.reply
        except Unavailable:
            if self._failover:
                self._failover.suspicion.set()
            raise
        finally:
            request.timer.cancel()
            del self._requests[inbox]

    async def persist(self, operation: Callable[[], Awaitable[T]]) -> T:
        """Repeat an operation that is safe to repeat until the broker carries it out. Cancel to give up."""
        failures = 0
        while True:
            try:
                return await operation()
            except TRANSIENT as error:
                await self.back_off(failures, error)
                failures += 1

    async def back_off(self, failures: int, error: Exception) -> None:
        if is_full_store(error):
            self._note_full_store()
        elif failures == len(RETRY_DELAYS):
            log.warning("still waiting for an answer: %s", str(error) or type(error).__name__)
        await asyncio.sleep(RETRY_DELAYS[min(failures, len(RETRY_DELAYS) - 1)])
        await self._up.wait()

    @contextlib.asynccontextmanager
    async def _bulk_connection(self) -> AsyncIterator["Bus"]:
        """On a narrow link, all else would wait behind a large message, pings included. So it goes by itself.

        It keeps its place between what its sender publishes before and after.
        """
        bulk = None
        if self._dial_again and (server := self.nats.server):
            with contextlib.suppress(RetinueError):  # The account may allow no more connections.
                bulk = await self._dial_again(server, "bulk", BULK_SECONDS)
        if bulk is None:
            yield self
            return
        try:
            await self.nats.round_trip()
            with contextlib.suppress(*TRANSIENT):
                async with asyncio.timeout(BULK_SECONDS):
                    yield bulk
                    await bulk.nats.round_trip(BULK_SECONDS)
        finally:
            bulk.nats.discard_unsent()
            await bulk.close()

    async def _reaches_quorum(self, timeout: float) -> bool:
        """It writes, because a leader that has lost its followers goes on answering reads."""
        with contextlib.suppress(*TRANSIENT, RetinueError):
            reply = await self.request(f"$KV.{self.names.store(LEASES)}.probe", b"", timeout=timeout)
            error = msgspec.json.decode(reply, type=PublishAck).error
            return error is None or is_full_store(Unavailable(error.description, error.err_code))
        return False

    async def _reaches_services(self, timeout: float) -> bool:
        """A client has no JetStream, so it follows the services."""
        with contextlib.suppress(*TRANSIENT, RetinueError):
            return bool(await self.request(f"$SRV.PING.{self.names.namespace}-projection", b"", timeout=timeout))
        return False

    async def _leave_lame_duck(self) -> None:
        """Such a server has stopped its JetStream and takes no new connection, but keeps old ones for up to minutes."""
        log.warning("this NATS server is shutting down: leaving it")
        await self.nats.force_reconnect()

    def _note_full_store(self) -> None:
        if not self.waits_for_room:
            raise RetinueError("overloaded", "The broker's store is full. Give it more storage, and try again.")
        self.met_full_store = True
        if (now := time.monotonic()) >= self._remind_at:
            self._remind_at = now + limits.FULL_STORE_REMINDER
            log.error("the broker's store is full: work waits, and goes on once the broker has more storage")

    async def _send(self, subject: str, body: bytes, reply: str, headers: dict[str, str] | None) -> None:
        if not self.nats.is_connected:
            return
        if headers or not subject:
            await self.nats.publish(subject, body, reply, headers)
        elif self.nats.send(subject, body, reply):
            await self.nats.relieve()

    def _take_reply(self, message: Msg) -> None:
        if (request := self._requests.get(message.subject)) is None:
            return
        reply, assembly = request.reply, request.assembly
        if not message.data and message.headers and message.headers.get("Status") == NO_RESPONDERS:
            _fail(reply, "The service for this request is not running.", NoResponders)
        elif (body := assembly.add(message)) is not None and not reply.done():
            reply.set_result(body)

    async def _note_error(self, error: Exception) -> None:
        if isinstance(error, NewerFormat):  # What a callback raises ends here, and the process must not go on.
            self.newer_format = error
            self.closed.set()
            return
        previous, self._last_error = self._last_error, error
        if refusal := explain_refusal(error):
            if self._connecting is None:
                if refusal != explain_refusal(previous):
                    log.error("cannot reconnect to NATS: %s", refusal)
            elif not self._connecting.expired():
                self._connecting.reschedule(0)  # nats-py would go on trying.
            return
        for reply, subject in ((each.reply, each.subject) for each in self._requests.values()):
            if f'publish to "{subject}"'.lower() in str(error) and not reply.done():
                advice = "Check RETINUE_NAMESPACE, and that a service or `deploy` has the services' credentials."
                reply.set_exception(RetinueError("forbidden", f"The broker denies this user {subject}. {advice}"))
                return
        log.log(logging.WARNING if self.is_connected else logging.DEBUG, "NATS reported: %s", error)

    async def _disconnected(self) -> None:
        self._up.clear()
        for request in self._requests.values():
            _fail(request.reply, "The connection to NATS dropped.")
        for listener in list(self.on_disconnect):
            listener()

    async def _reconnected(self) -> None:
        log.info("reconnected to NATS")
        self._last_error = None
        self._up.set()
        for listener in list(self.on_reconnect):
            listener()

    async def _closed(self) -> None:
        self.closed.set()


def _fail(reply: asyncio.Future[bytes], message: str, kind: type[Unavailable] = Unavailable) -> None:
    if not reply.done():
        reply.set_exception(kind(message))
