"""Count the round trips to the broker that a step, a tool call and a model's turn wait for.

Every process reaches the broker through a proxy. Each round trip that a run waits for makes it slower by as much as
the proxy adds, so the count is a slope. A short run is subtracted from a long one, which leaves out a session's start
and end.
"""

import asyncio
import contextlib
import functools
import json
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from model_server import ANSWER
from on_retinue import open_runtime
from workloads import STEPS, Figures, median_ms

from retinue.testing.proxy import Proxy
from retinue_cli.broker.config import HOST, broker_config
from retinue_cli.broker.search import find_broker
from retinue_cli.supervisor.claims import claim_port
from retinue_cli.supervisor.health import broker_answers
from retinue_core.config.local import SERVICE_USER
from retinue_core.service.system_health import Address
from retinue_proto.subjects import DEFAULT_NAMESPACE

NEAR_MS, FAR_MS = 4, 24  # A round trip. Neither is 0, so that the lateness of the proxy's timers cancels out.


@contextlib.asynccontextmanager
async def broker(password: str) -> AsyncIterator[int]:
    """Set up as `retinue up` does it. Gives its port."""
    with tempfile.TemporaryDirectory() as folder, claim_port(HOST, 0, "") as port:
        room = shutil.disk_usage(folder).total
        config = broker_config(
            name="far", port=port, namespace=DEFAULT_NAMESPACE, password=password, fsync=True, store_bytes=room
        )
        Path(folder, "nats.conf").write_bytes(config)
        command = [find_broker().path, "--config", "nats.conf"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
            try:
                while not await broker_answers(Address(HOST, port), "far"):
                    assert process.poll() is None, "nats-server did not start"
                    await asyncio.sleep(0.05)
                yield port
            finally:
                process.kill()


async def round_trips(runs: int = 3) -> Figures:
    async def of_run(run: Callable[[], Awaitable[object]], expected: object) -> float:
        times = []
        for round_trip_ms in (NEAR_MS, FAR_MS):
            proxy.delay = round_trip_ms / 2000
            times.append(await median_ms(run, expected, runs))
        return (times[1] - times[0]) / (FAR_MS - NEAR_MS)

    async def of_one(run: Callable[[int], Awaitable[object]], answer: str | None = None) -> float:
        short, long = [await of_run(functools.partial(run, size), answer or size) for size in (2, 2 + STEPS)]
        return (long - short) / STEPS

    password = secrets.token_urlsafe()
    async with broker(password) as port, Proxy(port) as proxy:
        env = {
            "RETINUE_NATS_URL": f"nats://{HOST}:{proxy.port}",
            "RETINUE_NATS_USER": SERVICE_USER,
            "RETINUE_NATS_PASSWORD": password,
        }
        async with open_runtime("w8", env) as runtime:
            return {
                "step_trips": await of_one(runtime.chain),
                "call_trips": await of_one(runtime.calls),
                "turn_trips": await of_one(runtime.converse, ANSWER),
            }


if __name__ == "__main__":
    print(json.dumps(asyncio.run(round_trips(*map(int, sys.argv[1:])))))
