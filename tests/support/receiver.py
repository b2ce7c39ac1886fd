"""An HTTP server on loopback that keeps what is posted to it."""

import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Post(NamedTuple):
    path: str
    headers: dict
    body: bytes
    at: float
    status: int


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts = []
        self.answer = lambda body: (200, {})

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @contextlib.contextmanager
    def answering(self, answer):
        """`answer` gives the status and headers for a body, and perhaps a body of its own."""
        usual, self.answer = self.answer, answer
        try:
            yield
        finally:
            self.answer = usual


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        status, headers, *said = self.server.answer(body)
        reply = b"".join(said)
        self.server.posts.append(Post(self.path, dict(self.headers), body, time.time(), status))
        with contextlib.suppress(ConnectionError):  # A test may have killed the sender.
            self.send_response(status)
            for name, value in {**headers, "content-length": str(len(reply))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

    def log_message(self, *_):
        pass
