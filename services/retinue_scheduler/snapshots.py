"""Save a partition's state when its log has grown, or when a prune asks."""

import asyncio
from collections.abc import Awaitable, Callable

from nats.aio.msg import Msg

from retinue_core.bus.stores import Stores
from retinue_proto import codec, subjects
from retinue_proto.retention import CheckpointTaken
from retinue_scheduler.commit_log import CommitLog

BACKLOG_POLL = 0.02


class Snapshots:
    def __init__(self, stores: Stores, partition: int, log: CommitLog) -> None:
        self._stores = stores
        self._partition = partition
        self._log = log
        self._requests: asyncio.Queue[Msg | None] = asyncio.Queue()  # None is the partition's own.

    def note_append(self) -> None:
        if self._log.needs_snapshot and self._requests.empty():
            self._requests.put_nowait(None)

    async def run(self, take: Callable[[], Awaitable[tuple[int, bytes] | None]]) -> None:
        """`take` gives the log's position and the state there, or None if the state is no longer the log's."""
        stores, names = self._stores, self._stores.names
        subject = names.checkpoint(subjects.partition_key(self._partition))
        subscription = await stores.bus.subscribe(subject, self._requests.put)
        try:
            while True:
                request = await self._requests.get()
                if request:
                    # A prune must see every value that a queued command refers to.
                    queued = await stores.last_on(subjects.COMMANDS, names.commands(self._partition))
                    while self._log.consumed < queued:
                        await asyncio.sleep(BACKLOG_POLL)
                elif not self._log.needs_snapshot:
                    continue
                if (taken := await take()) is None:
                    return
                position = taken[0]
                await self._log.save(*taken)
                del taken  # It is as large as the state, and the next may be hours away.
                if request:
                    await stores.bus.publish(request.reply, codec.pack(CheckpointTaken(position)))
        finally:
            await stores.bus.unsubscribe(subscription)
