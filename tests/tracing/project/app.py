import retinue

app = retinue.App()


@app.tool(approval=True)
def refund(card: str) -> str:
    raise ValueError(f"declined {card}")


@app.agent("lead", delegation={"allow": ["writer"]})
async def lead(ctx, brief):
    outcomes = await ctx.join([ctx.delegate("writer", brief.task), ctx.call(refund, card=brief.task)])
    return outcomes[0].result


@app.agent("echo")
async def echo(ctx, brief):
    return brief.task
