"""Record the data of a new format version: `python -m release.record FOLDER`, where FOLDER has a `project`.

It leaves sessions at every stage, on both sides of a checkpoint, and then kills the system.
"""

import asyncio
import contextlib
import os
import signal
import sys
import tarfile
import tempfile
import time
from datetime import datetime
from pathlib import Path

import msgspec
from nats.js.errors import NotFoundError

from release import since_format_2
from release.stored_system import running
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.retention.pruning import prune
from retinue_proto import subjects
from retinue_proto.catalog import Catalog
from support.plain import connect
from support.waiting import open_requests, until

LONGEST_DEADLINE = 720 * 3600.0
CENTURY = 100 * 365 * 24 * 3600.0
PEOPLE = ("support", "manager", "shop")
EVIDENCE = [{"source_id": "policy", "revision": "r1"}]


async def put_off_deadlines(stores):
    """No project may ask that its logs or a deadline outlast this recording, so what it deployed is changed."""
    logs = (await stores.jetstream.stream_info(subjects.LOGS)).config
    await stores.jetstream.update_stream(logs.evolve(max_age=CENTURY))
    catalogs = Catalogs(stores)
    written = msgspec.json.encode((await catalogs.current())[1])
    await catalogs.publish(
        msgspec.json.decode(written.replace(b"%r" % LONGEST_DEADLINE, b"%r" % CENTURY), type=Catalog)
    )


async def erase_tracebacks(stores):
    """They name the folders of whoever records."""
    subject = stores.names.logs("*", "tracebacks")
    with contextlib.suppress(NotFoundError):
        while found := await stores.jetstream.get_msg(subjects.LOGS, 1, subject, next=True):
            await stores.jetstream.delete_msg(subjects.LOGS, found.seq)


async def leave_sessions(system, client, stores):
    async def park(agent, brief, session):
        await client.delegate(agent, brief, session=session)
        return (await open_requests(client, session))[0]

    await client.run("sleeper", "0", session="pruned")
    await park("clerk", {"task": "A", "evidence": EVIDENCE}, "checkpointed")
    await park("lead", "Settle it.", "model")
    await since_format_2.leave_waiting(system, client, "early")
    await prune(stores, 0)

    await since_format_2.leave_waiting(system, client, "late")
    await since_format_2.leave_the_rest(client)
    await client.approve((await park("clerk", "B", "completed")).id)
    await client.reject((await park("clerk", "C", "failed")).id)
    await asyncio.gather(client.result("completed"), client.result("failed"))
    await park("banker", "Credit it.", "sdk")
    await client.start_mission("review", {"topic": "tides"}, session="mission")
    await open_requests(client, "mission")
    paused = await park("asker", "Go on?", "paused")
    await client.pause("paused")
    await client.answer(paused.id, "Yes")
    await erase_tracebacks(stores)
    await client.delegate("hanger", "Go", session="cut-off")
    await until(lambda: "hung" in system.ledger.read("effects"))
    for request in await client.inbox():
        assert datetime.fromisoformat(request.deadline).timestamp() > time.time() + CENTURY / 2, request
    await client.delegate("sleeper", "3", session="asleep")
    await until(lambda: is_asleep(client))


async def is_asleep(client):
    return any(task.kind == "timer" for task in (await client.why("asleep")).tasks)


async def record(folder, data):
    with running(folder, data) as (system, _):
        tokens = [data / f"{person}.token" for person in PEOPLE]
        for file in tokens:
            file.write_text(system.token(file.stem))
        async with system.client() as client, system.stores() as stores, connect(system.runtime.nats_url) as plain:
            await put_off_deadlines(stores)
            await leave_sessions(system, client, stores)
            pids = system.runtime.pids
            with system.down("scheduler", "worker"):
                await client.delegate("sleeper", "0", session="in-commands")
                os.kill(pids["compiler"], signal.SIGKILL)
                await plain.publish("retinue.delegate.sleeper", b'"0"', {"Retinue-Session": "in-intake"})
                for name in ("projection", "approvals", "nats"):
                    os.kill(pids[name], signal.SIGKILL)
                with tarfile.open(folder / "data.tar.xz", "x:xz") as archive:
                    for kept in (data / "broker/jetstream", *tokens, *data.glob("*.db*")):
                        archive.add(
                            kept,
                            kept.relative_to(data),
                            filter=lambda entry: entry.replace(uname="", gname="", deep=False),
                        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(record(Path(sys.argv[1]).resolve(), Path(scratch)))
