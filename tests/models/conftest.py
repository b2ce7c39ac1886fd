import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest

from retinue.testing import ScriptedModelServer
from retinue_proto.catalog import Model
from retinue_worker.llm.providers.pool import Providers


@pytest.fixture
def server():
    with ScriptedModelServer() as server:
        yield server


@pytest.fixture(params=["openai", "anthropic", "openai-compatible"])
def provider(request):
    return request.param


@pytest.fixture
def model_at():
    return lambda server, *args, **extra: msgspec.convert(server.model_config(*args, **extra), Model)


@pytest.fixture
def model(server, provider, model_at):
    return model_at(server, provider)


class Listening(Providers):
    """It asks as an agent's turn does, for the text as it comes. `pieces` are those of the latest request."""

    async def ask(self, model, prompt, max_tokens, read=None, on_text=None):
        pieces = self.pieces = []
        answer = await super().ask(model, prompt, max_tokens, read, on_text or pieces.append)
        assert all(pieces) and answer.reply.text.startswith("".join(pieces))
        return answer


@pytest.fixture
def wire():
    """A test's parameter of this name may be "whole" instead."""
    return "streamed"


@pytest.fixture
async def providers(wire):
    providers = Listening() if wire == "streamed" else Providers()
    yield providers
    await providers.close()


class CannedServer(ThreadingHTTPServer):
    """Gives every request the same bytes."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), CannedHandler)
        self.bodies = []

    def serving(self, model):
        return msgspec.structs.replace(model, base_url=f"http://127.0.0.1:{self.server_port}")

    def answer(self, body, status=200, headers=None):
        self.response = status, {"Content-Type": "application/json", **(headers or {})}, body

    def stream(self, blocks, stop_reason, **cached):
        """Anthropic's events, cut short when there is no reason to stop."""
        usage = {"input_tokens": 10, "output_tokens": 1, **cached}
        message = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
        events = [{"type": "message_start", "message": message}]
        for index, block in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        if stop_reason:
            events.append({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage})
            events.append({"type": "message_stop"})
        self.events(*events)

    def events(self, *events):
        """Text is an event's data as it is."""
        body = ""
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            body += f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
        self.answer(body, headers={"Content-Type": "text/event-stream"})


class CannedHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.path = self.path
        self.server.headers = self.headers
        self.server.bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        status, headers, body = self.server.response
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode() if isinstance(body, str) else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def canned():
    with CannedServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
