"""The measures of `make bench-scale` that are about streams and threads."""

import asyncio
import statistics
import time
from datetime import UTC, datetime

from measures import p99, report
from model_server import ANSWER, PIECE_SECONDS, streaming_task_of, task_of
from on_retinue import Retinue, open_runtime
from workloads import each, memory_kib

from retinue_core.bus.connection import Bus
from retinue_core.config.local import locate
from retinue_core.config.settings import Settings
from retinue_proto import subjects


async def read_stream(runtime: Retinue, session: str, pieces: int) -> list[tuple[float, float]]:
    """When the provider sent each piece, and when `Client.stream` gave it."""
    times, text = [], ""
    starting = asyncio.create_task(runtime.client.delegate("thinker", streaming_task_of(pieces), session=session))
    async for event in runtime.client.stream(session):
        text += event.text
        times += [(float(sent), time.monotonic()) for sent in event.text.split()]
    assert await starting == session and event.result.result == text and len(times) == pieces, event.result
    return times


async def streams(alone: int = 50, agents: int = 1000, pieces: int = 100) -> None:
    async with open_runtime("w8") as runtime:
        firsts = [(await read_stream(runtime, f"alone-{number}", 1))[0] for number in range(alone)]
        median = statistics.median(1000 * (came - sent) for sent, came in firsts)
        report("From the provider's first delta to a reader", f"median {median:.1f} ms", "under 10 ms", median < 10)
        read = await asyncio.gather(*(read_stream(runtime, f"many-{number}", pieces) for number in range(agents)))
        first_end = min(times[-1][0] for times in read)
        at_once = sum(times[0][1] < first_end for times in read)
        delays = [1000 * (came - sent) for times in read for sent, came in times]
        title = f"Agents that stream at once, each {1 / PIECE_SECONDS:g} deltas a second to a reader"
        figure = f"{at_once:,}; a delta takes a median {statistics.median(delays):.1f} ms, p99 {p99(delays):.0f} ms"
        report(title, figure, f"{agents:,}", at_once == agents)


async def long_thread(turns: int = 500) -> None:
    async def stored() -> int:
        names = map(bus.names.store, (subjects.COMMITS, subjects.BLOB_STREAM))
        return sum([(await bus.nats.jetstream().stream_info(name)).state.bytes for name in names])

    async with open_runtime("w8") as runtime:
        bus = await Bus.connect(locate(Settings(data=str(runtime.system.data)), as_service=True), "benchmark")
        sizes, times = [], []
        for _ in range(turns + 2):
            before, began = await stored(), time.perf_counter()
            assert (await runtime.client.run("thinker", task_of(1), thread="long")).result == ANSWER
            times.append(1000 * (time.perf_counter() - began))
            await asyncio.sleep(0.02)  # The thread's home hears of the turn's end after its caller does.
            sizes.append(await stored() - before)
        await bus.close()
    early, late = (statistics.median(sizes[turn - 3 : turn + 2]) for turn in (5, turns))
    figure = f"{early:,.0f} bytes, then {late:,.0f}"
    report(f"Stored for turn 5 of a thread, and turn {turns}", figure, "no more, within 2%", late <= 1.02 * early)
    early, late = (statistics.median(times[turn - 3 : turn + 2]) for turn in (5, turns))
    report("The time of those turns, with no compaction", f"{early:.0f} ms, then {late:.0f} ms")


async def idle_threads(threads: int = 100_000, warm_up: int = 5000) -> None:
    """Each has had one turn, with a label that one session in a hundred shares and a label of its own."""

    async def turn(name: str) -> None:
        labels = {"tenant": name[-2:], "ticket": name}
        assert (await runtime.client.run("listener", f"About {name}", thread=name, labels=labels)).result == 0

    async def milliseconds(**filters: object) -> float:
        times = []
        for _ in range(20):
            began = time.perf_counter()
            assert (await runtime.client.sessions(**filters)).sessions
            times.append(1000 * (time.perf_counter() - began))
        return statistics.median(times)

    async with open_runtime() as runtime:
        await each([f"warm-{number}" for number in range(warm_up)], turn, at_once=200)
        began, processes = datetime.now(UTC), runtime.processes()
        broker = [runtime.system.runtime.pids["nats"]]
        before = memory_kib(processes), memory_kib(broker)
        await each([f"t{number:06}" for number in range(threads)], turn, at_once=200)
        added, brokers = (
            (memory_kib(pids) - kib) / 1024 for pids, kib in zip((processes, broker), before, strict=True)
        )
        figure = f"{added:.0f} MiB, and {brokers:.0f} MiB in the broker"
        report(f"Memory added by {threads:,} idle threads", figure, "under 50 MiB", added < 50)
        for title, filters in {
            "a common label": {"labels": {"tenant": "07"}},
            "a rare label and a common one": {"labels": {"tenant": "07", "ticket": "t000007"}},
            "text": {"text": "t000007"},
            "name and time": {"name": "listener", "until": began},
        }.items():
            taken = await milliseconds(**filters)
            report(f"Finding their sessions by {title}", f"{taken:.1f} ms", "under 50 ms", taken < 50)
