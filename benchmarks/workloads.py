"""The workloads that every runtime runs. Steps and tools do nothing, so only the runtime is measured."""

import asyncio
import os
import signal
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

import psutil
from model_server import ANSWER

STEPS = 10
TURNS = 5
DECISIONS = 50
PARKING_AT_ONCE = 20
MODEL_WORKLOADS = ("w8", "w9")

Figures = dict[str, float]


class Runtime(Protocol):
    async def chain(self, steps: int) -> int:
        """One run of that many durable steps. Returns how many were recorded."""

    async def calls(self, count: int) -> int:
        """One run that awaits that many calls of a tool in turn. Returns how many were recorded."""

    async def converse(self, turns: int) -> str:
        """One agent that a model drives for that many turns, with a tool call between each. Returns its answer."""

    async def fan_out(self, children: int) -> int:
        """One run that starts children of one step each and joins them. Returns how many steps were recorded."""

    async def park(self, runs: Sequence[str]) -> None:
        """Start runs, and return once each waits for a person."""

    async def decide(self, run: str) -> str:
        """Answer "yes" to a parked run, which takes one step and returns the answer."""

    def processes(self) -> Iterable[int]:
        """The runtime's own, without its broker or database server."""

    async def stall(self, folder: str) -> None:
        """See a run through whose one step is `stall_once(folder)`, although its worker is killed in that step."""


async def nothing(number: int) -> dict[str, Any]:
    return {"i": number, "ok": True}


async def stall_once(folder: str) -> None:
    if (victim := Path(folder, "victim")).exists():
        Path(folder, "resumed").touch()
    else:
        victim.write_text(f"{os.getpid()}\n")
        await asyncio.sleep(60)


async def until(condition: Callable[[], object], period: float = 0.01) -> None:
    while not condition():
        await asyncio.sleep(period)


async def each(runs: Sequence[str], start: Callable[[str], Awaitable[object]], at_once: int = PARKING_AT_ONCE) -> None:
    remaining = iter(runs)

    async def take_turns() -> None:
        for run in remaining:
            await start(run)

    await asyncio.gather(*(take_turns() for _ in range(at_once)))


async def seconds(work: Awaitable[object], expected: object) -> float:
    began = time.perf_counter()
    result = await work
    assert result == expected, result
    return time.perf_counter() - began


def memory_kib(processes: Iterable[int]) -> float:
    return sum(psutil.Process(pid).memory_full_info().pss for pid in processes) / 1024


async def runs_per_second(run: Callable[[], Awaitable[object]], expected: object, runs: int) -> float:
    """All runs are started at once."""

    async def all_runs() -> list[object]:
        return await asyncio.gather(*(run() for _ in range(runs)))

    return runs / await seconds(all_runs(), [expected] * runs)


async def median_ms(run: Callable[[], Awaitable[object]], expected: object, runs: int) -> float:
    """One run at a time, each from its request to its result."""
    return 1000 * statistics.median([await seconds(run(), expected) for _ in range(runs)])


async def w1(runtime: Runtime, runs: int = 200) -> Figures:
    return {"steps_per_s": STEPS * await runs_per_second(lambda: runtime.chain(STEPS), STEPS, runs)}


async def w2(runtime: Runtime, runs: int = 30) -> Figures:
    return {"step_ms": await median_ms(lambda: runtime.chain(STEPS), STEPS, runs) / STEPS}


async def w3(runtime: Runtime, children: int = 1000) -> Figures:
    return {"children_per_s": children / await seconds(runtime.fan_out(children), children)}


async def w4(runtime: Runtime, runs: int = 2000) -> Figures:
    """Park runs, then decide some from all over their range, ten a second."""
    names = [f"parked-{number}" for number in range(runs)]
    before = memory_kib(runtime.processes())
    await runtime.park(names)
    await asyncio.sleep(1)
    added = memory_kib(runtime.processes()) - before

    async def decide(place: int, run: str) -> float:
        await asyncio.sleep(place / 10)
        return await seconds(runtime.decide(run), "yes")

    chosen = names[:: max(1, len(names) // DECISIONS)][:DECISIONS]
    times = await asyncio.gather(*(decide(place, run) for place, run in enumerate(chosen)))
    return {"waiting_kib": added / len(names), "decision_ms": statistics.median(times) * 1000}


async def w5(runtime: Runtime) -> Figures:
    """From a SIGKILL of the worker in mid-step until that step runs again."""
    with tempfile.TemporaryDirectory() as folder:
        run, victim = asyncio.create_task(runtime.stall(folder)), Path(folder, "victim")
        await until(lambda: victim.exists() and victim.read_text().endswith("\n"))
        os.kill(int(victim.read_text()), signal.SIGKILL)
        resumed = await seconds(until(Path(folder, "resumed").exists), None)
        await run
    return {"resume_s": resumed}


async def w6(runtime: Runtime, runs: int = 200) -> Figures:
    return {"calls_per_s": STEPS * await runs_per_second(lambda: runtime.calls(STEPS), STEPS, runs)}


async def w7(runtime: Runtime, runs: int = 30) -> Figures:
    return {"call_ms": await median_ms(lambda: runtime.calls(STEPS), STEPS, runs) / STEPS}


async def w8(runtime: Runtime, runs: int = 200) -> Figures:
    return {"turns_per_s": TURNS * await runs_per_second(lambda: runtime.converse(TURNS), ANSWER, runs)}


async def w9(runtime: Runtime, runs: int = 30) -> Figures:
    return {"turn_ms": await median_ms(lambda: runtime.converse(TURNS), ANSWER, runs) / TURNS}


async def warm_up(runtime: Runtime, workload: str = "w1") -> None:
    """Five runs of the workload's kind."""
    await (w8 if workload in MODEL_WORKLOADS else w6 if workload in ("w6", "w7") else w1)(runtime, runs=5)


WORKLOADS: dict[str, Callable[..., Awaitable[Figures]]] = {
    workload.__name__: workload for workload in (w1, w2, w3, w4, w5, w6, w7, w8, w9)
}
