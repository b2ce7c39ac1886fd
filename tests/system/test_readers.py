"""Reading a stream as a log."""

import asyncio
import contextlib

import pytest

from retinue_core.bus.readers import LogWentBackwards, follow_log
from support.waiting import until


@pytest.mark.parametrize("rest", [None, lambda: asyncio.sleep(0)])
async def test_many_pulls_give_every_message_in_order_through_one_consumer(system, name, rest):
    async with system.stores() as stores:
        subject, seen = stores.names.set_aside(name), []
        for number in range(600):
            await stores.append(subject, str(number).encode())
        async with contextlib.aclosing(follow_log(stores, "ASIDE", subject, 0, rest)) as batches:
            while len(seen) < 600:
                seen += await anext(batches)
    assert [int(delivery.body) for delivery in seen] == list(range(600))
    assert [delivery.ordinal for delivery in seen] == list(range(1, 601))


async def test_a_position_past_the_end_of_the_stream_is_refused(system):
    async with system.stores() as stores:
        with pytest.raises(LogWentBackwards):
            await anext(follow_log(stores, "ASIDE", stores.names.set_aside("*"), 10**9))


async def test_a_replica_that_is_behind_delivers_nothing_that_was_already_read(system, name):
    async with system.stores() as stores:
        subject = stores.names.set_aside(name)
        position = await stores.append(subject, b"read") + 2

        async def leaders_end(stream):
            return position

        async def has_reader():
            return any(each.config.filter_subject == subject for each in await stores.jetstream.consumers_info("ASIDE"))

        stores.last_sequence = leaders_end
        async with contextlib.aclosing(follow_log(stores, "ASIDE", subject, position)) as batches:
            first = asyncio.ensure_future(anext(batches))
            await until(has_reader)
            for body in (b"read", b"read", b"new"):
                await stores.append(subject, body)
            assert [delivery.body for delivery in await first] == [b"new"]


async def test_a_task_that_is_cancelled_just_as_the_broker_answers_does_not_go_on(system):
    async with system.stores() as stores:
        reading = asyncio.create_task(stores.last_sequence("ASIDE"))
        while not stores.bus.nats._resp_map:
            await asyncio.sleep(0)
        (answer,) = stores.bus.nats._resp_map.values()
        answer.add_done_callback(lambda _: reading.cancel())
        with pytest.raises(asyncio.CancelledError):
            await reading
