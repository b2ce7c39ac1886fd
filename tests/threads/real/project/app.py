import retinue

app = retinue.App()
app.model_agent("desk", "You are desk.")


@app.agent
async def echo(ctx, brief):
    return [message["content"] for message in ctx.history if message["role"] == "user"] + [brief.task]


@app.agent
async def waiter(ctx, brief):
    return [await ctx.receive("go") for _ in brief.task.split()]


@app.tool(effect="read", isolate=True)
def apart(call: retinue.ToolCall) -> str:
    call.progress({"half": True})
    return "done"


@app.agent
async def caller(ctx, brief):
    await ctx.receive("go")
    return await ctx.call(apart)
