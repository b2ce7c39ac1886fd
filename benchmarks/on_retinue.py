"""Retinue through its public API: `retinue up` with default settings, and a subscriber that takes every frame."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import nats
from nats.aio.msg import Msg
from workloads import STEPS, measure

import retinue
from retinue.testing.system import System


class Retinue:
    def __init__(self, client: retinue.Client) -> None:
        self._client = client

    async def chain(self) -> int:
        return (await self._client.run("chain", str(STEPS))).result

    async def fan_out(self, children: int) -> int:
        return (await self._client.run("fan_out", str(children))).result


@contextlib.asynccontextmanager
async def open_runtime() -> AsyncIterator[Retinue]:
    frames = 0

    async def count(_: Msg) -> None:
        nonlocal frames
        frames += 1

    with System(Path(__file__).parent / "project") as system:
        assert "sync_interval" in (system.data / "broker" / "nats.conf").read_text(), "this nats-server cannot fsync"
        async with system.client() as client, await nats.connect(system.runtime.nats_url) as watcher:
            await watcher.subscribe("retinue.graph.*", cb=count)
            yield Retinue(client)
    assert frames


if __name__ == "__main__":
    measure(open_runtime)
