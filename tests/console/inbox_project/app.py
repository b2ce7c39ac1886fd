"""Work that asks people for each kind of decision."""

import asyncio
from typing import Annotated

from pydantic import Field

import retinue

app = retinue.App()


@app.tool(approval={"to": ["support"], "deadline": "4h", "escalation": [{"at": "1h", "to": ["leads"]}]})
def refund(
    order: str, amount: Annotated[int, Field(description="In euros.")], letter: str, notify: bool = True
) -> dict:
    """Pay money back to the customer's card. It cannot be undone."""
    return {"order": order, "amount": amount, "letter": letter}


@app.tool(approval={"to": ["intern"], "deadline": "20h"})
def restock(item: str) -> str:
    return item


@app.tool(approval={"to": ["intern"], "deadline": "10m"})
def recall(item: str) -> str:
    return item


@app.tool(effect="once", timeout="0.1s")
async def send(to: str) -> str:
    """Send the parcel."""
    await asyncio.Event().wait()


@app.tool(effect="read")
def look_up() -> str:
    return "found"


@app.agent("asker")
async def asker(ctx, brief):
    return await ctx.ask_user(brief.task)


@app.agent("stocker")
async def stocker(ctx, brief):
    await ctx.join([ctx.call(recall if n == 97 else restock, item=f"crate-{n:03}") for n in range(1, 121)])


@app.agent("sender")
async def sender(ctx, brief):
    try:
        return await ctx.call(send, to="Oslo")
    except retinue.TaskFailed:
        return await ctx.call(send, to="Oslo")


@app.agent("frugal", limits={"max_tool_calls": 1, "on_exceed": "ask"})
async def frugal(ctx, brief):
    return [await ctx.call(look_up) for _ in range(3)]


@app.agent("hurried", limits={"timeout": "1s", "on_exceed": "ask"})
async def hurried(ctx, brief):
    await ctx.sleep(1.1)
    return await ctx.call(look_up)
