import os
import subprocess
import time

import retinue

app = retinue.App()
print("app.py was imported")


@app.tool(effect="idempotent", approval=True)
def refund(amount: int) -> int:
    return amount


@app.tool(effect="once")
def crash() -> str:
    os._exit(1)


@app.tool(effect="read")
def leave_a_process() -> int:
    return subprocess.Popen(["sleep", "100"]).pid


@app.tool(effect="read")
def working_directory() -> str:
    return os.path.realpath(".")


@app.tool(effect="read")
def nap(seconds: float) -> None:
    time.sleep(seconds)


@app.agent("echo")
async def echo(ctx, brief):
    return brief.task


@app.agent("mirror")
async def mirror(ctx, brief):
    return {"brief": brief, "evidence": [item.text for item in ctx.evidence]}


@app.agent("failing")
async def failing(ctx, brief):
    raise ValueError(brief.task)


@app.agent("asker")
async def asker(ctx, brief):
    return await ctx.ask_user(brief.task)


@app.agent("refunder")
async def refunder(ctx, brief):
    return await ctx.call(refund, amount=int(brief.task))


@app.agent("caller")
async def caller(ctx, brief):
    return await ctx.call(brief.task)


@app.agent("sleeper")
async def sleeper(ctx, brief):
    await ctx.sleep("1h")


@app.agent("crowd")
async def crowd(ctx, brief):
    return len(await ctx.join([ctx.call(nap, seconds=0.01) for _ in range(int(brief.task))]))


@app.tool(effect="read")
def count(call: retinue.ToolCall) -> list:
    call.progress("half [b]way\x1b")
    return [call.context, call.labels]


@app.agent("listener")
async def listener(ctx, brief):
    return [await ctx.receive("word") for _ in range(int(brief.task))]
