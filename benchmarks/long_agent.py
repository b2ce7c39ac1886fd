"""The CPU of an agent's late turns against its early ones, over all of Retinue's processes and the broker."""

import asyncio
import json
import sys
import time

from model_server import ANSWER, latest_turn, task_of
from on_retinue import open_runtime
from workloads import Figures

POLL_SECONDS = 0.01


def cpu_ms(pid: int) -> float:
    """The clock's id is Linux's `clock_getcpuclockid`. /proc counts only hundredths of a second."""
    return 1000 * time.clock_gettime(~pid << 3 | 2)


async def long_agent(turns: int = 500) -> Figures:
    """Early is the first fifth of the turns, without the session's start, and late the last, without its end."""

    async def at_turn(wanted: int) -> tuple[int, float]:
        while (turn := await latest_turn(runtime.model_url)) < wanted:
            assert not run.done(), run.result()
            await asyncio.sleep(POLL_SECONDS)
        return turn, sum(map(cpu_ms, everyone))

    async def of_turns(first: int, last: int) -> float:
        (began, before), (ended, after) = await at_turn(first), await at_turn(last)
        return (after - before) / (ended - began)

    async with open_runtime("w8") as runtime:
        everyone = [*runtime.processes(), runtime.system.runtime.pids["nats"]]
        run = asyncio.create_task(runtime.client.run("ponderer", task_of(turns)))
        early, late = await of_turns(10, turns // 5), await of_turns(turns - turns // 5, turns - 10)
        assert (await run).result == ANSWER
    return {"early_cpu_ms": early, "late_cpu_ms": late, "late_to_early": late / early}


if __name__ == "__main__":
    print(json.dumps(asyncio.run(long_agent(*map(int, sys.argv[1:])))))
