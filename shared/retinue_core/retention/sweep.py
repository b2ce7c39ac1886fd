"""Delete the values in the Object Store that nothing refers to."""

import contextlib
import json
from collections.abc import Container

from nats.js.api import ObjectInfo
from nats.js.object_store import OBJ_ALL_META_PRE_TEMPLATE

from retinue_core.bus.blobs import LASTING
from retinue_core.bus.readers import follow_log
from retinue_core.bus.stores import Stores
from retinue_proto import subjects


async def sweep(stores: Stores, referred_to: Container[str], written_before: float) -> int:
    """Return how many were deleted. The store must not be empty.

    A value is written before the commit that refers to it, and writing one that exists renews its time. So a recent
    one may be on its way into the log, and stays.
    """
    descriptions, deleted = OBJ_ALL_META_PRE_TEMPLATE.format(bucket=stores.names.store(subjects.BLOBS)), 0
    unused = []
    async with contextlib.aclosing(follow_log(stores, subjects.BLOB_STREAM, descriptions, 0)) as batches:
        async for batch in batches:
            for delivery in batch:
                info = ObjectInfo.from_response(json.loads(delivery.body))
                if delivery.stored_at < written_before and info.description != LASTING and info.name not in referred_to:
                    unused.append((info, delivery.sequence))
            if not batch[-1].behind:
                break
    for info, sequence in unused:
        deleted += await stores.blobs.delete_unless_renewed(info, sequence)
    return deleted
