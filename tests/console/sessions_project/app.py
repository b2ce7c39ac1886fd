"""Agents that bring a session into each state. A gate holds work until a test opens it."""

import asyncio
import logging
import os
from pathlib import Path

import retinue

app = retinue.App()
log = logging.getLogger("shop")
FOLDER = Path(os.environ.get("LEDGER", "."))


@app.tool(effect="read")
async def look_up(gate: str = "") -> str:
    while gate and not (FOLDER / f"{gate}.gate").exists():
        await asyncio.sleep(0.01)
    return "found"


@app.tool(effect="read", concurrency=1)
async def scarce(gate: str) -> str:
    return await look_up(gate)


@app.tool(effect="read", retry={"attempts": 2, "backoff": "1h", "max_backoff": "1h"})
def flaky() -> str:
    raise ConnectionError("The line is down.")


@app.tool(effect="read")
def price(item: str) -> int:
    log.warning("No price list has <b>%s</b>", item)
    return {"tea": 3}[item]


@app.tool(approval={"to": ["support"]})
def pay(amount: int) -> int:
    return amount


@app.agent
async def echo(ctx, brief):
    return brief.data


@app.agent
async def shopper(ctx, brief):
    return [await ctx.call(look_up), await ctx.call(price, item=brief.data or "tea")]


@app.agent
async def payer(ctx, brief):
    await ctx.call(look_up, gate=brief.task)
    return await ctx.call(pay, amount=brief.data)


@app.agent
async def stepper(ctx, brief):
    await ctx.step(look_up, f"{ctx.session}1")
    await ctx.step(look_up, f"{ctx.session}2")


@app.agent
async def sleeper(ctx, brief):
    await ctx.join([ctx.sleep(hours * 3600 + 1800) for hours in range(brief.data or 1, 0, -1)])


@app.agent
async def held(ctx, brief):
    calls = [ctx.call(scarce, gate=ctx.session) for _ in range(2)]
    await asyncio.gather(*calls, ctx.call(flaky), ctx.receive("parcel", timeout="2d"))


@app.agent(delegation={"allow": ["sleeper"]})
async def starter(ctx, brief):
    await ctx.delegate("sleeper", "Wait", background=True)
    return "started"


@app.agent(delegation={"allow": ["shopper"]})
async def wide(ctx, brief):
    await ctx.join([ctx.delegate("shopper", "Buy"), *(ctx.call(look_up) for _ in range(200))])
