"""A compiler's loops on stand-ins for the broker, in orders of events that real processes seldom meet."""

import asyncio
from types import SimpleNamespace

import pytest

from kernel.harness import agent
from retinue_compiler import firings, intake
from retinue_core.bus.readers import Delivery
from retinue_proto.catalog import Catalog, Schedule
from retinue_proto.commands import Post, Start, Verdict
from retinue_proto.subjects import SESSION_HEADER, THREAD_HEADER
from support.waiting import until

CHEAP, COSTLY = b"Hello", b"x" * (intake.QUICK_INPUT_BYTES + 1)


class Surroundings:
    """It stands in for the stores and their bus, the catalogs, the commands, the admission and the compiler."""

    def __init__(self, monkeypatch):
        self.bus = self.schedules = self
        self.catalog, self.has_room = Catalog(), asyncio.Event()
        self.has_room.set()
        self.queue, self.commands, self.states, self.waits_for_room = {}, [], [], 0

        async def current(stores, catalogs):
            return self

        monkeypatch.setattr(intake.Compiler, "current", current)

    def store(self, sequence, body):
        headers = {THREAD_HEADER: "ann", SESSION_HEADER: f"message-{sequence}"}
        self.queue[sequence] = SimpleNamespace(seq=sequence, subject="retinue.delegate.a", data=body, headers=headers)
        return Delivery("retinue.delegate.a", body, headers, "ack", sequence, 0, 0.0, 0)

    async def message_at(self, stream, sequence, or_next=False):
        return self.queue.get(sequence)

    async def persist(self, operation):
        return await operation()

    async def publish(self, subject, body):
        pass

    async def wait_for_room(self, size):
        self.waits_for_room += 1
        await self.has_room.wait()

    async def delegation(self, session, name, brief, attached):
        return Start(session, b"request", "catalog", agent(), line=attached.line)

    def tell(self, command):
        self.commands.append(command)
        return asyncio.sleep(0, Verdict(seq=1))

    def ask(self, command):
        return SimpleNamespace(verdict=self.tell(command))

    async def is_deployed(self):
        return True

    async def current(self):
        return str(self.catalog), self.catalog

    async def read(self, key):
        return None, 0

    async def swap(self, key, states, revision):
        self.states.append(states.by_name)


@pytest.mark.parametrize(("body", "batches"), [(CHEAP, [[2, 1]]), (COSTLY, [[2], [1]])], ids=["one batch", "set back"])
async def test_a_message_that_is_delivered_again_is_not_overtaken(body, batches, monkeypatch):
    """Another replica took the first message, and died."""
    around = Surroundings(monkeypatch)
    deliveries = {1: around.store(1, CHEAP), 2: around.store(2, body)}

    async def follow_queue(*_):
        for batch in batches:
            yield [deliveries[sequence] for sequence in batch]

    def posted():
        return list(dict.fromkeys(each.start.session for each in around.commands if isinstance(each, Post)))

    monkeypatch.setattr(intake, "follow_queue", follow_queue)
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(intake.Intake(around, around, around, around).run())
        await until(lambda: len(posted()) == 2)
        running.cancel()
    assert posted() == ["message-1", "message-2"]


async def test_a_replica_that_waited_for_room_goes_by_the_schedules_deployed_meanwhile(monkeypatch):
    """States that were saved by the old catalog would drop a new schedule's, and its pause with it."""
    around = Surroundings(monkeypatch)
    around.catalog = Catalog(schedules={"old": Schedule(every=3600, agent="a")})
    around.has_room.clear()
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(firings.Firings(around, around, around, around).run())
        await until(lambda: around.waits_for_room)
        around.catalog = Catalog(schedules={"new": Schedule(every=3600, agent="a")})
        around.has_room.set()
        await until(lambda: around.states)
        running.cancel()
    assert list(around.states[0]) == ["new"]
