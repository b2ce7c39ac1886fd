"""Checkpoints in the Object Store: with them, nothing needs the part of COMMITS before them."""

import asyncio
import secrets
import zlib
from collections.abc import AsyncIterator
from typing import BinaryIO

from retinue_core.bus.stores import Stores
from retinue_proto import limits
from retinue_proto.base import Blob
from retinue_proto.retention import Checkpoint, Pruning

PART_BYTES = 16 * limits.MIB
_PRUNING = "pruning"
_LABEL_BYTES = 16


async def latest(stores: Stores, key: str) -> Checkpoint | None:
    checkpoint, _ = await stores.bus.persist(lambda: stores.checkpoints.read(key))
    return checkpoint


async def save(stores: Stores, key: str, position: int, content: BinaryIO) -> None:
    """Replace the checkpoint of that key, unless a later one is there."""
    parts: list[Blob] = []
    # A label makes the parts of this checkpoint its own, so that deleting another's can never take them.
    label = secrets.token_bytes(_LABEL_BYTES)
    while part := await asyncio.to_thread(lambda: (chunk := content.read(PART_BYTES)) and zlib.compress(chunk, 1)):
        parts.append(await stores.blobs.put(label + part, lasting=True))
    ours = Checkpoint(position, tuple(parts))

    async def swap() -> Checkpoint | None:
        current, revision = await stores.checkpoints.read(key)
        if current == ours:
            return None  # An earlier try got through.
        if current and current.position > position:
            return ours
        await stores.checkpoints.swap(key, ours, revision)
        return current

    superseded = await stores.until_swapped(swap)
    for blob in superseded.parts if superseded else ():
        await stores.blobs.discard(blob)


async def read(stores: Stores, checkpoint: Checkpoint) -> AsyncIterator[bytes]:
    """Raises `lost_value` if the checkpoint is superseded meanwhile."""
    for part in checkpoint.parts:
        yield await asyncio.to_thread(zlib.decompress, (await stores.blobs.get(part, cache=False))[_LABEL_BYTES:])


async def pruning(stores: Stores) -> Pruning:
    state, _ = await stores.bus.persist(lambda: stores.pruning.read(_PRUNING))
    return state or Pruning()


async def advance_pruning(stores: Stores, closed_before: float = 0.0, floor: int = 0) -> None:
    async def swap() -> None:
        state, revision = await stores.pruning.read(_PRUNING)
        state = state or Pruning()
        await stores.pruning.swap(
            _PRUNING, Pruning(max(state.closed_before, closed_before), max(state.floor, floor)), revision
        )

    await stores.until_swapped(swap)
