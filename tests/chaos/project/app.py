"""The work of a chaos run. Each side effect is one line in the file that $LEDGER names."""

import asyncio
import json
import os
import random
import time
from pathlib import Path

import retinue

app = retinue.App()
# On each side of an effect, so that faults often land inside a call.
CALL_SECONDS = 0.15
POISONED = 77  # The exit code of a process that ran `poison`. The run knows it too.


def write_down(tool, order, key):
    with Path(os.environ["LEDGER"]).open("a") as ledger:
        ledger.write(json.dumps({"tool": tool, "order": order, "key": key, "at": time.time()}) + "\n")


async def take_effect(tool, order, key):
    await asyncio.sleep(CALL_SECONDS)
    write_down(tool, order, key)
    await asyncio.sleep(CALL_SECONDS)
    return f"{tool} {order}"


@app.tool(effect="idempotent", concurrency=40, rate="30/s")
async def reserve(order: str, key: retinue.CallKey) -> str:
    return await take_effect("reserve", order, key)


@app.tool(effect="once")
async def ship(order: str, key: retinue.CallKey) -> str:
    return await take_effect("ship", order, key)


@app.tool(effect="once", approval=True)
async def charge(order: str, key: retinue.CallKey) -> str:
    return await take_effect("charge", order, key)


@app.agent("packer", concurrency=200)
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


@app.tool(effect="read")
def collect(results: list[str]) -> list[str]:
    return results


@app.tool(effect="read")
async def manifest(order: str) -> str:
    return manifest_of(order)


@app.tool(effect="read")
async def verify(order: str, text: str) -> bool:
    return text == manifest_of(order)


def manifest_of(order):
    """From 64 KB to 1.3 MB, so it goes through the Object Store. Orders share some, which a prune must not take."""
    number = int(order.removeprefix("order-")) % 97
    return random.Random(number).randbytes(32_000 * (1 + number % 20)).hex()


@app.agent("hauler", delegation={"allow": ["packer"]})
async def hauler(ctx, brief):
    text = await ctx.call(manifest, order=brief.task)
    results = await clerk(ctx, brief)
    return results if await ctx.call(verify, order=brief.task, text=text) else "The manifest changed."


@app.tool(effect="read")
def poison(order: str) -> None:
    write_down("poison", order, "")
    os._exit(POISONED)


@app.agent("poisoner")
async def poisoner(ctx, brief):
    return await ctx.call(poison, order=brief.task)


@app.tool(effect="idempotent")
async def visit(order: str, seconds: float, key: retinue.CallKey) -> str:
    write_down("enter", order, key)
    await asyncio.sleep(seconds)
    write_down("leave", order, key)
    return "visited"


@app.agent("scribe")
async def scribe(ctx, brief):
    await ctx.call(visit, order=brief.task, seconds=2 * CALL_SECONDS)
    return [*(message["content"] for message in ctx.history if message["role"] == "user"), brief.task]


@app.agent("ticker")
async def ticker(ctx, brief):
    return await ctx.call(visit, order=ctx.session, seconds=float(brief.task))


@app.agent("listener")
async def listener(ctx, brief):
    """It waits for each signal in one of three ways: for ever, with a timeout, or in a race with a timer."""
    heard = []
    while len(heard) < int(brief.task):
        if len(heard) % 3 == 2:
            winner, outcome = await ctx.first([ctx.receive("number"), ctx.sleep(0.5)])
            heard += [] if winner else [outcome.result]
            continue
        try:
            heard.append(await ctx.receive("number", timeout=0.5 if len(heard) % 3 else None))
        except retinue.TaskFailed as failure:
            if failure.code != "timeout":
                raise
    return heard
