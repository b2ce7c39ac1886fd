"""A scripted model server, for tests: it speaks the providers' wire formats on loopback and says what it is told."""

import asyncio
import json
import math
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from retinue.testing import scripted_replies as replies
from retinue.testing import scripted_requests as requests
from retinue.testing import scripted_streams as streams
from retinue.testing.scripted_replies import Pause, ScriptedFailure, ScriptedReply
from retinue.testing.scripted_requests import ScriptedRequest

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

__all__ = ["ScriptedFailure", "ScriptedModelServer", "ScriptedReply", "ScriptedRequest"]

ScriptedAnswer = str | ScriptedReply | ScriptedFailure
Script = Callable[[ScriptedRequest], ScriptedAnswer] | Sequence[ScriptedAnswer]

KEY_VARIABLE = "SCRIPTED_MODEL_KEY"
PLACEHOLDER_KEY = "scripted-placeholder"
_LOOK_UP_EVERY = 0.25  # Seconds. A thread that waits for an event must not outlive its client for long.
_FORMATS = {
    "/chat/completions": (requests.read_chat, replies.chat_body, streams.chat_events),
    "/responses": (requests.read_responses, replies.responses_body, streams.responses_events),
    "/v1/messages": (requests.read_messages, replies.messages_body, streams.messages_events),
}


class _Response(NamedTuple):
    status: int
    headers: dict[str, str]
    parts: Sequence[str | Pause]


class ScriptedModelServer:
    """A model server for tests, which replies as its script says. Use it in a `with` block.

    It listens on loopback, and speaks Chat Completions, Responses and Anthropic Messages, streamed or whole.

    The script is a list of replies to give out in order, or a function from a `ScriptedRequest` to a reply. A reply is
    a final answer as text, a `ScriptedReply` or a `ScriptedFailure`. A function runs on a thread of its own for each
    request, so it may block. If it raises, or the list runs out, the request gets a 500, and the error is raised again
    when the block ends.

    It takes any free port unless you give a `port`. Each other argument is also a field that you can assign at any
    time. A request that is refused because of one of them uses up no reply.
    """

    def __init__(
        self,
        script: Script = (),
        *,
        api_key: str | None = None,
        rate: int | None = None,
        context_bytes: int | None = None,
        outage: int | None = None,
        streaming: Literal["ignore", "refuse"] | None = None,
        port: int = 0,
    ) -> None:
        if streaming not in (None, "ignore", "refuse"):
            raise ValueError(f'`streaming` is "ignore" or "refuse", not {streaming!r}.')
        self.api_key = api_key  # If set, a request with any other key gets a 401.
        self.rate = rate  # If set, a request gets a 429 once the server has taken this many in the last second.
        self.context_bytes = context_bytes  # If set, a longer body gets a 400 as too long. Files do not count.
        self.outage = outage  # If set, every request gets this HTTP status.
        self.streaming = streaming  # A request for a stream gets a whole reply (`ignore`) or a 400 (`refuse`).
        self.requests: list[ScriptedRequest] = []  # The requests so far, refused ones included.
        self.refused: int = 0  # How many requests got an error.
        self.most_in_flight: int = 0  # The most requests that the server held at once.
        self.read_tokens: int = 0  # The input tokens of every reply, whether or not it arrived.
        self.generated_tokens: int = 0  # The output tokens of every reply, whether or not it arrived.
        self._asked_port = port
        self._in_flight = 0
        self._admitted: deque[float] = deque()  # When, in the last second.
        self._lock = threading.Lock()
        self._errors: list[BaseException] = []
        self.script = script

    @property
    def script(self) -> Script:
        """The list or function that gives the replies. A list that you assign starts from its first reply."""
        return self._script

    @script.setter
    def script(self, script: Script) -> None:
        if isinstance(script, str):
            raise TypeError("A script is a function or a list of replies. Put this text in a list.")
        with self._lock:
            self._script, self._replies_given = script, 0

    @property
    def url(self) -> str:
        """The base URL for Anthropic's SDK. Add `/v1` for OpenAI's."""
        return f"http://127.0.0.1:{self._port}"

    def model_config(self, provider: str = "openai-compatible", **extra: Any) -> dict[str, Any]:
        """Return an entry for `models` in retinue.yaml that points at this server. `extra` adds fields to it."""
        base_url = self.url if provider == "anthropic" else f"{self.url}/v1"
        entry = {"provider": provider, "model": "scripted", "base_url": base_url}
        if provider != "openai-compatible" and self.api_key is None:
            entry["api_key_env"] = KEY_VARIABLE
        return entry | extra

    def __enter__(self) -> Self:
        # pytest loads this module at every start, and these are slow to import.
        from anyio import CapacityLimiter
        from anyio.from_thread import start_blocking_portal

        from retinue_core.service.http import serving

        # Two of the providers need some key, and a test should neither need nor use a real one.
        os.environ.setdefault(KEY_VARIABLE, PLACEHOLDER_KEY)
        with ExitStack() as stack:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", self._asked_port)))
            portal = stack.enter_context(start_blocking_portal())
            self._port, self._threads = listener.getsockname()[1], portal.call(CapacityLimiter, math.inf)
            stack.enter_context(portal.wrap_async_context_manager(serving(self._serve, listener)))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._running.close()
        if self._errors:
            raise self._errors[0]

    async def _serve(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        from anyio.to_thread import run_sync
        from starlette.requests import ClientDisconnect, Request
        from starlette.responses import Response

        request = Request(scope, receive)
        key = request.headers.get("X-Api-Key") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        # Tests kill clients in mid-request, and end while a script still blocks.
        with suppress(ClientDisconnect, asyncio.CancelledError):
            asked = scope["path"], key or None, await request.body()
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
            try:
                status, headers, parts = await run_sync(self._respond, *asked, limiter=self._threads)
                unsent, has_begun = "", False
                for part in parts:
                    if isinstance(part, str):
                        unsent += part
                        continue
                    if unsent and not has_begun:
                        fields, has_begun = [(name.encode(), value.encode()) for name, value in headers.items()], True
                        await send({"type": "http.response.start", "status": status, "headers": fields})
                    if unsent:
                        await send({"type": "http.response.body", "body": unsent.encode(), "more_body": True})
                    unsent = ""
                    await self._pause(part, receive)
            finally:
                self._in_flight -= 1
            if has_begun:
                await send({"type": "http.response.body", "body": unsent.encode()})
            else:
                await Response(unsent, status, headers)(scope, receive, send)

    async def _pause(self, pause: Pause, receive: "Receive") -> None:
        """Raises ClientDisconnect if the client leaves meanwhile."""
        from anyio.to_thread import run_sync
        from starlette.requests import ClientDisconnect

        leaving = asyncio.ensure_future(receive())  # The request has been read, so nothing else can come.
        try:
            if isinstance(pause, threading.Event):
                while not leaving.done() and not await run_sync(pause.wait, _LOOK_UP_EVERY, limiter=self._threads):
                    pass
            else:
                await asyncio.wait([leaving], timeout=None if pause == math.inf else pause)
            if leaving.done():
                raise ClientDisconnect
        finally:
            leaving.cancel()

    def _respond(self, path: str, api_key: str | None, content: bytes) -> _Response:
        if (ending := next(filter(path.endswith, _FORMATS), None)) is None:
            message = f"Nothing is at {path}. Use a path that ends with one of {', '.join(_FORMATS)}."
            return self._failed(ScriptedFailure(404, message))
        read, whole, events = _FORMATS[ending]
        try:
            reading = read(json.loads(content))
            request = reading.finish(api_key)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return self._failed(ScriptedFailure(400, f"The body does not have this API's format: {error!r}"))
        self.requests.append(request)
        size = len(content) - reading.file_bytes
        try:
            answer = self._refusal(request, reading.faults, size) or self._answer(request)
            if isinstance(answer, ScriptedFailure):
                return self._failed(answer)
            output = replies.Output.of(answer, request, size)
        except BaseException as error:  # `pytest.fail` raises no Exception.
            self._errors.append(error)
            return self._failed(ScriptedFailure(500, f"The script raised {error!r}"))
        with self._lock:
            self.read_tokens += output.input_tokens
            self.generated_tokens += output.output_tokens
        parts: list[str | Pause]
        if request.body.get("stream") and self.streaming != "ignore":
            kind, parts = "text/event-stream", streams.streamed(events, answer, output, request.body)
        else:
            kind, body = "application/json", json.dumps(whole(output))
            parts = [piece for piece in answer.pieces if not isinstance(piece, str)]
            parts.append(body[: len(body) // 2] if answer.fault == "break" else body)
        if answer.fault == "hang":
            parts = [*parts, math.inf] if answer.pieces and kind == "text/event-stream" else [math.inf]
        return _Response(200, {"Content-Type": kind}, parts)

    def _refusal(self, request: ScriptedRequest, faults: list[str], size: int) -> ScriptedFailure | None:
        if self.outage:
            return ScriptedFailure(self.outage, "The scripted model server is down.")
        if self.api_key is not None and request.api_key != self.api_key:
            return ScriptedFailure(401, f"Incorrect API key: {request.api_key}")  # Real servers echo it too.
        if self.streaming == "refuse" and request.body.get("stream"):
            return ScriptedFailure(400, "Streaming is not supported.", details={"param": "stream"})
        if faults:
            return ScriptedFailure(400, faults[0])
        if self.context_bytes is not None and size > self.context_bytes:
            return replies.too_long(size, self.context_bytes)
        if self.rate is not None:
            with self._lock:
                now = time.monotonic()
                while self._admitted and self._admitted[0] <= now - 1:
                    self._admitted.popleft()
                if len(self._admitted) >= self.rate:
                    return ScriptedFailure(429, f"The limit is {self.rate} requests a second.", retry_after=1)
                self._admitted.append(now)
        return None

    def _answer(self, request: ScriptedRequest) -> ScriptedReply | ScriptedFailure:
        with self._lock:
            script, index = self._script, self._replies_given
            self._replies_given += 1
        if not callable(script) and index >= len(script):
            raise AssertionError(f"The script has {len(script)} replies, and this is request {index + 1}.")
        answer: ScriptedAnswer = script(request) if callable(script) else script[index]
        if not isinstance(answer, ScriptedAnswer):
            raise TypeError(f"A script gives a str, a ScriptedReply or a ScriptedFailure, not {answer!r}.")
        return ScriptedReply(answer) if isinstance(answer, str) else answer

    def _failed(self, failure: ScriptedFailure) -> _Response:
        with self._lock:
            self.refused += 1
        headers = {"Content-Type": "application/json"}
        if (wait := failure.retry_after) is not None:
            headers["Retry-After"] = wait if isinstance(wait, str) else f"{wait:.15g}"
        status = 200 if failure.under_200 else failure.status
        return _Response(status, headers, [json.dumps(replies.error_body(failure))])
