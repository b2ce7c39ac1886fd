"""The versions up to 2025-11-25, which begin with `initialize` and expect the server to remember them.

The SDK would keep that in one process, or else drop cancels, elicitation and resumption. Here the client holds it all:

    Mcp-Session-Id       a random text, and what the client can do
    a session's id       a digest of that and the request's id, so that a cancel or a repeat leads to it
    an elicitation's id  the session and the question
    an event's id        the request's id, its session and the end of its wait

None is signed, because whatever one names is reached only through the Visitor.
"""

import base64
import contextlib
import secrets
import time
from typing import Any

import mcp_types as wire
import msgspec
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, is_version_at_least
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Send

from retinue_console.mcp.exchange import Exchange, event_of
from retinue_console.mcp.questions import elicitation_of, shows_forms, take_response
from retinue_console.mcp.sessions import cancel, named_session, session_for
from retinue_console.mcp.tools import STATUS
from retinue_proto import limits
from retinue_proto.api import OpenRequest
from retinue_proto.base import RetinueError

_CLIENT_HEADER = "mcp-session-id"
_ELICITS, _RESUMES = "elicits", "resumes"
_RETRY_MILLISECONDS = 3000  # The official clients try twice, and a console takes a few seconds to start again.


class _Message(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: dict[str, Any] = {}
    result: dict[str, Any] | None = None


def is_handshake(request: Request) -> bool:
    """By the SDK's own rule."""
    return request.headers.get("mcp-protocol-version") in (None, *HANDSHAKE_PROTOCOL_VERSIONS)


class HandshakeExchange(Exchange):
    def __init__(self, request: Request, body: bytes, send: Send) -> None:
        super().__init__(request, body, send)
        self._client = request.headers.get(_CLIENT_HEADER, "")
        self._last_event_id = request.headers.get("last-event-id") if request.method == "GET" else None
        self._new_client: str | None = None
        self._elicitations: dict[int, str] = {}  # The id of each that is open, by its question.
        self.elicits_in_stream = _ELICITS in self._client.split(".")

    async def prepare(self) -> bool:
        if self._last_event_id:
            self._resume(self._last_event_id)
            return True
        try:
            message = msgspec.json.decode(self._unread or b"", type=_Message)
        except (ValueError, RecursionError):
            return True  # The SDK says what is wrong with it.
        if message.method == "initialize":
            self._new_client = _client_id(message.params)
        elif message.method == "notifications/cancelled" and self._client:
            await self._accept()
            await cancel(self.visitor, self.new_session(message.params.get("requestId")))
            return False
        elif message.method is None and message.result is not None:
            await self._take_response(str(message.id), message.result)
            await self._accept()
            return False
        return True

    def new_session(self, request_id: wire.RequestId | None) -> str:
        return session_for(self.visitor, (self._client, str(request_id)) if self._client else None)

    def elicits_by_result(self, meta: Any) -> bool:
        return False

    async def attend(self, request_id: wire.RequestId | None, session: str, wait: float) -> None:
        await super().attend(request_id, session, wait)
        if _RESUMES in self._client.split("."):
            place = base64.urlsafe_b64encode(msgspec.json.encode((request_id, session, time.time() + wait)))
            await self._emit(b"id: %b\r\nretry: %d\r\ndata: \r\n\r\n" % (place, _RETRY_MILLISECONDS))

    async def elicit(self, questions: tuple[OpenRequest, ...]) -> None:
        """Put these questions to the user, and withdraw any others that are still open."""
        for task in self._elicitations.keys() - {question.task for question in questions}:
            withdrawn = {"requestId": self._elicitations.pop(task)}
            await self._emit(event_of(method="notifications/cancelled", params=withdrawn))
        for question in questions:
            if question.task not in self._elicitations:
                self._elicitations[question.task] = f"{question.session}/{question.task}/{secrets.token_hex(4)}"
                asking = elicitation_of(question)
                await self._emit(
                    event_of(id=self._elicitations[question.task], method=asking.method, params=asking.params)
                )

    async def finish(self) -> None:
        """In these versions a closed response is no cancel."""

    async def send(self, message: Message) -> None:
        if self._new_client and message["type"] == "http.response.start":
            MutableHeaders(scope=message)[_CLIENT_HEADER] = self._new_client
        await super().send(message)

    def _resume(self, event_id: str) -> None:
        """What is left of any tool call is to wait for its session."""
        try:
            place = base64.urlsafe_b64decode(event_id)
            request_id, session, until = msgspec.json.decode(place, type=tuple[int | str, str, float])
        except ValueError:
            raise RetinueError("invalid", "Last-Event-ID is not the id of an event of this server's.") from None
        self.wait = min(max(until - time.time(), 0), limits.MCP_LONGEST_WAIT)
        call = {"name": STATUS, "arguments": {"session": session}}
        self._unread = msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "method": "tools/call", "params": call})
        self.scope["method"] = "POST"
        headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        MutableHeaders(scope=self.scope).update(headers)

    async def _take_response(self, elicitation: str, result: dict[str, Any]) -> None:
        session, _, rest = elicitation.partition("/")
        response = None
        with contextlib.suppress(ValueError):
            response = wire.ElicitResult.model_validate(result)
        await take_response(self.visitor, named_session(self.visitor, session), rest.partition("/")[0], response)

    async def _accept(self) -> None:
        await Response(status_code=202)(self.scope, self.receive, self.send)

    async def _emit(self, event: bytes) -> None:
        """The SDK writes each of its events whole, so this falls between two."""
        await self._begun.wait()
        await self.send({"type": "http.response.body", "body": event, "more_body": True})


def _client_id(params: dict[str, Any]) -> str:
    """A client of a version before 2025-11-25 fails on an event that has only an id."""
    abilities = {
        _ELICITS: shows_forms(params.get("capabilities")),
        _RESUMES: is_version_at_least(str(params.get("protocolVersion")), "2025-11-25"),
    }
    return ".".join([secrets.token_hex(16), *(ability for ability, has in abilities.items() if has)])
