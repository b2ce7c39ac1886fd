"""Call a verb, as a client or as another service."""

import asyncio
import secrets
import time

import msgspec

from retinue_core.bus import seals
from retinue_core.bus.connection import Bus, Unavailable
from retinue_core.formats.values import to_json
from retinue_proto.api import ErrorReply
from retinue_proto.base import RetinueError
from retinue_proto.codec import FORMAT
from retinue_proto.subjects import CALL_HEADER, FORMAT_HEADER, SEAL_HEADER
from retinue_proto.verbs import Reply, Request, Verb

REPLY_SECONDS = 10.0  # Longer than a service gives a call, so that its own word on a slow one arrives.


async def ask(bus: Bus, verb: Verb[Request, Reply], request: Request) -> Reply:
    """Call a verb and decode its reply, for a service that reads the reply itself."""
    return msgspec.json.decode(await call(bus, verb, request), type=verb.reply)


async def call(
    bus: Bus, verb: Verb[Request, Reply], request: Request, headers: dict[str, str] | None = None, patience: float = 0.0
) -> bytes:
    """The reply's JSON, as it came. A refusal is raised, and `unavailable` only after `patience` seconds of repeats.

    Every verb is safe to repeat, because each start carries a session id and each decision a key.
    """
    body, give_up_at, pause = to_json(request, "The request"), time.monotonic() + patience, 0.05
    headers = {FORMAT_HEADER: str(FORMAT), **(headers or {})}
    if verb.service == "compiler":  # So that a copy which was held up cannot do what a later one was refused.
        headers[CALL_HEADER] = secrets.token_hex(8)
    if key := verb.access == "token" and seals.new_key():
        headers[SEAL_HEADER] = key
    while True:
        try:
            reply = await bus.request(verb.subject(bus.names), body, headers, timeout=REPLY_SECONDS)
            reply = seals.unseal(key, reply) if key else reply
            if not reply.startswith(b'{"error"'):
                return reply
            error = msgspec.json.decode(reply, type=ErrorReply).error
            raise Unavailable(error.message) if error.code == "unavailable" else RetinueError(error.code, error.message)
        except Unavailable:
            if time.monotonic() + pause > give_up_at or bus.closed.is_set():
                raise
        await asyncio.sleep(pause)
        pause = min(2 * pause, 1.0)
