"""A service starts, reads and stops rightly, whatever its cluster is going through at that moment."""

import asyncio
import json

import pytest
from nats.js.errors import APIError

from retinue_core.bus.connection import Unavailable
from retinue_core.bus.stores import NO_LEADER, Fenced, Stores
from retinue_core.config.settings import Settings
from retinue_core.service.leases import ReplicaLease
from retinue_core.service.lifecycle import open_when_led
from retinue_proto.subjects import COMMITS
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


@pytest.mark.parametrize("meanwhile", [APIError(503, "No leader", NO_LEADER), TimeoutError()])
async def test_a_start_outwaits_an_election_and_no_other_refusal(stores, monkeypatch, caplog, meanwhile):
    async def create(_stores, _partitions):
        if "set up the namespace" not in caplog.text:
            raise meanwhile
        raise APIError(400, "Too many streams", 10027)

    monkeypatch.setattr("retinue_core.bus.stores.OPEN_TIMEOUT", 0.05)
    monkeypatch.setattr(type(stores.bus), "is_clustered", True)
    monkeypatch.setattr(Stores, "_create", create)
    with pytest.raises(Unavailable, match="Too many streams"):
        await open_when_led(stores.bus, Settings())


async def test_the_end_of_a_log_is_not_taken_from_a_replica_with_no_leader(stores, monkeypatch):
    request = stores.bus.request

    async def leaderless(*arguments):
        return json.dumps(json.loads(await request(*arguments)) | {"cluster": {"name": "three"}}).encode()

    assert await stores.last_sequence(COMMITS) > 0
    monkeypatch.setattr(stores.bus, "request", leaderless)
    with pytest.raises(Unavailable, match="no leader"):
        await stores.last_sequence(COMMITS)
