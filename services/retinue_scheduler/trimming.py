"""Delete the commands that COMMITS accounts for, which are never read again.

A purge by subject syncs once for each message, and holds up every append meanwhile. So the whole stream is cut
instead, below the partition that has consumed least.
"""

import asyncio
import contextlib

from retinue_core.bus.admission import consumed_by
from retinue_core.bus.connection import TRANSIENT
from retinue_core.bus.stores import Stores
from retinue_proto import codec, subjects
from retinue_proto.commands import CommandBatch

TRIM_PERIOD = 30.0


async def trim_commands(stores: Stores) -> None:
    consumed = [await consumed_by(stores, partition) for partition in range(stores.partitions)]
    await stores.trim(subjects.COMMANDS, min(consumed) + 1)
    for partition, position in enumerate(consumed):
        # An idle partition would hold the cut back for ever, so it is given nothing to do. The margin lets that end.
        if position < max(consumed) - stores.partitions:
            await stores.append(stores.names.commands(partition), codec.pack(CommandBatch(None, [])))


async def trim_regularly(stores: Stores) -> None:
    while True:
        await asyncio.sleep(TRIM_PERIOD)
        with contextlib.suppress(*TRANSIENT):
            await trim_commands(stores)
