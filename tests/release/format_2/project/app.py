"""A program of the second release. It stays as it is, like the data that it made."""

import json
import logging
import os
import time
from pathlib import Path

import pydantic_ai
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


@app.tool(effect="once", approval={"to": ["support"]})
def wire(amount: int) -> str:
    """Wire an amount."""
    return write(f"wired {amount}")


@app.tool(effect="once")
def ship(call: retinue.ToolCall) -> str:
    """It may have taken effect, unless this is a retry."""
    if call.session == "doubted":
        raise TimeoutError
    return write("shipped")


@app.tool(effect="read", rate="1000/h", timeout="1h", retry={"attempts": 2})
async def look(file: retinue.File, call: retinue.ToolCall) -> list:
    """Read a file."""
    logging.getLogger("look").warning("Looking at %s", file.name)
    return [(await file.read()).decode(), call.context, call.labels]


@app.tool(effect="read")
def page(number: int) -> str:
    """Read a page."""
    return f"<page {number}> {'word ' * 2000}"


@app.agent(**PATIENT)
async def caller(ctx, brief):
    return await ctx.call(brief.task, **(brief.data or {}))


@app.agent
async def keeper(ctx, brief):
    before = await ctx.call(look, brief.files[0])
    await ctx.receive("go")
    return [brief.data, before, await ctx.call(look, brief.files[0])]


@app.agent
async def listener(ctx, brief):
    return [await ctx.receive(name) for name in ("read", "awaited", "early", "early")]


@app.agent(concurrency={"limit": 1, "per": "tenant"})
async def single(ctx, brief):
    return await ctx.receive("go")


@app.agent
async def changer(ctx, brief):
    if ctx.changed("check"):
        await ctx.step(write, "checked")
    return [await ctx.receive("go"), ctx.changed("check")]


@app.agent(**PATIENT, delegation={"allow": ["asker"]})
async def writer(ctx, brief):
    return [await ctx.step(write, "drafted"), await ctx.delegate("asker", "Which title?")]


app.model_agent("talker", "You are the talker.", tools=[pay], approvals={"deadline": "720h"})
app.model_agent("reader", "You are the reader.", model="small", tools=[page, pay], approvals={"deadline": "720h"})

teller = pydantic_ai.Agent("openai-chat:scripted", name="teller", instructions="You are the teller.")


@teller.tool_plain(requires_approval=True)
def debit(amount: int) -> str:
    """Debit an amount."""
    return write(f"debited {amount}")


app.pydantic_agent(teller, tools={"debit": {"effect": "once"}}, approvals={"deadline": "720h"})
