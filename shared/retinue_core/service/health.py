"""Serve /metrics, /healthz and /readyz from a thread, so that they answer while the event loop is busy.

prometheus_client has imported this server already. uvicorn would make every service slower to start.
"""

import threading
from collections.abc import Callable, Iterable
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import prometheus_client
from prometheus_client.exposition import ThreadingWSGIServer

from retinue_proto.base import RetinueError

CONSUMER_LAG = prometheus_client.Gauge(
    "retinue_consumer_lag", "Messages that were still waiting when this service last read the stream.", ["stream"]
)
LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """A line for every scrape would drown the log."""


def serve_health(host: str, port: int, why_unready: Callable[[], str | None]) -> int:
    """Start serving, and return the port."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    metrics = prometheus_client.make_wsgi_app()

    def route(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            return metrics(environ, respond)  # type: ignore[no-any-return]
        status, text = "200 OK", "ok"
        if path not in ("/healthz", "/readyz"):
            status, text = "404 Not Found", "Try /metrics, /healthz or /readyz."
        elif path == "/readyz" and (reason := why_unready()):
            status, text = "503 Service Unavailable", reason
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]

    try:
        server = make_server(host, port, route, ThreadingWSGIServer, _QuietHandler)
    except OSError as error:
        raise RetinueError(
            "unavailable", f"Cannot serve metrics on {host}:{port} ({error.strerror}). Set RETINUE_METRICS_PORT."
        ) from None
    threading.Thread(target=server.serve_forever, args=(3600,), name="health", daemon=True).start()
    return server.server_port
