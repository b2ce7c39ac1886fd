"""Carry verdicts from the scheduler to whoever sent the commands.

A verdict holds only once its commit is stored. As a rule the scheduler waits for the broker's acknowledgement and then
sends it. One sender of each append may be a witness instead: it is sent its verdicts ahead of the append, under a
token, and the acknowledgement goes to a subject that ends in that token and that both listen on. It saves a round trip.
"""

import itertools
import uuid
from collections.abc import Callable, Iterator, Sequence

import msgspec
from cachetools import FIFOCache
from nats.aio.msg import Msg

from retinue_core.bus.connection import Bus, PublishAck
from retinue_proto import codec, limits
from retinue_proto.commands import Verdict

OPEN_TOKENS = 1024  # A verdict or an acknowledgement whose other half is lost is forgotten after this many more.

_encode = msgspec.msgpack.Encoder().encode
_PROCESS = uuid.uuid4().hex[:12]
_tokens = itertools.count()
_decode_acknowledgement = msgspec.json.Decoder(PublishAck).decode


def runs_within(parts: Sequence[msgspec.Raw], size: int) -> Iterator[slice]:
    """Cut `parts` into runs of at most `size` bytes. A part that is larger stands alone."""
    start = total = 0
    for index, part in enumerate(parts):
        total += len(part)
        if total > size and index > start:
            yield slice(start, index)
            start, total = index, len(part)
    yield slice(start, len(parts))


async def send(bus: Bus, inbox: str, verdicts: list[Verdict]) -> None:
    encoded = [msgspec.Raw(_encode(verdict)) for verdict in verdicts]
    for run in runs_within(encoded, limits.BATCH_BYTES):
        await bus.publish(inbox, codec.pack(encoded[run]))


async def send_ahead(bus: Bus, inbox: str, verdicts: list[Verdict]) -> str:
    """Send verdicts before their append is stored. Returns the `witness` to pass to that append."""
    token = f"{_PROCESS}-{next(_tokens)}"
    await send(bus, f"{inbox}.{token}", verdicts)
    return f".{inbox.rpartition('.')[2]}.{token}"


class VerdictInbox:
    """`take` is given only verdicts that hold."""

    def __init__(self, bus: Bus, take: Callable[[Verdict], None]) -> None:
        self._bus, self._take = bus, take
        self.subject = bus.nats.new_inbox()
        # By token: verdicts that wait for their acknowledgement, or None once that has come.
        self._ahead: FIFOCache[str, list[Verdict] | None] = FIFOCache(OPEN_TOKENS)

    async def listen(self) -> None:
        prefix, _, name = self.subject.rpartition(".")
        await self._bus.listen(self.subject, self._take_held)
        await self._bus.listen(f"{self.subject}.*", self._take_ahead)
        await self._bus.listen(f"{prefix}.*.*.{name}.*", self._take_acknowledgement)

    def _take_held(self, message: Msg) -> None:
        for verdict in codec.unpack(message.data, list[Verdict]):
            self._take(verdict)

    def _take_ahead(self, message: Msg) -> None:
        waiting = self._ahead.setdefault(message.subject.rpartition(".")[2], [])
        if waiting is None:
            self._take_held(message)
        else:
            waiting += codec.unpack(message.data, list[Verdict])

    def _take_acknowledgement(self, message: Msg) -> None:
        if message.data and (ack := _decode_acknowledgement(message.data)).seq and not ack.error:
            token = message.subject.rpartition(".")[2]
            waiting, self._ahead[token] = self._ahead.get(token), None
            for verdict in waiting or ():
                self._take(verdict)
