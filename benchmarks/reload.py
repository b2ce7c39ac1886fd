"""Time `retinue up --reload`, from a save until a session's result shows it. Prints seconds, as JSON."""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from retinue import Client
from retinue.testing import ScriptedModelServer

APP = """
import retinue

app = retinue.App()
app.model_agent("in_code", prompt="MARK")


@app.tool(effect="read")
def version() -> str:
    return "MARK"


@app.agent("caller")
async def caller(ctx, brief):
    return await ctx.call(version)
"""
AGENT = "---\ndescription: Repeats its prompt\n---\nMARK\n"
# The file, its text, and the agent whose result shows which text is in force.
EDITS = {
    "tool": ("app.py", APP, "caller"),
    "prompt_in_app": ("app.py", APP, "in_code"),
    "prompt_in_file": ("agents/in_file.md", AGENT, "in_file"),
}


async def measure(project: Path, saves: int, pause: float) -> dict[str, float]:
    command = ["-m", "retinue_cli", "up", "--reload", "--port=0", "--http-port=0"]
    outside = {name: value for name, value in os.environ.items() if not name.startswith("RETINUE_")}
    up = await asyncio.create_subprocess_exec(
        sys.executable, *command, cwd=project, env=outside, stderr=subprocess.PIPE
    )
    figures = {}
    try:
        await up.stderr.readuntil(b"files change\n")
        async with Client(data=project / ".retinue") as client:
            for kind, (file, text, agent) in EDITS.items():
                times = []
                for number in range(saves):
                    await asyncio.sleep(pause)
                    began, mark = time.perf_counter(), f"{kind} {number}."
                    (project / file).write_text(text.replace("MARK", mark))
                    said = await up.stderr.readline()
                    assert said.startswith(b"Reloaded"), said + await up.stderr.read(4096)
                    assert mark in (await client.run(agent, "Go")).result
                    times.append(time.perf_counter() - began)
                figures |= {kind: statistics.median(times), f"{kind}_most": max(times)}
    finally:
        up.terminate()
        await up.communicate()
    return {name: round(seconds, 2) for name, seconds in figures.items()}


def main(saves: str = "15", pause: str = "4") -> None:
    """`pause` is the seconds between a result and the next save, in which a person would edit."""
    with ScriptedModelServer(lambda request: request.instructions) as server, tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        (project / "agents").mkdir()
        (project / "retinue.yaml").write_text(json.dumps({"models": {"default": server.model_config()}}))
        for file, text, _ in EDITS.values():
            (project / file).write_text(text)
        print(json.dumps(asyncio.run(measure(project, int(saves), float(pause)))))


if __name__ == "__main__":
    main(*sys.argv[1:])
