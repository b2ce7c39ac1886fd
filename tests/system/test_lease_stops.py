"""A lease's holder stops when it is told to, whatever else happens at that moment."""

import asyncio

from retinue_core.bus.stores import Fenced
from retinue_core.service.leases import ReplicaLease
from support.waiting import until


async def test_a_holder_that_loses_its_lease_as_it_is_cancelled_still_ends(stores, name):
    runs = []

    async def job():
        runs.append(name)
        try:
            await asyncio.Event().wait()
        finally:
            if len(runs) == 1:
                raise Fenced

    holding = asyncio.create_task(ReplicaLease(stores, name, "holder").hold_for(job))
    await until(lambda: runs)
    holding.cancel()
    await until(lambda: holding.done() or len(runs) > 1)
    assert holding.cancelled()
