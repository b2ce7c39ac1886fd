"""The workloads that every runtime runs. Steps do nothing, so only the runtime is measured.

A runtime supplies `chain()`, one run of STEPS durable steps, and `fan_out(n)`, one run that starts n children of
one step each and joins them. Both return how many steps were recorded.
"""

import asyncio
import json
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

STEPS = 10
WARM_UP_RUNS = 5


class Runtime(Protocol):
    async def chain(self) -> int: ...
    async def fan_out(self, children: int) -> int: ...


async def w1(runtime: Runtime, runs: int = 200) -> float:
    """Steps a second, with all runs started at once."""
    began = time.perf_counter()
    steps = sum(await asyncio.gather(*(runtime.chain() for _ in range(runs))))
    assert steps == runs * STEPS, steps
    return steps / (time.perf_counter() - began)


async def w2(runtime: Runtime, runs: int = 30) -> float:
    """Milliseconds a step, one run at a time: the median run, from its request to its result, over its steps."""
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        assert await runtime.chain() == STEPS
        times.append((time.perf_counter() - began) * 1000 / STEPS)
    return statistics.median(times)


async def w3(runtime: Runtime, children: int = 1000) -> float:
    """Children a second."""
    began = time.perf_counter()
    assert await runtime.fan_out(children) == children
    return children / (time.perf_counter() - began)


WORKLOADS = {"w1": w1, "w2": w2, "w3": w3}


def measure(open_runtime: Callable[[], AbstractAsyncContextManager[Runtime]]) -> None:
    """Run the workload named on the command line on a fresh store, and print its figure."""

    async def main() -> float:
        async with open_runtime() as runtime:
            await asyncio.gather(*(runtime.chain() for _ in range(WARM_UP_RUNS)))
            return await WORKLOADS[sys.argv[1]](runtime)

    print(json.dumps(asyncio.run(main())))
