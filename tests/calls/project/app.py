"""Tools for real workers, which the tests kill. Each writes what it does to the ledger that its session names."""

import asyncio
import json
import os
import sqlite3
from pathlib import Path
from typing import Annotated

import retinue

app = retinue.App()
LEDGER = Path(os.environ["LEDGER"])


def note(name, value):
    with (LEDGER / name).open("a") as file:
        file.write(json.dumps(value) + "\n")


@app.resource
def db():
    connection = sqlite3.connect(LEDGER / "shop.db", check_same_thread=False, isolation_level=None)
    connection.execute("CREATE TABLE IF NOT EXISTS orders (key TEXT PRIMARY KEY)")
    note("db", "opened")
    yield connection
    connection.close()
    note("db", "closed")


@app.tool(effect="idempotent")
def order(call: retinue.ToolCall, connection: Annotated[sqlite3.Connection, retinue.Use(db)]) -> int:
    connection.execute("INSERT OR IGNORE INTO orders VALUES (?)", (call.key,))
    return connection.execute("SELECT count(*) FROM orders").fetchone()[0]


@app.tool(effect="read", retry={"attempts": 3, "backoff": "1s"})
async def flaky(call: retinue.ToolCall) -> str:
    note(call.session, call.attempt)
    if call.attempt < 3:
        raise ConnectionError("not yet")
    return "worked"


@app.tool(effect="read", timeout="3s")
async def hang(call: retinue.ToolCall) -> None:
    note(call.session, call.attempt)
    await asyncio.Event().wait()


@app.tool(effect="once", isolate=True)
def spin(call: retinue.ToolCall) -> None:
    note(call.session, os.getpid())
    while True:
        pass


@app.agent
async def caller(ctx, brief):
    return await ctx.call(brief.task)


@app.agent
async def shopper(ctx, brief):
    before = [await ctx.call(order), await ctx.call(order)]
    await ctx.ask_user("Go on?")
    return [*before, await ctx.call(order)]
