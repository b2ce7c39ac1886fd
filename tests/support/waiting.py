"""Wait on conditions."""

import asyncio
import inspect
import time


async def until(condition, seconds=40):
    """Poll until `condition`, sync or async, gives something true, and return that."""
    give_up_at = time.monotonic() + seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < give_up_at, f"still false after {seconds} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(0.02)


async def open_requests(client, session, count=1):
    async def enough():
        requests = await client.inbox(session)
        return requests if len(requests) >= count else None

    return await until(enough)


async def closed(client, session):
    async def is_empty():
        return not (await client.graph(session)).value["tasks"]

    await until(is_empty)
