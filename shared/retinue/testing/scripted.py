"""A scripted model server, for tests: it speaks the providers' wire formats on loopback and says what it is told."""

import asyncio
import json
import math
import os
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from retinue.testing import scripted_replies as replies
from retinue.testing import scripted_requests as requests
from retinue.testing.scripted_replies import ScriptedFailure, ScriptedReply
from retinue.testing.scripted_requests import ScriptedRequest

if TYPE_CHECKING:
    from starlette.types import Receive, Scope, Send

__all__ = ["ScriptedFailure", "ScriptedModelServer", "ScriptedReply", "ScriptedRequest"]

ScriptedAnswer = str | ScriptedReply | ScriptedFailure
Script = Callable[[ScriptedRequest], ScriptedAnswer] | Sequence[ScriptedAnswer]

KEY_VARIABLE = "SCRIPTED_MODEL_KEY"
PLACEHOLDER_KEY = "scripted-placeholder"
_FORMATS = {
    "/v1/chat/completions": (requests.read_chat, replies.chat_body, replies.chat_events),
    "/v1/responses": (requests.read_responses, replies.responses_body, replies.responses_events),
    "/v1/messages": (requests.read_messages, replies.messages_body, replies.messages_events),
}


class _Response(NamedTuple):
    status: int
    headers: dict[str, str]
    content: str


class ScriptedModelServer:
    """Use it in a `with` block.

    The script is a function from a request to a reply, or a list of replies to give out in order. A function runs on
    its request's own thread, so it may block. What it raises becomes a 500, and is raised again when the block ends.
    With `api_key`, any other key gets a 401.
    """

    def __init__(self, script: Script = (), *, api_key: str | None = None) -> None:
        self.requests: list[ScriptedRequest] = []
        self.api_key = api_key
        self._lock = threading.Lock()
        self._errors: list[BaseException] = []
        self.script = script

    @property
    def script(self) -> Script:
        return self._script

    @script.setter
    def script(self, script: Script) -> None:
        if isinstance(script, str):
            raise TypeError("A script is a function or a list of replies. Put this text in a list.")
        with self._lock:
            self._script, self._replies_given = script, 0

    @property
    def url(self) -> str:
        """Anthropic's SDK takes this as its base URL, and OpenAI's takes it with `/v1` added."""
        return f"http://127.0.0.1:{self._port}"

    def model_config(self, provider: str = "openai-compatible", **extra: Any) -> dict[str, Any]:
        """An entry for `models` in retinue.yaml."""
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
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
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
            status, headers, content = await run_sync(self._respond, *asked, limiter=self._threads)
            await Response(content, status, headers)(scope, receive, send)

    def _respond(self, path: str, api_key: str | None, content: bytes) -> _Response:
        if path not in _FORMATS:
            return _failed(ScriptedFailure(404, f"Nothing is at {path}. Use one of {', '.join(_FORMATS)}."))
        read, whole, events = _FORMATS[path]
        try:
            reading = read(json.loads(content))
            request = reading.finish(api_key)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            return _failed(ScriptedFailure(400, f"The body does not have this API's format: {error!r}"))
        self.requests.append(request)
        if self.api_key is not None and api_key != self.api_key:
            return _failed(ScriptedFailure(401, f"Incorrect API key: {api_key}"))  # Real servers echo it too.
        if reading.faults:
            return _failed(ScriptedFailure(400, reading.faults[0]))
        try:
            answer = self._answer(request)
            if isinstance(answer, ScriptedFailure):
                return _failed(answer)
            output = replies.Output.of(answer, request, len(content))
        except BaseException as error:  # `pytest.fail` raises no Exception.
            self._errors.append(error)
            return _failed(ScriptedFailure(500, f"The script raised {error!r}"))
        if request.body.get("stream"):
            return _Response(200, {"Content-Type": "text/event-stream"}, "".join(events(output, request.body)))
        return _Response(200, {"Content-Type": "application/json"}, json.dumps(whole(output)))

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


def _failed(failure: ScriptedFailure) -> _Response:
    headers = {"Content-Type": "application/json"}
    if (wait := failure.retry_after) is not None:
        headers["Retry-After"] = wait if isinstance(wait, str) else f"{wait:.15g}"
    return _Response(failure.status, headers, json.dumps(replies.error_body(failure)))
