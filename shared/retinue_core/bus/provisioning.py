"""Create a namespace's streams within what the account allows. One that exists keeps whatever an operator has tuned."""

import asyncio
import re

from nats.js import JetStreamContext, errors
from nats.js.api import DiscardPolicy, RetentionPolicy, StorageType, StreamConfig

from retinue_core.bus.connection import Bus
from retinue_core.bus.storage import Allowance, BrokerStorage
from retinue_proto import limits, logs, subjects
from retinue_proto.base import RetinueError
from retinue_proto.subjects import Names

SET_ASIDE_MESSAGES = 10_000
BUCKETS = (
    subjects.CATALOG,
    subjects.SOURCES,
    subjects.TOKENS,
    subjects.LEASES,
    subjects.NOTICES,
    subjects.RETRIES,
    subjects.CHECKPOINTS,
)

# Where every stream must have a size: the share of the account's unreserved storage that each gets.
SHARES = {subjects.COMMITS: 0.3, subjects.BLOB_STREAM: 0.3, subjects.COMMANDS: 0.12, subjects.INTAKE: 0.05}
SMALL_SHARE = 0.01
ASSUMED_STORAGE = 1024 * limits.MIB  # If no limit can be seen.
WORK_MEMORY = 64 * limits.MIB
SMALLEST_STREAM = 64 * limits.KIB


def stream_configs(names: Names) -> dict[str, StreamConfig]:
    """Includes the streams behind the buckets and the Object Store, since nats-py's may not fit the account."""
    # With a size, a stream would otherwise make room by deleting its oldest messages.
    lasting = StreamConfig(discard=DiscardPolicy.NEW)
    keyed, blobs = lasting.evolve(allow_rollup_hdrs=True), names.store(subjects.BLOBS)
    streams = {
        subjects.COMMITS: lasting.evolve(subjects=[names.commits("*")]),
        subjects.BLOB_STREAM: keyed.evolve(subjects=[f"$O.{blobs}.C.>", f"$O.{blobs}.M.>"], allow_direct=True),
        subjects.COMMANDS: lasting.evolve(subjects=[names.commands("*")]),
        subjects.INTAKE: lasting.evolve(
            subjects=[names.delegate("*"), names.mission("*")],
            retention=RetentionPolicy.WORK_QUEUE,
            max_msgs=limits.QUEUED_REQUESTS,
        ),
        # It is derived from state, so it lives in memory if it may, and a broker that restarts loses it.
        subjects.WORK: StreamConfig(
            subjects=[names.work("*")],
            retention=RetentionPolicy.WORK_QUEUE,
            storage=StorageType.MEMORY,
            max_age=limits.OFFER_LIFETIME,
        ),
        subjects.ASIDE: StreamConfig(subjects=[names.set_aside("*")], max_msgs=SET_ASIDE_MESSAGES),
        subjects.LOGS: StreamConfig(
            subjects=[names.logs("*", "*")],
            max_msgs=logs.KEPT_IN_ALL,
            max_msgs_per_subject=logs.KEPT_OF_A_SESSION,
            max_age=logs.KEPT_SECONDS,
        ),
    }
    bucket = keyed.evolve(deny_delete=True, max_msgs_per_subject=1)
    return {name: config.evolve(name=names.store(name)) for name, config in streams.items()} | {
        name: bucket.evolve(name=f"KV_{names.store(name)}", subjects=[f"$KV.{names.store(name)}.>"]) for name in BUCKETS
    }


class Provisioner:
    def __init__(self, bus: Bus, jetstream: JetStreamContext, replicas: int) -> None:
        self._jetstream = jetstream
        self._replicas = replicas
        self._broker_storage = BrokerStorage(bus)
        self._configs = stream_configs(bus.names)

    async def ensure_work_queue(self) -> None:
        if await self._stored(subjects.WORK) is None:
            await self.create_missing(only=subjects.WORK)

    async def create_missing(self, only: str | None = None) -> None:
        # First, so that what another process creates meanwhile is never counted against this one.
        allowance = await self._broker_storage.allowance(self._replicas)
        stored = dict(zip(self._configs, await asyncio.gather(*map(self._stored, self._configs)), strict=True))
        if not (missing := [name for name, config in stored.items() if config is None and only in (None, name)]):
            return
        needed = [name for name in missing if name != subjects.LOGS]  # All but `session.logs` works without that.
        if not _has_room(allowance, len(needed)):
            raise RetinueError(
                "invalid",
                f"The NATS account allows {allowance.limits.max_streams} streams and has {allowance.streams}. "
                f"This namespace needs {len(needed)} more. Raise the account's `max_streams`.",
            )
        ours = sum(max(each.max_bytes or 0, 0) for each in stored.values() if each and each.storage == StorageType.FILE)
        storage = await self._storage(allowance, ours) if allowance.limits.max_bytes_required else None
        for name in needed:
            await self._create(name, allowance, storage)
        if needed != missing and _has_room(await self._broker_storage.allowance(self._replicas), 1):
            await self._create(subjects.LOGS, allowance, storage)

    async def _storage(self, allowance: Allowance, ours: int) -> float:
        """What the namespace's streams have to share. `ours` is what they have reserved already."""
        if (most := allowance.limits.max_storage) < 0:
            return min((space.free for space in await self._broker_storage.spaces()), default=ASSUMED_STORAGE)
        return min(most, most - allowance.reserved_storage + ours) / (1 if allowance.is_tier else self._replicas)

    async def _create(self, name: str, allowance: Allowance, storage: float | None) -> None:
        config, most = self._configs[name].evolve(num_replicas=self._replicas), allowance.limits
        if config.storage == StorageType.MEMORY:
            size = storage and _least(WORK_MEMORY, most.max_memory // 4, most.memory_max_stream_bytes)
            if most.max_memory and await self._fits(name, config.evolve(max_bytes=size)):
                return
            config = config.evolve(storage=StorageType.FILE)
        if storage is None:
            size = await self._broker_storage.queue_bytes() if name == subjects.INTAKE else None
            # Other streams may have reserved the whole store.
            sizes = [size, None]
        else:
            size = _least(int(storage * SHARES.get(name, SMALL_SHARE)) or 1, most.storage_max_stream_bytes)
            sizes = [size >> halvings for halvings in range(size.bit_length()) if size >> halvings >= SMALLEST_STREAM]
        for size in sizes:
            if await self._fits(name, config.evolve(max_bytes=size)):
                return
        fix = "Free some, or give the account a `max_file` that the servers can hold."
        raise RetinueError("overloaded", f"The broker has no storage left for the stream {config.name}. {fix}")

    async def _fits(self, name: str, config: StreamConfig) -> bool:
        try:
            await self._jetstream.add_stream(config)
        except errors.APIError as error:
            if await self._stored(name):
                return True  # Another process was first.
            # A cluster has one code for servers that are full and for servers that are away.
            if re.search("insufficient (storage|memory)", str(error.description)):
                return False
            raise
        return True

    async def _stored(self, name: str) -> StreamConfig | None:
        try:
            return (await self._jetstream.stream_info(str(self._configs[name].name))).config
        except errors.NotFoundError:
            return None


def _has_room(allowance: Allowance, more_streams: int) -> bool:
    return not (more_streams and 0 < allowance.limits.max_streams < allowance.streams + more_streams)


def _least(*sizes: int) -> int:
    """A limit that is not set is negative or 0."""
    return min((size for size in sizes if size > 0), default=0)
