"""Who a request is from, and whether it is within that person's limits. Every route that needs a token passes here."""

import asyncio
import contextlib
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from typing import NoReturn

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retinue_console.gateway import Gateway, NotSignedIn, Visitor
from retinue_console.holding import HeldBytes
from retinue_console.metrics import STREAMS
from retinue_console.responses import TooMany
from retinue_core.bounds.json_size import decoded_size
from retinue_core.bus.waits import wait_at_most
from retinue_proto import limits
from retinue_proto.base import RetinueError


class Door:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.held = HeldBytes()
        self.stopping = asyncio.Event()
        self._streams: Counter[tuple[str, bool]] = Counter()  # By person, and by whether they are a program's.
        self._used_until: dict[str, float] = {}  # When a caller's requests so far would have ended, evenly spaced.

    async def admit(self, request: Request) -> Visitor:
        """No cookie is used: a browser would send it to every port of the host, and with other sites' requests."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise NotSignedIn("Send `Authorization: Bearer TOKEN`, with a token from `retinue token PERSON`.")
        visitor = await self.gateway.identify(token.strip())
        if rate := visitor.identity.rate:
            if (excess := self._charge(visitor, 0) - rate.seconds + rate.seconds / rate.requests) > 1e-6:
                message = f"{visitor.person} may make {rate.requests} requests in {rate.seconds:g} s."
                raise TooMany(f"{message} Try again in {math.ceil(excess)} s.", math.ceil(excess))
            self._charge(visitor, 1)
        return visitor

    @contextlib.asynccontextmanager
    async def body(self, request: Request, visitor: Visitor | None, most: int | None = None) -> AsyncIterator[bytes]:
        """By default, of the size that the visitor's JSON may have."""
        is_caller = visitor is not None and visitor.identity.role == "caller"
        most = most or (limits.CALLER_BODY_BYTES if is_caller else limits.CONSOLE_BODY_BYTES)
        with self.held.hold(min(int(request.headers.get("content-length", most)), most)):
            body = bytearray()
            try:
                async with asyncio.timeout(limits.CONSOLE_BODY_PERIOD):
                    async for chunk in request.stream():
                        body += chunk
                        if len(body) > most:
                            raise RetinueError("oversized", f"The body can be {most} bytes at most. Send less.")
            except (TimeoutError, ClientDisconnect):
                late = f"The body did not arrive within {limits.CONSOLE_BODY_PERIOD:g} s."
                raise RetinueError("timeout", late) from None
            finally:
                if visitor:
                    self._charge(visitor, len(body) // limits.CALLER_REQUEST_BYTES)
            content = bytes(body)
            body.clear()
            yield content

    @contextlib.contextmanager
    def stream(self, visitor: Visitor, is_program: bool = False) -> Iterator[asyncio.Task[NoReturn]]:
        """For a reply that lasts. The task fails when that must end."""
        key = visitor.person, is_program or visitor.identity.role == "caller"
        most = limits.STREAMS_PER_PROGRAM if key[1] else limits.STREAMS_PER_PERSON
        if self._streams[key] >= most:
            raise TooMany(f"{visitor.person} has {most} streams open. Close one.")
        if self._streams.total() >= limits.CONSOLE_STREAMS:
            raise TooMany(f"This console has {limits.CONSOLE_STREAMS} streams open. Try again later.")
        self._streams[key] += 1
        refusal = asyncio.create_task(self._until_refused(visitor))
        try:
            with STREAMS.track_inprogress():
                yield refusal
        finally:
            self._streams[key] -= 1
            if not refusal.cancel():
                refusal.exception()  # Marks it as seen.

    def guarding(self, app: ASGIApp) -> ASGIApp:
        """For another protocol's app, which finds the Visitor in `scope["visitor"]`. A request counts as a stream.

        A refusal ends a response that has begun, with the bytes of `scope["last_event"](error)` if the app set that.
        """

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            async def receive_again() -> Message:
                return unread.pop() if unread else await receive()

            async def send_noted(message: Message) -> None:
                sent[:] = [message["type"] == "http.response.start" or message.get("more_body", False)]
                await send(message)

            sent: list[bool] = []  # Once the response has begun: whether more of it is due.
            visitor = await self.admit(request := Request(scope, receive))
            scope = {**scope, "visitor": visitor, "held": self.held}
            with self.stream(visitor, is_program=True) as refusal:
                async with self.body(request, visitor) as body:
                    unread: list[Message] = [{"type": "http.request", "body": body}]
                    with self.held.hold(decoded_size(body)):
                        serving = asyncio.ensure_future(app(scope, receive_again, send_noted))
                        try:
                            await asyncio.wait([serving, refusal], return_when=asyncio.FIRST_COMPLETED)
                        finally:
                            if serving.cancel():
                                await asyncio.wait([serving])
                if not (sent and serving.cancelled() and isinstance(error := refusal.exception(), RetinueError)):
                    (refusal if serving.cancelled() else serving).result()
                elif sent[0]:
                    last = scope["last_event"](error) if "last_event" in scope else b""
                    await send({"type": "http.response.body", "body": last})

        return guarded

    def _charge(self, visitor: Visitor, requests: int) -> float:
        """Gives how many seconds of its rate the visitor has used ahead of time."""
        if (rate := visitor.identity.rate) is None:
            return 0.0
        now = time.monotonic()
        ahead = max(self._used_until.get(visitor.person, now) - now, 0) + requests * rate.seconds / rate.requests
        self._used_until[visitor.person] = now + ahead
        return ahead

    async def _until_refused(self, visitor: Visitor) -> NoReturn:
        while not await wait_at_most(limits.TOKEN_RECHECK, self.stopping):
            if (await self.gateway.identify(visitor.token)).identity.role != visitor.identity.role:
                raise RetinueError("unavailable", f"The role of {visitor.person} has changed. Open the stream again.")
        raise RetinueError("unavailable", "The console is stopping. Open the stream again.")
