"""What the scheduler relies on in JetStream, in memory: two logs, the fence, message ids and a snapshot."""

from types import SimpleNamespace

from retinue_core.bus.readers import Delivery
from retinue_core.bus.stores import Fenced
from retinue_proto import codec
from retinue_proto.subjects import Names


def at_once(coroutine):
    """Nothing here waits, so the product's coroutines need no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("it waited for something that the simulation does not provide")


class Broker:
    """It stands in for `Stores`, and for its bus, and for the module `checkpoints`."""

    def __init__(self, before_append):
        self._before_append = before_append
        self.names = Names("retinue")
        self.bus, self.is_clustered = self, False
        self.snapshot = None
        self.commands = []  # When each was stored, its sender, and its body.
        self.commits = []
        self._sequences = {}  # By message id.

    async def persist(self, operation):
        return await operation()

    async def pack(self, record):
        return codec.pack(record)

    async def unpack(self, body, shape):
        return codec.unpack(body, shape)

    async def append(self, subject, body, headers, witness):
        self._before_append()
        if sequence := self._sequences.get(headers.get("Nats-Msg-Id")):
            return sequence
        if int(headers.get("Nats-Expected-Last-Subject-Sequence", len(self.commits))) != len(self.commits):
            raise Fenced
        self.commits.append(body)
        self._sequences[headers.get("Nats-Msg-Id", object())] = len(self.commits)
        return len(self.commits)

    async def last_on(self, stream, subject):
        return len(self.commits)

    async def latest(self, key):
        return self.snapshot

    async def save(self, key, position, file):
        if not self.snapshot or position > self.snapshot.position:
            self.snapshot = SimpleNamespace(position=position, content=file.read())

    async def read(self, snapshot):
        yield snapshot.content

    async def follow_log(self, stream, subject, after):
        bodies = enumerate(self.commits[after:], after + 1)
        yield [Delivery(subject, body, None, "", sequence, sequence, 0.0, 0) for sequence, body in bodies]
