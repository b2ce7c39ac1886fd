"""A receipt of a session that moves on while it is read, with the real kernel and projection in one process."""

import contextlib
import itertools
from collections import Counter
from types import SimpleNamespace

from retinue_core.formats.values import from_json
from retinue_core.service.room import REPLY_ROOM, Room, Rooms
from retinue_projection.presence import Presence
from retinue_projection.projector import Projector
from retinue_projection.reports import ReportVerbs
from retinue_projection.sessions import Sessions
from retinue_proto.api import SessionRequest

ASKER = """
@app.agent
async def asker(ctx, brief):
    return await ctx.ask_user("Go on?")
"""


async def receipt_of(world, session):
    async def nothing(): ...

    async def find(session):
        return world.views[session]

    stores = SimpleNamespace(blobs=world.blobs, bus=None)
    projector = Projector(stores, world.history, Counter(), is_rebuild=False)
    projector.views.find = find
    sessions = Sessions(projector, world.history, SimpleNamespace(catch_up=nothing), Presence(), None)
    async with contextlib.AsyncExitStack() as stack:
        REPLY_ROOM.set(Room(Rooms(), stack, "session.receipt", None))
        return await ReportVerbs(sessions, stores)._receipt(SessionRequest(session))


def told(receipt):
    return receipt.summary.status, from_json(bytes(receipt.result or b"null"))


async def test_its_status_agrees_with_its_result_at_whichever_read_the_session_ends(project, monkeypatch):
    async with project(ASKER) as world:
        database, read = world.history._database, world.history._database.read

        async def ending_before(number, session):
            reads = itertools.count()

            async def reading(*query):
                if next(reads) == number:
                    await world.result(session, lambda _: ("answer", {"answer": "yes"}))
                return await read(*query)

            monkeypatch.setattr(database, "read", reading)
            return await receipt_of(world, session)

        for number in itertools.count():
            session = await world.delegate("asker", "Go")
            await world.settle()
            receipt = await ending_before(number, session)
            assert told(receipt) in [("live", None), ("completed", "yes")], number
            if not world.views[session].is_closed:
                break
            assert told(await receipt_of(world, session)) == ("completed", "yes")
        assert number > 1
