"""One HTTP request and its response, as the SDK and the tools share them."""

import asyncio
import contextlib
from typing import Any

import mcp_types as wire
import msgspec
from starlette.requests import Request
from starlette.types import Message, Send

from retinue_console.gateway import Visitor
from retinue_console.mcp.questions import shows_forms
from retinue_console.mcp.refusals import rpc_error
from retinue_console.mcp.results import refused
from retinue_console.mcp.sessions import cancel, session_for
from retinue_proto import limits
from retinue_proto.api import OpenRequest
from retinue_proto.base import RetinueError

EVENT_STREAM = b"text/event-stream"


class _Query(msgspec.Struct, forbid_unknown_fields=True):
    wait: float = limits.MCP_WAIT


class Exchange:
    """For versions from 2026-07-28 on: a request stands alone, and a client cancels it by closing the response."""

    elicits_in_stream = False

    def __init__(self, request: Request, body: bytes, send: Send) -> None:
        self.scope = request.scope
        self.visitor: Visitor = request.scope["visitor"]
        self.wait = _wait_in(request)
        self.session: str | None = None  # The one that the tool call is about.
        self.is_start = False  # Whether the call started that session.
        self.patience = asyncio.timeout(None)  # Expires if the client stops reading. Enter it before any `send`.
        self._unread: bytes | None = body
        self._receive, self._send = request.receive, send
        self._request_id: wire.RequestId | None = None
        self._begun = asyncio.Event()
        self._is_stream = self._is_answered = self._is_abandoned = False

    async def prepare(self) -> bool:
        """Whether the request is for the SDK."""
        return True

    def new_session(self, request_id: wire.RequestId | None) -> str:
        return session_for(self.visitor, None)

    def elicits_by_result(self, meta: Any) -> bool:
        return shows_forms((meta or {}).get(wire.CLIENT_CAPABILITIES_META_KEY))

    async def attend(self, request_id: wire.RequestId | None, session: str, wait: float) -> None:
        """Note that this request is a tool call that will wait for `session`."""
        self._request_id, self.session = request_id, session

    async def elicit(self, questions: tuple[OpenRequest, ...]) -> None:
        """Only with `elicits_in_stream` does this put the questions to the user."""

    async def finish(self) -> None:
        if self._is_abandoned and self.is_start and self.session:
            await cancel(self.visitor, self.session)

    async def make_way_for_last_event(self) -> None:
        """A call that is cut off still gives its session's id, which a plain refusal would not."""
        if self.session and not self._begun.is_set():
            await self.send(
                {"type": "http.response.start", "status": 200, "headers": [(b"content-type", EVENT_STREAM)]}
            )

    def last_event(self, error: RetinueError) -> bytes:
        if not self._is_stream:
            return b""
        if self._request_id is None:
            return event_of(id=None, error=rpc_error(error))
        return event_of(id=self._request_id, result=refused(error, self.session))

    async def receive(self) -> Message:
        if self._unread is not None:
            body, self._unread = self._unread, None
            return {"type": "http.request", "body": body}
        message = await self._receive()
        # A response that is complete reads as a disconnect too.
        self._is_abandoned |= message["type"] == "http.disconnect" and not self._is_answered
        return message

    async def send(self, message: Message) -> None:
        if self.patience.expired():
            return
        if message["type"] == "http.response.start":
            self._is_stream = dict(message["headers"]).get(b"content-type", b"").startswith(EVENT_STREAM)
        else:
            self._is_answered = not message.get("more_body")
        self.patience.reschedule(asyncio.get_running_loop().time() + limits.WATCH_SILENCE)
        await self._send(message)
        self.patience.reschedule(None)
        self._begun.set()


def event_of(**fields: Any) -> bytes:
    message = msgspec.json.encode({"jsonrpc": "2.0", **fields}, enc_hook=_dumped)
    return b"event: message\r\ndata: %b\r\n\r\n" % message


def _dumped(model: Any) -> Any:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _wait_in(request: Request) -> float:
    with contextlib.suppress(msgspec.ValidationError):
        wait = msgspec.convert(dict(request.query_params), _Query, strict=False).wait
        if 0 <= wait <= limits.MCP_LONGEST_WAIT:
            return wait
    raise RetinueError("invalid", f"The URL takes only `wait`, from 0 to {limits.MCP_LONGEST_WAIT:g} seconds.")
