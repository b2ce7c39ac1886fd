"""Tools that misbehave, and their neighbours. Each notes its process in the ledger as it begins."""

import asyncio
import ctypes
import json
import os
import signal
import time
from pathlib import Path

import retinue

app = retinue.App()
LEDGER = Path(os.environ["LEDGER"])


def note(name):
    with (LEDGER / name).open("a") as file:
        file.write(f"{os.getpid()}\n")


def is_open(gate):
    return (LEDGER / f"{gate}.gate").exists()


async def wait_at(gate):
    note(gate)
    while not is_open(gate):
        await asyncio.sleep(0.05)
    return gate


def block_at(gate):
    note(gate)
    while not is_open(gate):
        time.sleep(0.05)
    return gate


@app.tool(effect="read")
def echo():
    return "echo"


@app.tool(effect="read")
async def read():
    return await wait_at("read")


@app.tool(effect="once")
async def pay():
    return await wait_at("pay")


@app.tool(effect="read")
def crash():
    note("crash")
    os.kill(os.getpid(), signal.SIGKILL)


@app.tool(effect="read")
async def block():
    return block_at("block")


@app.tool(effect="read", timeout="3s")
async def block_briefly():
    return block_at("block_briefly")


@app.tool(effect="read")
async def block_deafly():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    return block_at("block_deafly")


@app.tool(effect="read", timeout="3s")
async def block_deafly_and_briefly():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    return block_at("block_deafly_and_briefly")


@app.tool(effect="once")
def stall():
    note("stall")
    ctypes.PyDLL(None).sleep(8)  # It keeps the interpreter's lock.
    return "stall"


@app.tool(effect="read", timeout="1s")
def hang():
    time.sleep(1e6)


@app.agent("caller")
async def caller(ctx, brief):
    return await ctx.call(globals()[brief.task])


@app.agent("crowd")
async def crowd(ctx, brief):
    tool, count = json.loads(brief.task)
    return len(await ctx.join([ctx.call(globals()[tool]) for _ in range(count)], policy="allSettled"))


@app.agent("crasher")
async def crasher(ctx, brief):
    await ctx.step(crash)


@app.agent("blocker")
async def blocker(ctx, brief):
    await ctx.call(echo)
    block_at("blocker")


@app.agent("asker")
async def asker(ctx, brief):
    await ctx.step(note, "asker")
    return await ctx.ask_user("Go on?")
