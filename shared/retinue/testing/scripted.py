"""A scripted model server, for tests: it speaks the providers' wire formats on loopback and says what it is told."""

import json
import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple, Self

from retinue.testing import scripted_replies as replies
from retinue.testing import scripted_requests as requests
from retinue.testing.scripted_types import Script, ScriptedAnswer, ScriptedFailure, ScriptedReply, ScriptedRequest

__all__ = ["ScriptedFailure", "ScriptedModelServer", "ScriptedReply", "ScriptedRequest"]

_KEY_VARIABLE = "SCRIPTED_MODEL_KEY"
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
        return f"http://127.0.0.1:{self._listener.server_address[1]}"

    def model_config(self, provider: str = "openai-compatible", **extra: Any) -> dict[str, Any]:
        """An entry for `models` in retinue.yaml."""
        base_url = self.url if provider == "anthropic" else f"{self.url}/v1"
        entry = {"provider": provider, "model": "scripted", "base_url": base_url}
        if provider != "openai-compatible" and self.api_key is None:
            entry["api_key_env"] = _KEY_VARIABLE
        return entry | extra

    def __enter__(self) -> Self:
        # Two of the providers need some key, and a test should neither need nor use a real one.
        os.environ.setdefault(_KEY_VARIABLE, "scripted-placeholder")
        self._listener = _Listener(self._respond)
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.stop()
        if self._errors:
            raise self._errors[0]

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


class _Listener(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN

    def __init__(self, respond: Callable[[str, str | None, bytes], _Response]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self._connections: set[socket.socket] = set()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def stop(self) -> None:
        """Open connections are cut too, so that a script that never returns holds up no client."""
        self.shutdown()
        self.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # Buffered, so that the headers and the body leave together.
    server: _Listener

    def handle(self) -> None:
        with suppress(OSError):  # Tests kill clients in mid-request.
            super().handle()

    def finish(self) -> None:
        with suppress(OSError):
            super().finish()

    def do_POST(self) -> None:
        size = int(self.headers.get("Content-Length", 0))
        if len(content := self.rfile.read(size)) < size:
            return
        key = self.headers.get("X-Api-Key") or self.headers.get("Authorization", "").removeprefix("Bearer ")
        response = self.server.respond(self.path.partition("?")[0], key or None, content)
        body = response.content.encode()
        self.send_response(response.status)
        for name, value in (response.headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The server's `requests` is the log."""
