"""Following a session."""

import asyncio
from types import SimpleNamespace

from retinue_cli.follow.follower import Follower


async def test_drawing_stops_when_the_result_comes_together_with_the_last_frame():
    async def describe(session, ids):
        return []

    watch = SimpleNamespace(value={"tasks": {}})
    follower = Follower(SimpleNamespace(describe=describe), "a", watch, str, None)
    painter = asyncio.create_task(follower._keep_showing())
    while not follower._changed._waiters:
        await asyncio.sleep(0.01)
    follower._changed.set()
    await asyncio.sleep(0)
    painter.cancel()
    stopped, _ = await asyncio.wait([painter], timeout=10)
    painter.cancel()
    assert stopped
