"""Time `retinue deploy --check` on waiting sessions, for a change that is safe and one that is not. Prints JSON."""

import asyncio
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from retinue.testing import System

APP = """
from pathlib import Path
import retinue

app = retinue.App()


@app.tool(effect="read")
def note() -> None:
    with Path(__file__).with_name("ran").open("a") as file:
        file.write(".")


@app.tool(effect="once", approval=True)
def pay() -> None:
    note()


@app.agent
async def clerk(ctx, brief):
    for _ in range(5):
        await ctx.step(note)
    await ctx.call(note)
    CHANGE
    await ctx.call(pay)
"""
CHANGES = {"guarded": 'if ctx.changed("check"): await ctx.step(note)', "unguarded": "await ctx.step(note)"}


async def leave_waiting(system: System, sessions: int) -> None:
    async with system.client() as client:
        for _ in range(sessions):
            await client.delegate("clerk", "Go")
        while len(await client.inbox()) < sessions:
            await asyncio.sleep(0.5)


def main(sessions: str = "1000") -> None:
    with tempfile.TemporaryDirectory() as folder:
        app, ran, figures = Path(folder, "app.py"), Path(folder, "ran"), {}
        app.write_text(APP.replace("CHANGE", "pass"))
        with System(folder) as system:
            asyncio.run(leave_waiting(system, int(sessions)))
            before = ran.read_text()
            for name, change in CHANGES.items():
                app.write_text(APP.replace("CHANGE", change))
                command = [sys.executable, "-m", "retinue_cli", "deploy", folder, "--check", "--json"]
                began = time.perf_counter()
                checked = subprocess.run([*command, f"--data={system.data}"], stdout=subprocess.PIPE)
                seconds, found = time.perf_counter() - began, json.loads(checked.stdout)
                figures[name] = {
                    "seconds": round(seconds, 2),
                    "live": found["sessions"],
                    "blocked": len(found["blocked"]),
                }
            assert ran.read_text() == before, "a step or a tool ran"
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
