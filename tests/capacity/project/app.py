import asyncio
import fcntl
import os
from pathlib import Path

import retinue

app = retinue.App()
LEDGER = Path(os.environ.get("LEDGER", "."))
SEATS = 3


@app.tool(effect="idempotent", concurrency=SEATS)
async def sit(name: str) -> bool:
    """Whether it found a seat. A seat is a lock, so it is free again the moment that its process dies."""
    for seat in range(SEATS):
        with (LEDGER / f"seat-{seat}").open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            with (LEDGER / "sat").open("a") as sat:
                sat.write(f"{os.getpid()}\n")
            while not (LEDGER / f"{name}.gate").exists():
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.05)
            return True
    (LEDGER / "crowded").touch()
    return False


@app.agent
async def guest(ctx: retinue.Context, brief: retinue.DelegationInput) -> int:
    return sum(outcome.result for outcome in await ctx.join([ctx.call(sit, name=brief.task) for _ in range(5)]))
