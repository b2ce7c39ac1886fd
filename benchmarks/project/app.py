"""The benchmark's agents."""

import retinue

app = retinue.App()


async def nothing(number: int) -> dict[str, object]:
    return {"i": number, "ok": True}


@app.agent("chain")
async def chain(ctx: retinue.Context, brief: retinue.DelegationInput) -> int:
    return len([await ctx.step(nothing, number) for number in range(int(brief.task))])


@app.agent("fan_out", delegation={"allow": ["chain"]})
async def fan_out(ctx: retinue.Context, brief: retinue.DelegationInput) -> int:
    outcomes = await ctx.join([ctx.delegate("chain", "1") for _ in range(int(brief.task))])
    return sum(outcome.result for outcome in outcomes)
