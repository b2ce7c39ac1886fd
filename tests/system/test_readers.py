"""Reading a stream as a log."""

import asyncio
import contextlib

import pytest

from retinue_core.bus import readers
from retinue_core.bus.coalescing import CoalescedRead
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
        reading = asyncio.create_task(stores.jetstream.stream_info("ASIDE"))
        while not stores.bus.nats._resp_map:
            await asyncio.sleep(0)
        (answer,) = stores.bus.nats._resp_map.values()
        answer.add_done_callback(lambda _: reading.cancel())
        with pytest.raises(asyncio.CancelledError):
            await reading


async def test_messages_that_can_wait_come_with_the_next_that_cannot_or_else_by_themselves(system, name, monkeypatch):
    async with system.stores() as stores:
        subject = stores.names.set_aside(name)
        reader = follow_log(stores, "ASIDE", subject, 0, can_wait=lambda body: body == b"later")
        async with contextlib.aclosing(reader) as batches:

            async def next_batch(*bodies):
                batch = asyncio.ensure_future(anext(batches))
                for body in bodies:
                    await stores.append(subject, body)
                return tuple(delivery.body for delivery in await batch)

            assert await next_batch(b"later") == (b"later",)
            monkeypatch.setattr(readers, "LINGER_SECONDS", 3600)
            assert await next_batch(b"later", b"later", b"now") == (b"later", b"later", b"now")


async def test_callers_share_a_read_but_never_one_that_began_before_they_asked():
    reads = []

    async def read():
        reads.append(asyncio.get_running_loop().create_future())
        return await reads[-1]

    fresh = CoalescedRead(read)
    first, given_up = fresh.get(), fresh.get()
    await until(lambda: reads)
    later = fresh.get(), fresh.get()
    given_up.cancel()
    reads[0].set_result("old")
    await until(lambda: len(reads) == 2)
    reads[1].set_exception(OSError())
    answers = await asyncio.gather(first, *later, return_exceptions=True)
    assert [type(answer) for answer in answers] == [str, OSError, OSError]
