"""Agents and tools for the tests. A side effect is a line in a ledger, and a gate holds work until it is opened."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import retinue

app = retinue.App()
FOLDER = Path(os.environ.get("LEDGER", "."))


def write(ledger, value):
    with (FOLDER / ledger).open("a") as file:
        file.write(json.dumps(value) + "\n")
    return value


async def gate(name):
    while name and not (FOLDER / f"{name}.gate").exists():
        await asyncio.sleep(0.01)


@app.tool(effect="idempotent")
async def note(ledger: str, value: Any, key: retinue.CallKey, then_wait_for: str = "") -> dict:
    write(ledger, {"value": value, "key": key})
    await gate(then_wait_for)
    return {"value": value}


@app.tool
async def send(ledger: str, value: Any, then_wait_for: str = "") -> str:
    write(ledger, value)
    await gate(then_wait_for)
    return f"sent {value}"


@app.tool(approval={"to": ["support"], "deadline": "1h"})
def refund(ledger: str, amount: int) -> int:
    return write(ledger, amount)


@app.tool(effect="read")
def delete_everything(ledger: str) -> None:
    write(ledger, "deleted")


@app.tool(effect="read")
def misbehave(how: str) -> object:
    match how:
        case "raise":
            raise ValueError(f"the key is {os.environ.get('SOME_API_KEY')}")
        case "exit":
            sys.exit(3)
        case "base":
            raise BaseException
        case "stop":
            next(iter(()))
    return object()


@app.tool(effect="read")
def repeat(text: str, times: int) -> str:
    return text * times


@app.tool
async def hog(ledger: str, seconds: float) -> str:
    write(ledger, "began")
    time.sleep(seconds)  # Blocks the worker's event loop.
    return "done"


@app.agent("echo")
async def echo(ctx, brief):
    return {"task": brief.task, "constraints": brief.constraints, "evidence": [e.text for e in ctx.evidence]}


@app.agent("tight", delegation_max_bytes=100)
async def tight(ctx, brief):
    return len(brief.task)


@app.agent("roomy", delegation_max_bytes=2**21, delegation={"allow": ["echo"]})
async def roomy(ctx, brief):
    return (await ctx.delegate("echo", brief.task))["task"]


@app.agent("typed", output_schema={"type": "integer"})
async def typed(ctx, brief):
    return json.loads(brief.task)


@app.agent("recursive", delegation={"allow": ["recursive"], "max_depth": 3})
async def recursive(ctx, brief):
    return await ctx.delegate("recursive", brief.task)


async def run_script(ctx, brief):
    """The task is the body of an `async def`, so that each test shows the agent that it is about."""
    scope = globals() | {"ctx": ctx, "brief": brief, "me": ctx.session}
    exec("async def body():\n" + "".join(f"    {line}\n" for line in brief.task.splitlines()), scope)
    return await scope["body"]()


EVERYONE = ["echo", "script", "helper", "impatient", "tight"]
app.agent("script", delegation={"allow": EVERYONE, "max_depth": 3})(run_script)
app.agent("helper", delegation={"allow": EVERYONE, "max_depth": 3})(run_script)
app.agent("thrifty", delegation={"allow": ["echo"], "max_children": 2})(run_script)
app.agent("impatient", ask_user={"timeout": "1s"})(run_script)
app.agent("strict", ask_user={"timeout": "1s", "on_timeout": "fail"})(run_script)
