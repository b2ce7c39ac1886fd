"""The two limits of a served watch, on a clock that the test sets."""

import json
import time

from retinue_projection.views import SessionView
from retinue_projection.watches import Watches
from support.plain import receive


async def opened(stores, plain, session):
    watches, view = Watches(stores.bus), SessionView(session)
    inbox = await plain.listen(plain.nats.new_inbox())
    watches.open(view, inbox.subject)
    return watches, view, inbox


async def sent(watches, stores, inbox):
    await watches.flush()
    await stores.bus.publish(inbox.subject, b"null")
    messages = []
    while (message := await receive(inbox)) is not None:
        messages.append(message)
    return messages


async def test_a_watcher_that_is_silent_for_a_minute_is_dropped(system, plain, name):
    async with system.stores() as stores:
        before = time.monotonic()
        watches, view, inbox = await opened(stores, plain, name)
        watches.beat(before + 60)
        assert [message["heartbeat"] for message in await sent(watches, stores, inbox)] == [True]
        watches.beat(time.monotonic() + 60.1)
        watches.send_frame(view, b"{}")
        assert await sent(watches, stores, inbox) == []


async def test_a_hundred_frames_may_wait_and_heartbeats_go_on_past_them(system, plain, name):
    async with system.stores() as stores:
        watches, view, inbox = await opened(stores, plain, name)
        for seq in range(1, 103):
            view.frame_seq = seq
            watches.send_frame(view, json.dumps({"seq": seq}).encode())
        watches.beat(time.monotonic())
        assert [message["seq"] for message in await sent(watches, stores, inbox)] == [*range(1, 101), 102]
