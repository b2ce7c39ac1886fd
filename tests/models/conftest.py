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


@pytest.fixture
async def providers():
    providers = Providers()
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
        self.response = status, {"Content-Type": "application/json", **(headers or {})}, body.encode()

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
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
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
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def canned():
    with CannedServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
