"""Read an object's chunks, many to a round trip. ObjectStore.get stalls across a broker restart."""

import asyncio
import itertools
import time

from nats.js import JetStreamContext, errors
from nats.js.api import ObjectInfo, RawStreamMsg
from nats.js.object_store import OBJ_CHUNKS_PRE_TEMPLATE, OBJ_STREAM_TEMPLATE

from retinue_core.bus.connection import Bus
from retinue_proto import limits

WINDOW_BYTES = 4 * limits.MIB
BRISK_SECONDS = 0.75  # A window that took longer is not widened, so that a slow link meets no timeout.


def chunks_subject(info: ObjectInfo) -> str:
    return OBJ_CHUNKS_PRE_TEMPLATE.format(bucket=info.bucket, obj=info.nuid)


async def read_chunks(bus: Bus, jetstream: JetStreamContext, info: ObjectInfo) -> list[bytes]:
    """In order, up to the first that is missing. What has arrived is kept through a lost connection.

    The broker gives a subject's next message from any sequence, so it is asked about a run of sequences at once. Where
    another object's chunks lie between, some answers are the same, and the run is made shorter.
    """
    stream, subject, count = OBJ_STREAM_TEMPLATE.format(bucket=info.bucket), chunks_subject(info), info.chunks or 0
    widest = max(1, WINDOW_BYTES * count // (info.size or 1))
    chunks: dict[int, bytes] = {}  # By sequence.
    width = 1

    async def next_from(sequence: int) -> RawStreamMsg | None:
        try:
            return await jetstream.get_msg(stream, sequence, subject, direct=True, next=True)
        except errors.NotFoundError:
            return None

    async def read_window() -> bool:
        nonlocal width
        first, had, began = next(reversed(chunks), 0) + 1, len(chunks), time.monotonic()
        sequences, width = range(first, first + min(width, count - had)), 1  # It stays 1 if this fails.
        # Each may be answered by another replica, and one that is behind leaves a gap.
        for chunk in itertools.takewhile(bool, await asyncio.gather(*map(next_from, sequences))):
            assert chunk
            chunks[chunk.seq or 0] = chunk.data or b""
        gained = len(chunks) - had
        width = min(widest, 2 * gained if time.monotonic() - began < BRISK_SECONDS else gained)
        return gained > 0

    while len(chunks) < count and await bus.persist(read_window):
        pass
    return list(chunks.values())
