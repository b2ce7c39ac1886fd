"""A side effect is a line in a ledger. A session fails or waits until its test opens a gate."""

import asyncio
import json
import os
from pathlib import Path

import retinue

app = retinue.App()
FOLDER = Path(os.environ.get("LEDGER", "."))


def is_open(gate):
    return (FOLDER / f"{gate}.gate").exists()


@app.tool(effect="once")
async def pay(ledger: str, hang: bool = False) -> str:
    with (FOLDER / ledger).open("a") as file:
        file.write(json.dumps("paid") + "\n")
    while hang and not is_open(ledger):
        await asyncio.sleep(0.01)
    return "paid"


@app.tool(effect="read")
async def check(gate: str, amount: int = 0) -> str:
    if not is_open(gate):
        raise ValueError("Not yet.")
    return "checked"


@app.tool(effect="read", approval={"to": ["owner"]})
async def sign(what: str) -> str:
    return what


@app.grader
def longest(brief, result):
    return len(result)


@app.agent("echo")
async def echo(ctx, brief):
    return brief.task


@app.tool(effect="read")
async def whose(call: retinue.ToolCall) -> list:
    return [call.context, call.labels]


@app.agent("asker")
async def asker(ctx, brief):
    return await ctx.call(whose)


@app.agent("payer")
async def payer(ctx, brief):
    await ctx.call(check, brief.task)
    return await ctx.call(pay, brief.task)


@app.agent("hanger")
async def hanger(ctx, brief):
    return await ctx.call(pay, brief.task, hang=True)


@app.agent("reviewer", delegation={"allow": ["echo"], "max_depth": 3, "best_of": {"n": 2, "grader": "longest"}})
async def reviewer(ctx, brief):
    await ctx.call(sign, "review")
    return await ctx.delegate("echo", {"task": "Read it", "evidence": [{"source_id": "policy", "revision": "r1"}]})


@app.agent("lead", delegation={"allow": ["reviewer"], "max_depth": 3})
async def lead(ctx, brief):
    await ctx.delegate("reviewer", "Review")
    return await ctx.call(check, brief.task)


@app.tool(effect="read")
def reverse(file: retinue.File) -> retinue.File:
    return retinue.File.from_bytes(file.read_bytes()[::-1], f"reversed {file.name}")


@app.agent("filer")
async def filer(ctx, brief):
    """It fails until its gate is open."""
    files = [await ctx.call(reverse, file) for file in brief.files]
    await ctx.call(check, brief.task)
    return {"files": files, "data": brief.data}


@app.agent("hoarder")
async def hoarder(ctx, brief):
    """While it waits, only a large value refers to its file."""
    large = await ctx.step(lambda: ["x" * 40_000, retinue.File.from_bytes(brief.task.encode(), "kept.txt")])
    await ctx.ask_user("Go on?")
    return large[1]
