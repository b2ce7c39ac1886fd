"""Forget closed sessions and give their space back. Whatever a live session needs stays.

Each step is safe by itself, so a prune that is cut off, or that runs beside another, loses nothing.
"""

import asyncio
import contextlib
import functools
import json
import logging
import math

from nats.js.api import ObjectInfo
from nats.js.object_store import OBJ_ALL_META_PRE_TEMPLATE

from retinue_core.bus import session_logs
from retinue_core.bus.blobs import FILE, LASTING, PART, REFERS, UPLOAD, marks_of
from retinue_core.bus.clock import broker_clock
from retinue_core.bus.connection import TRANSIENT, Unavailable
from retinue_core.bus.readers import follow_log
from retinue_core.bus.stores import Stores
from retinue_core.retention import checkpoints
from retinue_proto import codec, limits, subjects
from retinue_proto.base import Blob, RetinueError
from retinue_proto.commands import ExpireThreads
from retinue_proto.lines import ALL_THREADS
from retinue_proto.retention import CheckpointTaken, PruneReport

DATABASES = ("projection", "approvals")
READER_SECONDS = 5.0
LIFETIMES = {LASTING: math.inf, UPLOAD: limits.UPLOAD_LIFETIME, PART: limits.PART_LIFETIME}  # By mark.

log = logging.getLogger(__name__)


async def prune(stores: Stores, older_than: float) -> PruneReport:
    """Forget the sessions that closed more than `older_than` seconds ago."""
    began, size = broker_clock.now(), await _stored_bytes(stores)
    # In this order: the partitions work off their commands, and the databases then include all that those committed.
    expiry, heads = codec.pack(ExpireThreads(ALL_THREADS, began - older_than)), []
    for partition in range(stores.partitions):
        # One partition is enough to put the expiry of threads in the log.
        taken = await _checkpoint(stores, subjects.partition_key(partition), "scheduler", b"" if partition else expiry)
        heads.append(taken.position)
    await checkpoints.advance_pruning(stores, closed_before=began - older_than)
    databases = [await _checkpoint(stores, service, service) for service in DATABASES]

    floor = min(max(heads), *(database.position for database in databases))
    await _wait_for_readers(stores, floor)
    await checkpoints.advance_pruning(stores, floor=floor)
    for partition, head in enumerate(heads):
        # A partition's last message is spared, since its fence rests on that.
        subject = stores.names.commits(partition)
        await stores.bus.persist(functools.partial(stores.trim, subjects.COMMITS, subject, min(head, floor)))

    referred_to = {digest for database in databases for digest in database.digests}
    grace = min(max(older_than, limits.SHORTEST_GRACE), limits.LONGEST_GRACE)
    # An attempt may name a value that its worker wrote for another just before.
    attempts = (each.unreported_since - limits.SHORTEST_GRACE for each in databases if each.unreported_since)
    values = await _sweep(stores, referred_to, min([began - grace, *attempts]))
    await stores.bus.persist(lambda: session_logs.forget(stores, began - older_than))
    forgotten = sum(database.forgotten_sessions for database in databases)
    return PruneReport(forgotten, values, max(0, size - await _stored_bytes(stores)))


async def prune_regularly(stores: Stores, older_than: float) -> None:
    while True:
        await asyncio.sleep(min(max(older_than, limits.SHORTEST_GRACE), limits.PRUNE_PERIOD))
        try:
            report = await prune(stores, older_than)
            log.info("pruned", extra={"sessions": report.sessions, "freed_bytes": report.freed_bytes})
        except TRANSIENT as error:
            log.warning("pruning is put off: %s", error)


async def _checkpoint(stores: Stores, key: str, service: str, body: bytes = b"") -> CheckpointTaken:
    try:
        reply = await stores.bus.request(stores.names.checkpoint(key), body, timeout=limits.CHECKPOINT_SECONDS)
    except Unavailable as error:
        raise Unavailable(f"Pruning needs a checkpoint from the {service} service. {error.message}") from None
    return codec.unpack(reply, CheckpointTaken)


async def _wait_for_readers(stores: Stores, floor: int) -> None:
    """A replica that stays behind for longer finds the gap, and starts again from the checkpoint."""
    stream, everything = stores.names.store(subjects.COMMITS), stores.names.commits("*")
    with contextlib.suppress(*TRANSIENT):
        async with asyncio.timeout(READER_SECONDS):
            while any(
                reader.config.filter_subject == everything and reader.delivered and reader.delivered.stream_seq < floor
                for reader in await stores.jetstream.consumers_info(stream)
            ):
                await asyncio.sleep(0.05)


async def _sweep(stores: Stores, referred_to: set[str], written_before: float) -> int:
    """Delete the values that nothing refers to, and return how many. The store must not be empty.

    A value is written before the commit that refers to it, and writing one that exists renews its time. So a recent
    one may be on its way into the log, and stays.
    """
    descriptions, deleted = OBJ_ALL_META_PRE_TEMPLATE.format(bucket=stores.names.store(subjects.BLOBS)), 0
    unused, referring, now = [], [], broker_clock.now()
    async with contextlib.aclosing(follow_log(stores, subjects.BLOB_STREAM, descriptions, 0)) as batches:
        async for batch in batches:
            for delivery in batch:
                info = ObjectInfo.from_response(json.loads(delivery.body))
                marks = marks_of(info)
                lifetime = max((LIFETIMES.get(mark, 0.0) for mark in marks), default=0.0)
                if delivery.stored_at < min(written_before, now - lifetime) and info.name not in referred_to:
                    unused.append((info, delivery.sequence))
                elif REFERS in marks and not info.deleted:
                    referring.append(Blob(info.name, info.size or 0))
            if not batch[-1].behind:
                break
    files = {info.name for info, _ in unused if FILE in marks_of(info)}
    spared = await _named_in(stores, referring, files) if files else set()
    for info, sequence in unused:
        if info.name not in spared:
            deleted += await stores.blobs.delete_unless_renewed(info, sequence)
    return deleted


async def _named_in(stores: Stores, values: list[Blob], files: set[str]) -> set[str]:
    """Those of `files` that a large value names. The databases hold only its digest, so they cannot tell."""
    named: set[str] = set()
    for value in values:
        try:
            content = await stores.blobs.get(value, cache=False)
        except RetinueError as error:
            if error.code != "lost_value":  # Another prune has taken it.
                raise
        else:
            named |= files.intersection(await asyncio.to_thread(codec.references_in, content))
    return named


async def _stored_bytes(stores: Stores) -> int:
    names = map(stores.names.store, (subjects.COMMITS, subjects.BLOB_STREAM))
    return sum(
        [
            (await stores.bus.persist(functools.partial(stores.jetstream.stream_info, name))).state.bytes
            for name in names
        ]
    )
