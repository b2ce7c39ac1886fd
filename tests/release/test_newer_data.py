"""What a service does with data of the format after its own, on each path by which that can reach it."""

import contextlib
import hashlib
import sqlite3

import msgspec
import pytest

from release.fleet import ROOT, Fleet, broker, stores_on
from retinue_core.bus.backlog import consumed_by
from retinue_proto import codec, subjects
from retinue_proto.catalog import Catalog, Layout
from retinue_proto.commands import BatchHead, CommandBatch, Start, Ticketed
from retinue_proto.tasks import Prior, TaskSpec
from retinue_proto.work import AttemptId, Heartbeat
from support.plain import flush
from support.waiting import until

SERVICES = ("scheduler", "worker", "compiler", "projection", "approvals")
# What is there before the service starts.
STORED = {
    "layout": SERVICES,
    "commits": ("scheduler", "projection", "approvals"),
    "lease": ("scheduler", "projection"),
    "checkpoint": ("scheduler",),
    "pruning": ("projection", "approvals"),
    "database": ("projection", "approvals"),
    "pointer": ("compiler",),
}
# What reaches it while it runs.
SENT = {
    "commands": ("scheduler",),
    "offer": ("worker",),
    "catalog": ("compiler",),
    "pinned_catalog": ("worker",),
    "history": ("worker",),
    "token": ("approvals",),
}
# The same, in a subscription's callback. Format 1 only logs these, and goes on.
HEARD = {
    "verdict": ("worker",),
    "cancel": ("worker",),
    "heartbeat": ("scheduler", "projection"),
    "schedulers": ("scheduler",),
    "recall": ("projection",),
    "watch_moved": ("projection",),
}
QUICK = {("verdict", "worker"), ("heartbeat", "scheduler")}
CASES = [
    pytest.param(
        release, path, service, marks=() if release == "today" and (path, service) in QUICK else pytest.mark.slow
    )
    for release in ("today", "released")
    for path, services in (STORED | SENT | HEARD).items()
    for service in services
]


class Paths:
    """Each public method puts newer data on the path of its name."""

    def __init__(self, fleet, stores, source, known):
        self._fleet, self._stores, self._source, self._known = fleet, stores, source, known
        self._bus, self._names = stores.bus, stores.names
        self._newer = msgspec.msgpack.encode((known + 1, "of a shape that nobody knows yet"))

    def _pack(self, record):
        return msgspec.msgpack.encode((self._known, record))

    async def _put(self, bucket, key, body=None):
        await self._stores.append(f"$KV.{bucket}.{key}", body or self._newer)

    async def prepare(self):
        await self._put(subjects.CATALOG, "layout", self._pack(Layout(2)))
        await self._put(subjects.CATALOG, "current", self._pack(await self._stores.blobs.put(self._pack(Catalog()))))

    async def layout(self):
        await self._put(subjects.CATALOG, "layout")

    async def commits(self):
        await self._stores.append(self._names.commits(0), self._newer)

    async def lease(self):
        await self._put(subjects.LEASES, subjects.partition_key(0))
        await self._put(subjects.LEASES, "broadcasts")

    async def checkpoint(self):
        await self._put(subjects.CHECKPOINTS, subjects.partition_key(0))

    async def pruning(self):
        await self._put(subjects.CHECKPOINTS, "pruning")

    async def database(self):
        for name in ("projection", "approvals"):
            with contextlib.closing(sqlite3.connect(self._fleet.folder / f"{name}.db")) as connection:
                connection.execute(f"PRAGMA user_version = {self._known + 1}")

    async def pointer(self):
        await self._put(subjects.CATALOG, "current")

    async def commands(self):
        await self._stores.append(self._names.commands(0), self._newer)

    async def offer(self):
        await self._stores.append(self._names.work(subjects.BUILT_IN_ROUTE), self._newer)

    async def catalog(self):
        await self._put(subjects.CATALOG, "current", self._pack(await self._stores.blobs.put(self._newer)))
        # A compiler may use its last reading of the pointer for a moment longer.
        return lambda: self._bus.publish(self._names.delegate("anyone"), b'"Go"')

    async def pinned_catalog(self):
        await self._start_session(self._newer)

    async def history(self):
        async def answer(query):
            await query.respond(self._newer)

        await self._bus.subscribe(self._names.recall, answer)
        await flush(self._bus.nats)
        await self._start_session(self._pack(Catalog()), priors=(Prior("earlier", 1),))

    async def _start_session(self, catalog, **fields):
        await self._fleet.serve(self._source, "scheduler")
        root = TaskSpec("mission", "m", subjects.BUILT_IN_ROUTE, **fields)
        start = Start("one", b"1" * 16, (await self._stores.blobs.put(catalog)).digest, root, Catalog().limits)
        subject = self._names.commands(subjects.partition_of("one", 2))
        await self._stores.append(subject, self._pack(CommandBatch(None, [Ticketed(0, start)])))

    async def token(self):
        await self._put(subjects.TOKENS, hashlib.sha256(b"rt_newer").hexdigest())
        await self._bus.publish(self._names.api("inbox.list"), b'{"token": "rt_newer"}', "_INBOX.test")

    async def verdict(self):
        await self._stores.append(self._names.work(subjects.BUILT_IN_ROUTE), self._pack(AttemptId("one", 1, 1)))
        await until(lambda: self._stores.last_sequence(subjects.COMMANDS))
        claim = await self._stores.jetstream.get_msg(subjects.COMMANDS, 1)
        return self._sender(codec.unpack(claim.data, BatchHead).reply_to)

    async def cancel(self):
        heard = []
        await self._bus.listen(self._names.heartbeat, heard.append)
        await until(lambda: heard)
        return self._sender(self._names.cancel(codec.unpack(heard[0].data, Heartbeat).worker))

    async def heartbeat(self):
        return self._sender(self._names.heartbeat)

    async def schedulers(self):
        return self._sender(self._names.schedulers)

    async def recall(self):
        return self._sender(self._names.recall)

    async def watch_moved(self):
        return self._sender(self._names.watch_moved)

    def _sender(self, subject):
        """For a message that is lost if it comes before its subscription, and so is sent until it has an effect."""
        return lambda: self._bus.publish(subject, self._newer)


@pytest.mark.parametrize(("release", "path", "service"), CASES)
async def test_a_service_that_meets_newer_data(request, tmp_path, release, path, service):
    source, known = (ROOT, codec.FORMAT) if release == "today" else (request.getfixturevalue("released"), 1)
    async with broker(tmp_path / "broker") as url, stores_on(url) as stores:
        with Fleet(url, tmp_path, project=tmp_path) as fleet:
            paths = Paths(fleet, stores, source, known)
            await paths.prepare()
            if path in STORED:
                send = await getattr(paths, path)()
                process = fleet.launch(source, service)
            else:
                process = (await fleet.serve(source, service))[service]
                send = await getattr(paths, path)()

            async def has_met_it():
                if send:
                    await send()
                return f"Found data in format {known + 1}" in process.output

            await until(has_met_it)
            if release == "released" and path in HEARD:
                await process.stop()
            else:
                assert await process.ended() == 3, process.output
            assert "Upgrade this service" in process.output
            assert await stores.last_sequence(subjects.ASIDE) == 0
            if path == "commands":
                assert await consumed_by(stores, 0) == 0
