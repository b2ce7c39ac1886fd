"""Short ways to read what became of a request."""

import pytest

import retinue
from retinue_core.bus.calls import ask
from retinue_proto import verbs
from retinue_proto.api import SessionRequest


async def refusal(call):
    with pytest.raises(retinue.RetinueError) as caught:
        await call
    return caught.value


async def origin(stores, session):
    """What the latest session of a request was started with."""
    return await ask(stores.bus, verbs.SESSION_ORIGIN, SessionRequest(session))
