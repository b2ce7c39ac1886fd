"""A program of the first release. It stays as it is, like the data that it made."""

import json
import os
import time
from pathlib import Path

from agents import Agent, function_tool

import retinue

app = retinue.App()
PATIENT = {"approvals": {"deadline": "720h"}, "ask_user": {"timeout": "720h"}}


def write(text: str) -> str:
    with Path(os.environ["LEDGER"], "effects").open("a") as ledger:
        print(json.dumps(text), file=ledger)
    return text


@app.tool(approval={"to": ["support"]})
def pay(order: str) -> str:
    """Pay an order."""
    return write(f"paid {order}")


@app.tool
def note(text: str) -> str:
    """File a note."""
    return write(f"noted {text}")


@app.tool
def hang() -> None:
    """Take effect, and never return."""
    write("hung")
    time.sleep(3600)


@app.agent(**PATIENT)
async def clerk(ctx, brief):
    opened = await ctx.step(write, f"opened {brief.task}")
    large = await ctx.step(str.zfill, "", 100_000)
    return [opened, len(large), await ctx.call(pay, order=brief.task), [cited.text for cited in ctx.evidence]]


@app.agent(**PATIENT)
async def asker(ctx, brief):
    return await ctx.ask_user(brief.task)


@app.agent(**PATIENT)
async def hanger(ctx, brief):
    return await ctx.call(hang)


@app.agent
async def sleeper(ctx, brief):
    await ctx.sleep(float(brief.task))
    return "awake"


@function_tool(needs_approval=True)
def credit(amount: int) -> str:
    """Credit an amount."""
    return write(f"credited {amount}")


sdk_agent = Agent(name="banker", model="scripted", instructions="You are the banker.", tools=[credit])
app.openai_agent(sdk_agent, approvals={"deadline": "720h"})
