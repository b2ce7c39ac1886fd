"""Send commands to the scheduler. Whatever queues while one batch is in flight goes into the next."""

import asyncio
import functools
import itertools
import time

import msgspec

from retinue_core.bus.stores import Stores
from retinue_core.bus.ticks import next_tick
from retinue_core.bus.verdicts import VerdictInbox, runs_within
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.commands import Command, CommandBatch, Ticketed, Verdict
from retinue_proto.subjects import partition_of

FIRST_RESEND = 1.0
LAST_RESEND = 16.0
VERDICT_SECONDS = 1.0
HOLD_SECONDS = 0.002  # For a command that expects another.

_encode = msgspec.msgpack.Encoder().encode


class Asked:
    """One command on its way. `stored` is done once COMMANDS has it, and `verdict` once it is committed."""

    __slots__ = ("body", "lane", "patience", "resend_at", "stored", "verdict")

    def __init__(self, body: msgspec.Raw, lane: "_Lane", expects_more: bool) -> None:
        self.body = body
        self.lane = lane
        self.stored = lane.add(body, expects_more=expects_more)
        self.verdict: asyncio.Future[Verdict] = lane.loop.create_future()
        self.patience = FIRST_RESEND
        self.resend_at: float | None = None  # Set once it is seen to be stored, and to have no verdict.

    def answer(self, verdict: Verdict) -> None:
        if not self.verdict.done():
            self.verdict.set_result(verdict)


class _Lane:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.bodies: list[msgspec.Raw] = []
        self.stored: list[asyncio.Future[None]] = []  # One for each body.
        self.is_urgent = False
        self.ready = asyncio.Event()
        self.latest: asyncio.Future[None] | None = None
        self.has_repeats = False
        self.hold: asyncio.TimerHandle | None = None

    def add(self, body: msgspec.Raw, is_urgent: bool = True, expects_more: bool = False) -> asyncio.Future[None]:
        stored = self.latest = self.loop.create_future()
        if not expects_more:
            self.ready.set()
        elif not self.bodies:
            self.hold = self.loop.call_later(HOLD_SECONDS, self.ready.set)
        self.bodies.append(body)
        self.stored.append(stored)
        self.is_urgent |= is_urgent
        return stored


class Commands:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores
        self._inbox = VerdictInbox(stores.bus, self._take_verdict)
        self._lanes = [_Lane() for _ in range(stores.partitions)]
        self._tickets = itertools.count(1)
        self._asked: dict[int, Asked] = {}

    def tell(self, command: Command, is_urgent: bool = True) -> asyncio.Future[None]:
        """Queue a command. The future is done once it is durable.

        If nothing follows from it, it is not urgent, and the scheduler may commit it together with a later one.
        """
        return self._lane_of(command.session).add(msgspec.Raw(_encode(Ticketed(0, command))), is_urgent)

    def ask(self, command: Command, expects_more: bool = False) -> Asked:
        """Queue a command, and send it again until its verdict comes or is cancelled.

        If it `expects_more`, it waits a moment to go with the session's next command, or until `hurry`.
        """
        ticket = next(self._tickets)
        body = msgspec.Raw(_encode(Ticketed(ticket, command)))
        asked = self._asked[ticket] = Asked(body, self._lane_of(command.session), expects_more)
        return asked

    def hurry(self, session: str) -> None:
        if (lane := self._lane_of(session)).bodies:
            lane.ready.set()

    async def deliver(self, command: Command) -> Verdict | None:
        """Make a command durable. If the scheduler is there to answer in time, give or raise its verdict."""
        asked, silence = self.ask(command), Verdict()
        try:
            await asked.stored
            timer = asyncio.get_running_loop().call_later(VERDICT_SECONDS, asked.answer, silence)
            verdict = await asked.verdict
            timer.cancel()
        finally:
            asked.verdict.cancel()
        if verdict.problem:
            raise RetinueError(verdict.problem.code, verdict.problem.message)
        return None if verdict is silence else verdict

    async def flush(self) -> None:
        """Wait until everything queued so far is durable."""
        if unstored := [lane.latest for lane in self._lanes if lane.latest and not lane.latest.done()]:
            await asyncio.wait(unstored)

    async def run(self) -> None:
        await self._inbox.listen()
        self._stores.bus.on_reconnect.add(functools.partial(self._resend, everything=True))
        async with asyncio.TaskGroup() as tasks:
            for partition in range(len(self._lanes)):
                tasks.create_task(self._drain(partition))
            while True:
                await next_tick(FIRST_RESEND)
                self._resend(everything=False)

    def _lane_of(self, session: str) -> _Lane:
        return self._lanes[partition_of(session, len(self._lanes))]

    async def _drain(self, partition: int) -> None:
        lane, stores = self._lanes[partition], self._stores
        subject = stores.names.commands(partition)
        while True:
            await lane.ready.wait()
            lane.ready.clear()
            if lane.hold:
                lane.hold.cancel()
            bodies, stored, reply_to = lane.bodies, lane.stored, self._inbox.subject if lane.is_urgent else None
            is_witness = not lane.has_repeats  # It may be the acknowledgements that do not reach it.
            lane.bodies, lane.stored, lane.is_urgent, lane.has_repeats, lane.hold = [], [], False, False, None
            for run in runs_within(bodies, limits.BATCH_BYTES):
                batch = CommandBatch(reply_to, bodies[run], is_witness)  # type: ignore[arg-type]
                await stores.bus.persist(functools.partial(stores.append_with_values, subject, batch))
                for future in stored[run]:
                    if not future.done():
                        future.set_result(None)

    def _take_verdict(self, verdict: Verdict) -> None:
        if asked := self._asked.pop(verdict.ticket, None):
            asked.answer(verdict)

    def _resend(self, everything: bool) -> None:
        """A verdict is lost if the scheduler or the broker dies just after the commit. A repeat gets it again."""
        now = time.monotonic()
        for ticket, asked in list(self._asked.items()):
            if asked.verdict.done():
                del self._asked[ticket]
            elif not asked.stored.done():
                continue
            elif everything or (asked.resend_at and asked.resend_at < now + FIRST_RESEND / 2):
                asked.patience = min(2 * asked.patience, LAST_RESEND)
                asked.stored, asked.resend_at = asked.lane.add(asked.body), None
                asked.lane.has_repeats = True
            elif asked.resend_at is None:
                asked.resend_at = now + asked.patience
