"""The benchmark's agents. The steps come from workloads.py, which the benchmark puts on PYTHONPATH."""

from typing import Any

from workloads import nothing, stall_once

import retinue

app = retinue.App()


@app.agent("chain")
async def chain(ctx: retinue.Context, brief: retinue.DelegationInput) -> int:
    return len([await ctx.step(nothing, number) for number in range(int(brief.task))])


@app.tool(effect="idempotent")
async def no_op(number: int) -> dict[str, Any]:
    return await nothing(number)


@app.agent("caller")
async def caller(ctx: retinue.Context, brief: retinue.DelegationInput) -> int:
    return len([await ctx.call(no_op, number=number) for number in range(int(brief.task))])


@app.agent("fan_out", delegation={"allow": ["chain"]})
async def fan_out(ctx: retinue.Context, brief: retinue.DelegationInput) -> int:
    outcomes = await ctx.join([ctx.delegate("chain", "1") for _ in range(int(brief.task))])
    return sum(outcome.result for outcome in outcomes)


@app.agent("waiting")
async def waiting(ctx: retinue.Context, brief: retinue.DelegationInput) -> str:
    answer = await ctx.ask_user(brief.task)
    await ctx.step(nothing, 0)
    return answer


@app.agent("stalling")
async def stalling(ctx: retinue.Context, brief: retinue.DelegationInput) -> None:
    await ctx.step(stall_once, brief.task)


@app.agent("ticking")
async def ticking(ctx: retinue.Context, brief: retinue.DelegationInput) -> None:
    for _ in range(int(brief.task)):
        await ctx.sleep(0.25)


@app.tool(effect="read")
async def look_up(key: str) -> str:
    """Give the value of a key."""
    return key


@app.agent("listener")
async def listener(ctx: retinue.Context, brief: retinue.DelegationInput) -> int:
    return len(ctx.history)
