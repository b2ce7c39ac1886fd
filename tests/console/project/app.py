"""Agents for the console's tests. A gate holds work until a test opens it."""

import asyncio
import os
from pathlib import Path

import retinue

app = retinue.App()
FOLDER = Path(os.environ.get("LEDGER", "."))


@app.tool(effect="read")
async def look_up(gate: str = "") -> str:
    while gate and not (FOLDER / f"{gate}.gate").exists():
        await asyncio.sleep(0.01)
    return "found"


@app.tool(approval={"to": ["support"], "deadline": "4h", "escalation": [{"at": "1h", "to": ["leads"]}]})
def refund(account: int, amount: int, memo: str) -> dict:
    return {"account": account, "amount": amount, "memo": memo}


@app.tool
async def send() -> str:
    (FOLDER / "send.began").touch()
    await asyncio.Event().wait()


@app.agent("desk")
async def desk(ctx, brief):
    await ctx.call(look_up, gate=ctx.session)
    paid = await ctx.call(refund, account=2**63 - 1, amount=260, memo=brief.task)
    return paid | {"said": await ctx.ask_user(brief.task)}


@app.agent("payer")
async def payer(ctx, brief):
    return await ctx.call(refund, account=1, amount=260, memo=brief.task)


@app.agent("sender")
async def sender(ctx, brief):
    return await ctx.call(send)


@app.agent("frugal", limits={"max_tool_calls": 1, "on_exceed": "ask"})
async def frugal(ctx, brief):
    return [await ctx.call(look_up) for _ in range(3)]


@app.agent("wide")
async def wide(ctx, brief):
    return len(await ctx.join([ctx.call(look_up) for _ in range(int(brief.task))]))


@app.agent("echo")
async def echo(ctx, brief):
    return brief.data
