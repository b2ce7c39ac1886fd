"""Tools, and agents written in Python. `retinue up --reload` takes in each change that you save."""

import time
from pathlib import Path

import retinue

app = retinue.App()
ANNOUNCEMENTS = Path(__file__).with_name("announcements.txt")


# Each call waits for a person's approval. If a crash cuts one off, it never runs again by itself.
@app.tool(effect="once", approval=True)
def publish(text: str) -> str:
    """Add a line to the announcements."""
    with ANNOUNCEMENTS.open("a", encoding="utf-8") as file:
        print(text, file=file)
    return f"Published: {text}"


@app.agent("greeter")
async def greeter(ctx: retinue.Context, brief: retinue.DelegationInput) -> str:
    # An agent is replayed after a restart, so whatever could differ the second time goes in a recorded step.
    now = await ctx.step(time.ctime)
    return f"Hello, {brief.task}! It is {now}."


@app.agent("announcer")
async def announcer(ctx: retinue.Context, brief: retinue.DelegationInput) -> object:
    return await ctx.call(publish, text=brief.task)
