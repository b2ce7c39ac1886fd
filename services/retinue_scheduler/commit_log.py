"""One partition of COMMITS: recover it from a snapshot and the log after it, then append to it behind a fence."""

import contextlib
import io
import uuid

import msgspec

from retinue_core.bus.readers import expect_at_least, follow_log
from retinue_core.bus.stores import Stores
from retinue_core.retention import checkpoints
from retinue_core.service.eviction import AmortizedSweep
from retinue_proto import codec, limits, subjects
from retinue_proto.base import RetinueError
from retinue_proto.commands import Letter
from retinue_proto.events import AnyCommit, Append, Commit, LimitCommit, LineCommit
from retinue_proto.retention import Checkpoint
from retinue_scheduler.kernel.apply import apply
from retinue_scheduler.kernel.limiters import apply_limit
from retinue_scheduler.kernel.lines import apply_line
from retinue_scheduler.kernel.state import State


class Snapshot(msgspec.Struct):
    """It is stored, so the kernel's state is part of the format."""

    state: State
    epoch: int = 0
    consumed: int = 0
    outbox: list[Letter] = []


class CommitLog:
    def __init__(self, stores: Stores, partition: int) -> None:
        self._stores = stores
        self._subject = stores.names.commits(partition)
        self._key = subjects.partition_key(partition)
        self._writer = ""
        self._tail_bytes = self._snapshot_bytes = 0
        self.head = 0  # The latest sequence of the partition that this process has seen, across epochs.
        self.epoch = 0
        self.consumed = 0
        self.outbox: list[Letter] = []  # As the log has it.

    @property
    def needs_snapshot(self) -> bool:
        """Snapshots then cost in proportion to the log, and a replay about what loading one does."""
        return self._tail_bytes > max(limits.SNAPSHOT_TAIL_BYTES, self._snapshot_bytes // 4)

    async def take_over(self) -> State:
        """Rebuild the state, and open a new epoch. From then on, any earlier owner's append raises Fenced."""
        while True:
            checkpoint = await checkpoints.latest(self._stores, self._key)
            try:
                state = await self._recover(checkpoint)
            except (RetinueError, LookupError, AssertionError):
                if await checkpoints.latest(self._stores, self._key) == checkpoint:
                    raise
            else:
                # After a newer snapshot, part of the log may have been trimmed under the replay.
                if await checkpoints.latest(self._stores, self._key) == checkpoint:
                    break
        self._writer = uuid.uuid4().hex[:12]
        self.epoch += 1
        await self.append([], self.consumed)
        return state

    async def append(
        self, commits: list[AnyCommit], consumed: int, witness: str = "", outbox: list[Letter] | None = None
    ) -> None:
        """`outbox` is every letter that COMMANDS may not have yet. It is stored with the commits that they rest on."""
        of_sessions = [commit for commit in commits if type(commit) is Commit]
        of_limits = [commit for commit in commits if type(commit) is LimitCommit]
        of_lines = [commit for commit in commits if type(commit) is LineCommit]
        outbox = None if outbox == self.outbox else outbox
        body = await self._stores.pack(Append(self.epoch, consumed, of_sessions, of_limits, outbox, of_lines))
        headers = {
            "Nats-Expected-Last-Subject-Sequence": str(self.head),
            # A retry is answered as a duplicate before the fence is checked, so two schedulers that race
            # for the same epoch must never share an id.
            "Nats-Msg-Id": f"{self.epoch}-{self._writer}-{self.head}",
        }
        self.head = await self._stores.bus.persist(lambda: self._stores.append(self._subject, body, headers, witness))
        self.consumed, self.outbox = consumed, self.outbox if outbox is None else outbox
        self._tail_bytes += _weight(body)
        if not codec.is_plain(body):
            # A prune keeps a partition's last message, but not what that refers to.
            await self.append([], consumed)

    def snapshot(self, state: State) -> tuple[int, bytes]:
        """Call it between appends, when `state` is just what the log holds."""
        content = codec.pack(Snapshot(state, self.epoch, self.consumed, self.outbox))
        self._tail_bytes, self._snapshot_bytes = 0, len(content)
        return self.head, content

    async def save(self, position: int, content: bytes) -> None:
        await checkpoints.save(self._stores, self._key, position, io.BytesIO(content))

    async def _recover(self, checkpoint: Checkpoint | None) -> State:
        stores, position, snapshot = self._stores, 0, Snapshot(State())
        self._tail_bytes = 0
        if checkpoint:
            content = b"".join([part async for part in checkpoints.read(stores, checkpoint)])
            position, snapshot = checkpoint.position, codec.unpack(content, Snapshot)
            self._snapshot_bytes = len(content)
        self.epoch, self.consumed, self.outbox = snapshot.epoch, snapshot.consumed, snapshot.outbox
        sweep = AmortizedSweep(snapshot.state.sessions, snapshot.state.pack_idle_sessions)
        # A fence that fails because the broker's data is older must not be taken for a rival's write.
        end = await expect_at_least(
            stores, subjects.COMMITS, max(self.head, position), lambda: stores.last_on(subjects.COMMITS, self._subject)
        )
        async with contextlib.aclosing(follow_log(stores, subjects.COMMITS, self._subject, position)) as batches:
            while position < end:
                for delivery in await anext(batches):
                    append = await stores.unpack(delivery.body, Append)
                    for commit in append.commits:
                        apply(snapshot.state, commit)
                    for change in append.limits:
                        apply_limit(snapshot.state.limiters, change)
                    for move in append.lines:
                        apply_line(snapshot.state.lines, snapshot.state.used_ids, move)
                    self.outbox = self.outbox if append.outbox is None else append.outbox
                    sweep()
                    position, self.epoch, self.consumed = delivery.sequence, append.epoch, append.consumed
                    self._tail_bytes += _weight(delivery.body)
        self.head = position
        return snapshot.state


def _weight(body: bytes) -> int:
    """What replaying a message costs, in bytes. One that is only a reference to the Object Store is large."""
    return len(body) if codec.is_plain(body) else limits.MIB
