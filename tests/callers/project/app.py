import retinue

app = retinue.App()


@app.tool(effect="once", approval={"to": "support"})
def refund(amount: int):
    return amount


@app.tool(effect="once", approval=True)
def archive():
    return "archived"


@app.tool(effect="read")
def render(text: str):
    return retinue.File.from_bytes(text.encode(), "made.txt")


@app.agent
async def echo(ctx, brief):
    return {"task": brief.task, "context": ctx.context, "turns": len(ctx.history) // 2}


@app.agent
async def clerk(ctx, brief):
    return await ctx.call(refund, brief.data or await ctx.ask_user("How much?"))


@app.agent
async def maker(ctx, brief):
    return await (ctx.call(archive) if brief.task == "archive" else ctx.call(render, brief.task))


@app.agent
async def internal(ctx, brief):
    return "Not for callers"
