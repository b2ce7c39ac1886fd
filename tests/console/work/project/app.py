"""Agents for the tests of the overview, of starting and of chat. A gate holds work until a test opens it."""

import asyncio
import os
from pathlib import Path

import retinue

app = retinue.App()
FOLDER = Path(os.environ.get("LEDGER", "."))


@app.tool(effect="read", concurrency=1)
async def look_up(call: retinue.ToolCall, gate: str = "") -> str:
    while gate and not (FOLDER / f"{gate}.gate").exists():
        await call.progress("searching the shelves")
        await asyncio.sleep(0.05)
    return "found"


@app.tool(approval={"to": ["support"]})
def refund(amount: int) -> int:
    return amount


@app.tool(effect="read")
def draw() -> retinue.File:
    return retinue.File.from_bytes(b"<script>document.title = 'ran'</script>", "label.html")


@app.agent("echo")
async def echo(ctx, brief):
    """Gives its brief back."""
    if brief.task == "fail":
        raise ValueError("Nothing to echo.")
    return {"heard": brief.task, "files": brief.files} if brief.files else f"Heard {brief.task}"


@app.agent("finder")
async def finder(ctx, brief):
    """Looks for a thing on the shelves."""
    return await ctx.call(look_up, gate=brief.task)
