"""One partition of COMMITS: replay it, then append to it behind a fence."""

import contextlib
import uuid

from nats.js.errors import NotFoundError

from retinue_core.bus.readers import follow_log
from retinue_core.bus.stores import Stores
from retinue_proto import subjects
from retinue_proto.events import Append, Commit
from retinue_scheduler.kernel.apply import apply
from retinue_scheduler.kernel.state import State


class CommitLog:
    def __init__(self, stores: Stores, partition: int) -> None:
        self._stores = stores
        self._subject = stores.names.commits(partition)
        self._writer = uuid.uuid4().hex[:12]
        self._head = 0
        self.epoch = 0
        self.consumed = 0

    async def take_over(self) -> State:
        """Rebuild the state, and open a new epoch. From then on, any earlier owner's append raises Fenced."""
        stores, state = self._stores, State()
        if end := await stores.bus.persist(self._last_sequence):
            async with contextlib.aclosing(follow_log(stores, subjects.COMMITS, self._subject, 0)) as batches:
                async for batch in batches:
                    for delivery in batch:
                        append = await stores.unseal(delivery.body, Append)
                        for commit in append.commits:
                            apply(state, commit)
                        self._head, self.epoch, self.consumed = delivery.sequence, append.epoch, append.consumed
                    if self._head >= end:
                        break
        self.epoch += 1
        await self.append([], self.consumed)
        return state

    async def append(self, commits: list[Commit], consumed: int) -> None:
        body = await self._stores.seal(Append(self.epoch, consumed, commits))
        headers = {
            "Nats-Expected-Last-Subject-Sequence": str(self._head),
            # A retry is answered as a duplicate before the fence is checked, so two schedulers that race
            # for the same epoch must never share an id.
            "Nats-Msg-Id": f"{self.epoch}-{self._writer}-{self._head}",
        }
        self._head = await self._stores.bus.persist(lambda: self._stores.append(self._subject, body, headers))
        self.consumed = consumed

    async def _last_sequence(self) -> int:
        stream = self._stores.names.store(subjects.COMMITS)
        try:
            return (await self._stores.jetstream.get_last_msg(stream, self._subject)).seq or 0
        except NotFoundError:
            return 0
