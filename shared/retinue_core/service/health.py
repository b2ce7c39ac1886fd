"""Serve /metrics, /healthz and /readyz from a thread, so that they answer while the event loop is busy.

prometheus_client has imported this server already. uvicorn would make every service slower to start.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

import prometheus_client
from prometheus_client import Gauge
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from retinue_core.bus.progress import Progress
from retinue_core.bus.ticks import next_tick
from retinue_proto import limits
from retinue_proto.base import RetinueError

PULSE_PERIOD = 1.0
LOOP_STALL = Gauge("retinue_loop_stalled_seconds", "How long the event loop has stood still.")
IMPAIRED = Gauge("retinue_impaired", "1 while something keeps this service from its work. /readyz says what.")
JETSTREAM_UP = Gauge("retinue_jetstream_reachable", "1 while JetStream answers this service.")
CLOCK_SKEW = Gauge("retinue_clock_skew_seconds", "How far this machine's clock is ahead of the broker's.")
LATENCY_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)


class _ConsumerLag(Collector):
    readers: Iterable[Progress] = ()

    def collect(self) -> Iterable[GaugeMetricFamily]:
        lags: Counter[str] = Counter()
        for reader in list(self.readers):
            lags[reader.stream] += reader.lag
        family = GaugeMetricFamily("retinue_consumer_lag", "Messages that wait for this service.", labels=["stream"])
        for stream, lag in lags.items():
            family.add_metric([stream], lag)
        return [family]


CONSUMER_LAG = _ConsumerLag()


class Pulse:
    """Shows other threads whether the event loop in which it runs still moves."""

    def __init__(self) -> None:
        self._beat_at = time.monotonic()

    @property
    def stalled_for(self) -> float:
        return max(0.0, time.monotonic() - self._beat_at - PULSE_PERIOD)

    def why_stuck(self) -> str | None:
        seconds = self.stalled_for
        return f"Its event loop has not moved for {seconds:.0f} s." if seconds > limits.STUCK_LOOP else None

    async def run(self) -> None:
        while True:
            self._beat_at = time.monotonic()
            await next_tick(PULSE_PERIOD)


class _QuietHandler(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: object) -> None:
        """A line for every scrape would drown the log."""


def serve_health(host: str, port: int, pulse: Pulse, why_unready: Callable[[], str | None]) -> int:
    """Start serving, and return the port."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    prometheus_client.REGISTRY.register(CONSUMER_LAG)
    LOOP_STALL.set_function(lambda: pulse.stalled_for)
    metrics = prometheus_client.make_wsgi_app()

    def route(environ: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        path = environ["PATH_INFO"]
        if path == "/metrics":
            return metrics(environ, respond)  # type: ignore[no-any-return]
        status, text = "200 OK", "ok"
        if path not in ("/healthz", "/readyz"):
            status, text = "404 Not Found", "Try /metrics, /healthz or /readyz."
        elif path == "/healthz":
            # Still 200: a restart would cut off a blocking call that may yet return.
            text = pulse.why_stuck() or text
        elif reason := why_unready() or pulse.why_stuck():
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
