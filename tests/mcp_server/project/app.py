import retinue

app = retinue.App()


@app.tool(effect="once", approval={"to": "support"})
def refund(order: str):
    """Refund an order."""
    return f"refunded {order}"


@app.tool(effect="read")
def render(sources: list[retinue.File], times: int):
    return [retinue.File.from_bytes(file.read_bytes() * times, f"made {file.name}") for file in sources]


@app.agent
async def echo(ctx, brief):
    """Says what it was given."""
    return {"task": brief.task, "data": brief.data, "context": ctx.context, "turns": len(ctx.history) // 2}


@app.agent
async def asker(ctx, brief):
    return [await ctx.ask_user(f"{brief.task} {number}?") for number in range(brief.data or 1)]


@app.agent
async def maker(ctx, brief):
    return await ctx.call(render, list(brief.files), brief.data)


@app.agent
async def broken(ctx, brief):
    if brief.data:
        return "x" * brief.data
    raise ValueError("The ledger is upside down")


for name in ("größe", "retinue_abort", "internal"):

    @app.agent(name)
    async def named(ctx, brief, name=name):
        return name
