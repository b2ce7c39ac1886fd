"""The suite calls its tools with no `task`, so each is a mission that hands the work to one of these agents."""

import base64
import io
import wave

import retinue

app = retinue.App()
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="


def silence():
    with wave.open(content := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(b"\x80" * 80)
    return content.getvalue()


@app.tool(effect="read")
def make(name: str, call: retinue.ToolCall):
    call.progress(f"Making {name}")
    contents = {"pixel.png": base64.b64decode(PIXEL), "silence.wav": silence(), "note.txt": b"A note."}
    return retinue.File.from_bytes(contents[name], name, "audio/wav" if name.endswith(".wav") else None)


@app.agent
async def maker(ctx, brief):
    return [await ctx.call(make, name) for name in brief.task.split()]


@app.agent
async def parrot(ctx, brief):
    return brief.task


@app.agent
async def asker(ctx, brief):
    return await ctx.ask_user(brief.task)


@app.agent
async def broken(ctx, brief):
    raise ValueError(brief.task)
