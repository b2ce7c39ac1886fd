"""Measure Retinue alone: growth, many waiting runs, watchers, model agents, conversations, a soak and start-up."""

import argparse
import asyncio
import itertools
import os
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from pathlib import Path

import psutil
from conversations import idle_threads, long_thread, streams
from measures import p99, report
from on_retinue import HERE, Retinue, open_runtime
from workloads import STEPS, each, memory_kib, seconds, until, w1, w3

from retinue.testing import ScriptedModelServer, ScriptedReply, ScriptedRequest, System

REPEAT = 5


def cpu_seconds(processes: Iterable[int]) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in processes)


async def at_rate(per_second: float, count: int, run: Callable[[int], Awaitable[object]]) -> None:
    """Start each run on time, however long the earlier ones take."""
    began = time.monotonic()
    async with asyncio.TaskGroup() as tasks:
        for number in range(count):
            await asyncio.sleep(began + number / per_second - time.monotonic())
            tasks.create_task(run(number))


async def growth() -> None:
    async def child(runtime: Retinue, children: int) -> float:
        return 1 / (await w3(runtime, children))["children_per_s"]

    async def step(runtime: Retinue, steps: int) -> float:
        return await seconds(runtime.chain(steps), steps) / steps

    async def session(runtime: Retinue, sessions: int) -> float:
        return STEPS / (await w1(runtime, sessions))["steps_per_s"]

    for unit, cost, size in (("child", child, 1000), ("step of one agent", step, 100), ("session", session, 1000)):
        costs: dict[int, list[float]] = {size: [], 10 * size: []}
        for count in [*costs] * REPEAT:
            async with open_runtime() as runtime:
                costs[count].append(1000 * await cost(runtime, count))
        small, large = map(statistics.median, costs.values())
        figure = f"{small:.2f} ms, then {large:.2f} ms: {large / small:.2f} times"
        report(f"A {unit}, among {size:,} and {10 * size:,}", figure, "at most 1.5", large <= 1.5 * small)


async def waiting(runs: int = 100_000, idle_seconds: int = 60) -> None:
    async with open_runtime() as runtime:
        names, pids = [f"parked-{number}" for number in range(runs)], runtime.system.runtime.pids
        await each(names, runtime.start_waiting, at_once=200)
        await runtime.until_waiting(runs)
        await until(lambda: runtime.metric("approvals", "retinue_notices_sent_total") >= runs, 0.2)
        everyone = [*runtime.processes(), pids["nats"]]
        before = cpu_seconds(everyone)
        await asyncio.sleep(idle_seconds)
        idle = 100 * (cpu_seconds(everyone) - before) / idle_seconds
        report(f"{runs:,} runs waiting, broker included", f"{idle:.1f}% of a core", "under 2%", idle < 2)
        os.kill(pids["scheduler"], signal.SIGKILL)
        # So many that every partition has some.
        restart = await seconds(asyncio.gather(*map(runtime.decide, names[:32])), ["yes"] * 32)
        report(
            "From a SIGKILL of their scheduler until decided runs finish",
            f"{restart:.1f} s",
            "under 10 s",
            restart < 10,
        )


async def watched(
    runtime: Retinue, agent: str, task: str, session: str, watchers: int = 1
) -> Callable[[], Awaitable[list[float]]]:
    """Run an agent under served watches. What this returns gives each frame's delay in ms, and asks the API for it."""
    arrivals: list[tuple[int, float]] = []
    opened = asyncio.Barrier(watchers + 1)

    async def watch() -> None:
        async with runtime.client.watch(session) as frames:
            await opened.wait()
            async for frame in frames:
                assert frame.ops[0]["path"], "a watcher fell behind, and its frames were collapsed"
                arrivals.append((frame.seq, time.time()))

    async def delays() -> list[float]:
        events = (await runtime.client.history(session)).events
        stored = {event.seq: datetime.fromisoformat(event.at).timestamp() for event in events}
        return [1000 * (at - stored[seq]) for seq, at in arrivals]

    async with asyncio.TaskGroup() as tasks:
        for _ in range(watchers):
            tasks.create_task(watch())
        await opened.wait()
        await runtime.client.delegate(agent, task, session=session)
    return delays


async def frames(duration: int = 40, runs_per_second: int = 335) -> None:
    """A run of no steps is three commits, and each makes a frame. Every tenth run has a served watch."""
    async with open_runtime() as runtime:
        watches = []

        async def run(number: int) -> None:
            if number % 10:
                await runtime.client.delegate("chain", "0")
            else:
                watches.append(await watched(runtime, "chain", "0", f"watched-{number}"))

        before, load = runtime.metric("scheduler", "retinue_commits_total"), duration * runs_per_second
        took = await seconds(at_rate(runs_per_second, load, run), None)
        rate = (runtime.metric("scheduler", "retinue_commits_total") - before) / took
        delays = [delay for watch in watches for delay in await watch()]
        figure = f"median {statistics.median(delays):.1f} ms, p99 {p99(delays):.1f} ms"
        report(f"To a frame at a watcher, at {rate:,.0f} commits/s", figure, "p99 under 25 ms", p99(delays) < 25)


async def watchers(count: int = 500, ticks: int = 40) -> None:
    async with open_runtime() as runtime:
        delays = await (await watched(runtime, "ticking", str(ticks), "watched", count))()
        figure = f"median {statistics.median(delays):.0f} ms, p99 {p99(delays):.0f} ms"
        report(f"{count} watchers of one session, each given all {len(delays) // count} frames", figure)


async def models(agents: int = 1000, turns: int = 5, latency: float = 1.0) -> None:
    """Each turn but the last calls a tool."""

    def script(request: ScriptedRequest) -> ScriptedReply | str:
        time.sleep(latency)
        return ScriptedReply(calls=[("look_up", {"key": "a"})]) if request.turn < turns - 1 else "Done."

    async def answer() -> str:
        return (await runtime.client.run("thinker", "Look it up.")).result

    with ScriptedModelServer(script) as server:
        async with open_runtime(model_server=server) as runtime:
            await answer()  # The first request imports the provider's SDK.
            everyone = [*runtime.processes(), runtime.system.runtime.pids["nats"]]
            for count in (1, agents):
                before = cpu_seconds(everyone)
                times = await asyncio.gather(*(seconds(answer(), "Done.") for _ in range(count)))
                added, cpu = (
                    statistics.median(times) / turns - latency,
                    (cpu_seconds(everyone) - before) / turns / count,
                )
                figure = f"{1000 * added:,.0f} ms added to a turn" + (
                    f", {1000 * cpu:.1f} ms of CPU" if count > 1 else ""
                )
                report(f"Model-driven agents, {count:,} at once, with {latency:g} s of latency", figure)


async def soak(minutes: int = 10, runs_per_second: int = 100) -> None:
    """In turn: ten steps, a join of five children, and a question that is answered."""
    async with open_runtime() as runtime:
        numbers = itertools.count()

        async def run(number: int) -> None:
            if number % 3 == 0:
                assert await runtime.chain(STEPS) == STEPS
            elif number % 3 == 1:
                assert await runtime.fan_out(5) == 5
            else:
                await runtime.start_waiting(name := f"asked-{next(numbers)}")
                while not await runtime.client.inbox(name):
                    await asyncio.sleep(0.05)
                assert await runtime.decide(name) == "yes"

        ours, broker = [], []
        for _ in range(minutes):
            await at_rate(runs_per_second, 60 * runs_per_second, run)
            ours.append(memory_kib(runtime.processes()) / 1024)
            broker.append(memory_kib([runtime.system.runtime.pids["nats"]]) / 1024)
        settled = ours[min(1, minutes - 1)]
        title = f"MiB after each minute of {runs_per_second} sessions/s"
        figure = " ".join(f"{mib:.0f}" for mib in ours)
        report(title, figure, "within 5% of the second minute", ours[-1] <= 1.05 * settled)
        report("The same for the broker", " ".join(f"{mib:.0f}" for mib in broker))


async def start() -> None:
    def timed(action: Callable[[], object]) -> float:
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    def up() -> float:
        system = System(HERE / "project", env={"PYTHONPATH": str(HERE)}, console=True)
        try:
            return timed(system.start)
        finally:
            system.stop()

    command = [Path(sys.executable).with_name("retinue"), "--help"]
    helped = statistics.median(timed(lambda: subprocess.check_output(command)) for _ in range(3 * REPEAT))
    report("`retinue --help`", f"{helped:.2f} s", "under 0.3 s", helped < 0.3)
    ready = statistics.median(up() for _ in range(REPEAT))
    report("`retinue up`, until it is ready", f"{ready:.1f} s", "under 3 s", ready < 3)


MEASURES = {
    each.__name__: each
    for each in (growth, waiting, frames, watchers, models, streams, long_thread, idle_threads, soak, start)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MEASURES, action="append", help="a measure to take; all by default")
    print("| Measure | Figure | Target |\n|---|---|---|")
    for name in parser.parse_args().only or MEASURES:
        asyncio.run(MEASURES[name]())
