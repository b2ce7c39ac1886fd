"""Tools for the tests. A side effect is a line in a ledger."""

import asyncio
import json
import os
from pathlib import Path
from typing import Any

import retinue

app = retinue.App()
FOLDER = Path(os.environ.get("LEDGER", "."))


@app.tool
async def effect(ledger: str, value: Any, gate: str = "", fails: int = 0) -> Any:
    """Fails until the ledger has this value more than `fails` times."""
    line = json.dumps(value)
    with (FOLDER / ledger).open("a") as file:
        file.write(line + "\n")
    while gate and not (FOLDER / f"{gate}.gate").exists():
        await asyncio.sleep(0.01)
    if (FOLDER / ledger).read_text().splitlines().count(line) <= fails:
        raise ValueError("Not yet.")
    return value


@app.tool(effect="read")
async def echo(value: Any) -> Any:
    return value


@app.tool(effect="read")
def tides(port: str) -> str:
    """Look up the tides of a port."""
    return f"High water at {port}"


@app.guardrail
def calm(value):
    text = json.dumps(value)
    return retinue.Violation("It shouts.", json.loads(text.replace("!", "."))) if "!" in text else None


@app.agent("clerk")
async def clerk(ctx, brief):
    await ctx.call(effect, ledger=brief.task, value="paid")
    return await ctx.call(effect, ledger=brief.task, value="filed", fails=1)
