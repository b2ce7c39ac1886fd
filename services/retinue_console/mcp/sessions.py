"""The ids of the sessions that MCP starts. Its tools reach no others, whatever else the token may do."""

import asyncio
import logging
import re
import secrets

from retinue_console.gateway import Visitor
from retinue_console.ids import digest
from retinue_proto.base import RetinueError
from retinue_proto.subjects import unknown_session

_OURS = re.compile(r"mcp-[0-9a-f]{24}\Z")
_PAUSES = (0.0, 0.2, 0.5, 1.0)  # Before each try of an abort.

log = logging.getLogger(__name__)


def session_for(visitor: Visitor, call: object | None) -> str:
    """`call` is what a repeat or a cancel of the starting request would name it by, if anything."""
    return visitor.own_session(f"mcp-{digest(visitor.person, call or secrets.token_hex(16))}")


def named_session(visitor: Visitor, session: str) -> str:
    if not _OURS.search(session):
        raise unknown_session(session, is_pruned=False)
    return visitor.own_session(session)


async def cancel(visitor: Visitor, session: str) -> None:
    """A cancel can overtake its start, or be of a call that started nothing. Nobody waits to hear how it went."""
    for pause in _PAUSES:
        await asyncio.sleep(pause)
        try:
            await visitor.abort(session)
        except RetinueError as error:
            if error.code == "unknown_session":
                continue
            log.warning("could not confirm an abort: %s", error.message, extra={"session": session})
        return
