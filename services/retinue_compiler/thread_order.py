"""Keep a thread's published messages in the order in which INTAKE stored them, whichever replicas take them.

INTAKE has a message until its line does. So a replica first posts every earlier one of the thread that INTAKE still
has. A line takes a message once, however many replicas post it.
"""

import functools
from collections.abc import Container, Mapping

from retinue_core.bus.stores import Stores
from retinue_proto import subjects

MOST_NOTED = 4096  # Then those that have left INTAKE are forgotten.


def thread_in(headers: Mapping[str, str] | None) -> str | None:
    return subjects.header(headers, subjects.THREAD_HEADER) if headers else None


class ThreadOrder:
    def __init__(self, stores: Stores, taken: Container[int]) -> None:
        """`taken` are the sequences that this replica has. It posts those in order, and so they need no reading."""
        self._stores, self._taken = stores, taken
        self._threads: dict[int, str] = {}  # Of other replicas' messages, by sequence.
        self._read_to = 0

    async def read_up_to(self, sequence: int) -> None:
        """Call it as a message is taken. An earlier one that this replica is given later then counts as another's."""
        await self._stores.bus.persist(functools.partial(self._read_up_to, sequence))

    def before(self, sequence: int, thread: str) -> list[int]:
        """The sequences of the thread's earlier messages that other replicas may not have posted. Each comes once."""
        earlier = sorted(each for each, other in self._threads.items() if other == thread and each < sequence)
        for each in earlier:
            del self._threads[each]
        return earlier

    async def _read_up_to(self, end: int) -> None:
        if len(self._threads) > MOST_NOTED:
            oldest = await self._stores.first_on(subjects.INTAKE, ">") or end
            self._threads = {each: thread for each, thread in self._threads.items() if each >= oldest}
        while (sequence := self._read_to + 1) < end:
            if sequence not in self._taken:
                message = await self._stores.message_at(subjects.INTAKE, sequence, or_next=True)
                sequence = min(message.seq, end) if message else end
                if message and sequence < end and sequence not in self._taken and (name := thread_in(message.headers)):
                    self._threads[sequence] = name
            self._read_to = sequence
