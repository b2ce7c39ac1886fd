"""Tools for the tests. A side effect is a line in a ledger."""

import asyncio
import json
import os
from pathlib import Path

import retinue

app = retinue.App()


def write(ledger, value):
    with (Path(os.environ["LEDGER"]) / ledger).open("a") as file:
        file.write(json.dumps(value) + "\n")
    return value


@app.tool(effect="read")
def lookup(key: str) -> dict:
    """Look a key up."""
    return {"found": key}


@app.tool(effect="read")
def big(seed: str, size: int) -> str:
    return (seed * size)[:size]


@app.tool
def send(ledger: str) -> str:
    return write(ledger, "sent")


@app.tool(approval=True)
def refund(ledger: str, amount: int) -> int:
    return write(ledger, amount)


@app.tool(approval=True)
def reprice(ledger: str, price: int) -> int:
    return write(ledger, price)


@app.tool(approval=True)
def notify(ledger: str) -> str:
    return write(ledger, "notified")


@app.tool(effect="read")
def erase(ledger: str) -> None:
    write(ledger, "erased")


@app.grader
def longest(brief, result):
    return len(result)


@app.agent("coder", delegation={"allow": ["worker"]})
async def coder(ctx, brief):
    await ctx.board_post("The coder is here.")
    told = await ctx.ask_colleague("parent", "What is the plan?")
    return [told, await ctx.delegate("worker", brief.task), await ctx.board_read()]


@app.agent("slow", limits={"timeout": "1s", "on_exceed": "ask"})
async def slow(ctx, brief):
    try:
        await ctx.ask_user("Go on?")
        await ctx.sleep("1h")
    except asyncio.CancelledError:
        await ctx.step(write, ctx.session, "tidied")
        raise


@app.agent("recluse", ask_user=False, board=False, colleagues={"ask": []})
async def recluse(ctx, brief):
    tries = [ctx.ask_user("Well?"), ctx.ask_colleague("coder", "Well?"), ctx.board_post("Hi"), ctx.board_read()]
    return [outcome.error.code for outcome in await ctx.join(tries)]


@app.answers("coder")
def answer_for_coder(question, asker):
    return f"The coder tells {asker}: {question}"
