"""What the manual's fragments name and do not define. This is added to the README's app.py, and then they are."""

# ruff: noqa: F401, F821

import asyncio
from pathlib import Path

import pydantic


def load(file):
    return Path(file).read_text().splitlines()


def release_stock(order):
    Path("released.txt").write_text(order)


@app.agent("greeter")
async def greeter(ctx, brief):
    return f"Hello, {brief.task}!"


@app.agent("reviewer")
async def reviewer(ctx, brief):
    return f"{brief.task} is fine"


@app.agent("packer")
async def packer(ctx, brief):
    await ctx.sleep("1h")


@app.agent("searcher")
async def searcher(ctx, brief):
    return await ctx.call("search_stock", item=brief.task)


@app.agent("filler")
async def filler(ctx, brief):
    return "é" * int(brief.task)
