"""Agents for the tests of the A2A server."""

import retinue

app = retinue.App()


@app.tool(approval={"to": ["support"]})
def refund(order: str) -> str:
    return f"refunded {order}"


@app.tool(effect="read")
def write(title: str) -> dict:
    return {"label": title.upper()}


@app.tool(effect="read")
def make(size: int) -> retinue.File:
    return retinue.File.from_bytes(b"m" * size, f"made-{size}.txt")


@app.agent("echo")
async def echo(ctx, brief):
    files = {file.name: (await file.read()).hex() for file in brief.files}
    return {"task": brief.task, "data": repr(brief.data), "files": files, "earlier": len(ctx.history)}


@app.agent("asker")
async def asker(ctx, brief):
    return [await ctx.ask_user("First?"), await ctx.ask_user("Second?")]


@app.agent("maker")
async def maker(ctx, brief):
    return [await ctx.call(make, size) for size in brief.data]


@app.agent("shop/failer")
async def failer(ctx, brief):
    raise ValueError("out of paper")


@app.agent("payer")
async def payer(ctx, brief):
    return await ctx.call(refund, "secret-order")


@app.agent("hidden")
async def hidden(ctx, brief):
    return "not exposed"
