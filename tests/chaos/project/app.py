"""The work of a chaos run. Each side effect is one line in the file that $LEDGER names."""

import asyncio
import json
import os
import time
from pathlib import Path

import retinue

app = retinue.App()
# On each side of an effect, so that faults often land inside a call.
CALL_SECONDS = 0.15


async def take_effect(tool, order, key):
    await asyncio.sleep(CALL_SECONDS)
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(json.dumps({"tool": tool, "order": order, "key": key, "at": time.time()}) + "\n")
    await asyncio.sleep(CALL_SECONDS)
    return f"{tool} {order}"


@app.tool(effect="idempotent")
async def reserve(order: str, key: retinue.CallKey) -> str:
    return await take_effect("reserve", order, key)


@app.tool(effect="once")
async def ship(order: str, key: retinue.CallKey) -> str:
    return await take_effect("ship", order, key)


@app.tool(effect="once", approval=True)
async def charge(order: str, key: retinue.CallKey) -> str:
    return await take_effect("charge", order, key)


@app.agent("packer")
async def packer(ctx, brief):
    return await ctx.call(ship, order=brief.task)


@app.agent("clerk", delegation={"allow": ["packer"]})
async def clerk(ctx, brief):
    order = await ctx.step(str.strip, brief.task)
    outcomes = await ctx.join([ctx.call(reserve, order=order), ctx.delegate("packer", order)], policy="allSettled")
    await ctx.sleep("1s")
    try:
        charged = await ctx.call(charge, order=order)
    except retinue.TaskFailed as failure:
        charged = failure.code
    return [*(outcome.result for outcome in outcomes), charged]
