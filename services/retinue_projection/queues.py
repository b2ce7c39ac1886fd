"""Find a request that has no session yet, in INTAKE or in COMMANDS.

Neither stream can be searched by id. So each is read into an index, when somebody asks for an id that is not known.
A message is read once, however many ask, and a caller that cannot wait leaves the reading to go on.
"""

import abc
import asyncio

from retinue_core.bus.backlog import oldest_waiting
from retinue_core.bus.coalescing import CoalescedRead
from retinue_core.bus.stores import StoredMessage, Stores
from retinue_proto import limits, subjects
from retinue_proto.base import RetinueError
from retinue_proto.commands import CommandBatch, Post, Refuse, Start
from retinue_proto.reports import Standing

# Messages are asked for together, as many as cannot overrun what the broker holds for one connection.
WINDOW, WINDOW_BYTES = 64, 32 * limits.MIB
UNKNOWN, UNSURE = Standing("unknown"), Standing("unsure")


class _Index(abc.ABC):
    stream: str

    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._requests: dict[str, Standing] = {}  # The first for each id, oldest first.
        self._read_to = 0
        self._update = CoalescedRead(lambda: stores.bus.persist(self._read_on))

    @abc.abstractmethod
    async def _oldest(self, first_stored: int) -> int | None:
        """The sequence of the first message that still waits."""

    @abc.abstractmethod
    async def _requests_in(self, message: StoredMessage) -> list[tuple[str, Standing]]: ...

    async def find(self, session: str) -> Standing:
        """It may also find a request that has just moved on."""
        if session in self._requests or await self._update.get():
            return self._requests.get(session, UNKNOWN)
        return self._requests.get(session, UNSURE)

    async def _read_on(self) -> bool:
        """Whether the index now has every request that waits."""
        stores = self._stores
        state = (await stores.jetstream.stream_info(stores.names.store(self.stream))).state
        end = state.last_seq + 1
        oldest = (state.messages and await self._oldest(state.first_seq)) or end
        if self._requests and next(iter(self._requests.values())).sequence < oldest:
            self._requests = {id: each for id, each in self._requests.items() if each.sequence >= oldest}
        window = WINDOW if state.bytes <= WINDOW_BYTES else max(1, WINDOW_BYTES // stores.bus.nats.max_payload)
        for start in range(max(oldest, self._read_to + 1), end, window):
            if len(self._requests) >= limits.INDEXED_REQUESTS:
                return False
            sequences = range(start, min(start + window, end))
            for message in await asyncio.gather(*(stores.message_at(self.stream, each) for each in sequences)):
                for session, standing in await self._requests_in(message) if message else ():
                    self._requests.setdefault(session, standing)
            self._read_to = sequences[-1]
        return True


class _Intake(_Index):
    stream = subjects.INTAKE

    async def find(self, session: str) -> Standing:
        if not subjects.ASSIGNED_SESSION.fullmatch(session):
            return await super().find(session)
        sequence = int(session[1:])
        message = await self._stores.message_at(self.stream, sequence) if 0 < sequence < 2**63 else None
        return dict(await self._requests_in(message) if message else ()).get(session, UNKNOWN)

    async def _oldest(self, first_stored: int) -> int:
        return first_stored

    async def _requests_in(self, message: StoredMessage) -> list[tuple[str, Standing]]:
        has_thread = subjects.header(message.headers, subjects.THREAD_HEADER) is not None
        standing = Standing("for_line" if has_thread else "in_intake", b"", message.seq)
        return [(subjects.published_session(message.seq, message.headers), standing)]


class _Commands(_Index):
    stream = subjects.COMMANDS

    async def _oldest(self, first_stored: int) -> int | None:
        return await oldest_waiting(self._stores)

    async def _requests_in(self, message: StoredMessage) -> list[tuple[str, Standing]]:
        try:
            batch = await self._stores.unpack(message.data, CommandBatch)
        except (ValueError, RetinueError):
            return []  # The scheduler sets it aside.
        found = []
        for command in (each.command for each in batch.commands):
            if isinstance(command, Post):
                found.append((command.start.session, Standing("for_line", command.start.fingerprint, message.seq)))
            elif isinstance(command, Start | Refuse):
                found.append((command.session, Standing("in_commands", command.fingerprint, message.seq)))
        return found


class Queues:
    def __init__(self, stores: Stores) -> None:
        self._intake, self._commands = _Intake(stores), _Commands(stores)

    async def find(self, session: str, seconds: float) -> Standing:
        """A request is in the next place before it leaves the last. So look here first, and then among sessions."""
        published = UNSURE
        try:
            async with asyncio.timeout(seconds):
                published = await self._intake.find(session)
                sent = await self._commands.find(session)
        except TimeoutError:
            sent = UNSURE
        if sent.is_queued or published.is_queued:
            return sent if sent.is_queued else published
        return UNSURE if UNSURE in (published, sent) else UNKNOWN
