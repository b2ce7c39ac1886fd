"""The users of a chaos run. They are plain clients, with no service credentials."""

import asyncio
import contextlib
import json
import random
import time
from dataclasses import dataclass, field

from chaos.signals import Signaller
from chaos.talks import Talk
from retinue_core.bus.connection import Unavailable
from retinue_core.bus.stores import Stores
from retinue_proto.base import RetinueError

LIVE_SESSIONS = 400
ORDERS_APART = 16  # A thread begins, and a session that takes signals, with one order in so many.
REJECTED_SHARE = 0.1
# Who takes an order, by share. All but the poisoner make the same three calls with effects.
MISSION, POISONER = "fulfil", "poisoner"
KINDS = {"clerk": 0.445, "assistant": 0.25, MISSION: 0.2, "hauler": 0.1, POISONER: 0.005}
# How long a person lets an unknown outcome lie, with every worker running, before the ledger is trusted.
SETTLING_SECONDS = 2.0


def read_ledger(path):
    return [json.loads(line) for line in path.read_text().splitlines(keepends=True) if line.endswith("\n")]


@dataclass
class Order:
    """One session, and all that its users saw."""

    id: str
    kind: str
    is_approved: bool
    is_published: bool  # Sent to the JetStream subject, and not through the API.
    graphs: list = field(default_factory=list)
    result: object = None
    seconds: float | None = None
    decided_at: float | None = None
    decisions: dict = field(default_factory=dict)  # Those that were confirmed, by task.


class Load:
    def __init__(self, clients, bus, options):
        self._clients, self._publisher, self._rate = clients, Stores(bus), options.rate
        chance = random.Random(options.seed)
        names = [f"order-{number}" for number in range(options.sessions)]
        kinds = chance.choices(options.kinds, [KINDS[kind] for kind in options.kinds], k=len(names))
        self.orders = {
            name: Order(name, kind, chance.random() > REJECTED_SHARE, chance.random() < 0.5)
            for name, kind in zip(names, kinds, strict=True)
        }
        places = range(0, options.sessions, ORDERS_APART)
        self.talks = {at: Talk(at, options.seed, options.retention) for at in places if "threads" in options.beside}
        self.signallers = {at: Signaller(at, options.seed) for at in places if "signals" in options.beside}
        self.started = self.ended = 0

    def has_started_all(self):
        return self.started == len(self.orders)

    async def run(self):
        room, is_over = asyncio.Semaphore(LIVE_SESSIONS), asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            for number, order in enumerate(self.orders.values()):
                await room.acquire()
                client = self._clients[number % len(self._clients)]
                if talk := self.talks.get(number):
                    tasks.create_task(talk.run(client, self._publisher, is_over))
                if signaller := self.signallers.get(number):
                    tasks.create_task(signaller.run(client, self._publisher))
                task = tasks.create_task(self._follow(order, client))
                task.add_done_callback(lambda _: room.release())
                self.started += 1
                await asyncio.sleep(1 / self._rate)
            is_over.set()

    async def _follow(self, order, client):
        began = time.monotonic()
        async with client.watch(order.id) as watch:
            await self._submit(order, client)
            async for frame in watch:
                order.graphs.append((frame.seq, frame.value))
        order.result, order.seconds = await client.result(order.id), time.monotonic() - began
        self.ended += 1

    async def _submit(self, order, client):
        publisher, given = self._publisher, {"order": order.id}
        if order.is_published:
            subject, body = publisher.names.delegate(order.kind), order.id
            if order.kind == MISSION:
                subject, body = publisher.names.mission(MISSION), json.dumps(given)
            await publisher.bus.persist(lambda: publisher.append(subject, body.encode(), {"Retinue-Session": order.id}))
        elif order.kind == MISSION:
            await client.start_mission(MISSION, given, session=order.id)
        else:
            await client.delegate(order.kind, order.id, session=order.id)


class Person:
    """Decides approvals as each order says, and settles unknown outcomes by what the ledger shows."""

    def __init__(self, client, orders, ledger, faults):
        self._client, self._orders, self._ledger, self._faults = client, orders, ledger, faults
        self._seen = set()

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(0.25)
                with contextlib.suppress(Unavailable):
                    for request in await self._client.inbox():
                        if request.id not in self._seen:
                            self._seen.add(request.id)
                            tasks.create_task(self._decide(request, self._orders[request.session]))

    async def _decide(self, request, order):
        answer = None
        if request.kind == "approval":
            choice, order.decided_at = "approve" if order.is_approved else "reject", time.time()
        elif await self._took_effect(request):
            choice, answer = "done", f"{request.tool} {order.id}"
        else:
            choice = "retry"
        try:
            await self._client.decide(request.id, choice, answer=answer)
            order.decisions[request.task] = choice
        except RetinueError as error:
            if (request.kind, error.code) != ("unknown_outcome", "withdrawn"):  # The call's late result came first.
                raise

    async def _took_effect(self, request):
        """A paused worker may be inside the call, so no ledger can say that it did not happen until that one runs."""
        while True:
            began = time.monotonic()
            await asyncio.sleep(SETTLING_SECONDS)
            if any(
                (line["tool"], line["order"]) == (request.tool, request.session) for line in read_ledger(self._ledger)
            ):
                return True
            if self._faults.no_worker_was_paused_since(began):
                return False
