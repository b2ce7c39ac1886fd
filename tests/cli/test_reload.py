"""`retinue up` while its project is edited."""

import json
import os
import re
import signal
import subprocess
import urllib.request

import psutil
import pytest

from retinue import Client
from retinue_core.config.local import DataDirectory
from support.waiting import open_requests, until

pytestmark = pytest.mark.slow

APP = """
import json, os, time
from pathlib import Path

import retinue
import words

app = retinue.App()
HERE = Path(__file__).parent
GREETING = (HERE / "greeting.txt").read_text()
LEDGER = json.loads((HERE / "ledger.json").read_text())


@app.tool(effect="read")
def greet() -> str:
    return f"{GREETING} {words.WHOM}"


@app.tool(effect="once")
def pay() -> str:
    with (HERE / "payments.txt").open("a") as payments:
        payments.write("paid\\n")
    while not (HERE / "release").exists():
        time.sleep(0.02)
    return words.WHOM


@app.tool(effect="idempotent")
def scribble() -> str:
    (HERE / "ledger.json").write_text("[1]")
    (HERE / "made.py").write_text("X = 1")
    return "written"


@app.tool(effect="read", approval=True)
def gated() -> str:
    return words.WHOM


@app.tool(effect="read")
def fail() -> str:
    raise ValueError("first line\\nlast line")


@app.agent("caller")
async def caller(ctx, brief):
    return await ctx.call(brief.task)


@app.agent("debugged")
async def debugged(ctx, brief):
    said = await ctx.call(greet)
    breakpoint()
    return said
"""
FILES = {
    "app.py": APP,
    "words.py": "WHOM = 'old'\n",
    "greeting.txt": "hello",
    "ledger.json": "[]",
    "retinue.yaml": "models: {default: {provider: openai, model: m}}\n",
}


class Up:
    """It runs in its project's directory, with its data and its own output there too."""

    def __init__(self, launch, root, *options):
        for name, text in FILES.items():
            (root / name).write_text(text)
        self.root, self.data, self._seen = root, DataDirectory(root / ".retinue"), 0
        with (root / "up.txt").open("w") as output:
            self.process = launch("up", "--port", 0, "--http-port", 0, *options, stderr=output)

    @property
    def output(self):
        return (self.root / "up.txt").read_text()

    async def says(self, text):
        """Gives all that it has said since the last call."""
        await until(lambda: text in self.output[self._seen :] or self.process.poll() is not None)
        said = self.output[self._seen :]
        assert text in said
        self._seen += len(said)
        return said

    async def save(self, name, text, answer="Reloaded"):
        (self.root / name).parent.mkdir(exist_ok=True)
        (self.root / name).write_text(text)
        return await self.says(answer)

    def client(self):
        return Client(data=self.data.path)

    def is_ready(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(opener.open(f"{self.data.runtime().http_url}/readyz", timeout=10))["ready"]


@pytest.fixture
def start(launch, tmp_path):
    async def start(*options):
        up = Up(launch, tmp_path, *options)
        await up.says("Retinue is ready")
        return up

    return start


async def call(client, tool):
    return (await client.run("caller", tool)).result


async def test_each_kind_of_file_takes_effect_and_nothing_else_reloads(start):
    up = await start("--reload", "--workers", 2)
    async with up.client() as client:
        assert await call(client, "scribble") == "written"
        for name in ("app.py~", ".app.py.swp", "4913", "notes.md"):
            (up.root / name).write_text("x")
        assert (await up.save("words.py", "WHOM = 'new'\n", "Reloaded words.py.")).strip() == "Reloaded words.py."
        assert {await call(client, "greet") for _ in range(8)} == {"hello new"}
        await up.save("greeting.txt", "hi")
        assert await call(client, "greet") == "hi new"

        # The same size and second, which is all that cached bytecode goes by.
        module, draft = up.root / "words.py", up.root / "draft"
        draft.write_text("WHOM = 'now'\n")
        os.utime(draft, ns=(module.stat().st_atime_ns, module.stat().st_mtime_ns))
        draft.replace(module)
        await up.says("Reloaded words.py.")
        assert await call(client, "greet") == "hi now"

        pids = up.data.runtime().pids
        await up.save("agents/helper.md", "---\ndescription: Helps\n---\nHelp.")
        assert "helper" in [agent.name for agent in (await client.agents()).agents]
        await up.save("agents/helper.md", "---\ndescripton: Helps\n---\nHelp.", "Not reloaded")
        assert "helper" in [agent.name for agent in (await client.agents()).agents]
        (up.root / "agents/helper.md").unlink()
        await up.says("Reloaded agents/helper.md.")
        assert "helper" not in [agent.name for agent in (await client.agents()).agents]
        assert up.data.runtime().pids == pids
    assert up.is_ready()


async def test_a_broken_edit_leaves_the_old_code_running_until_a_good_save(start):
    up = await start("--reload", "--no-console")
    async with up.client() as client:
        await up.save("retinue.yaml", "modles: {}", "retinue.yaml:1: modles")
        await up.save("words.py", "WHOM = 'new'\n", "retinue.yaml:1: modles")
        assert await call(client, "greet") == "hello old"
        await up.save("retinue.yaml", FILES["retinue.yaml"])
        assert await call(client, "greet") == "hello new"

        for code, error in {
            "def (": "words.py:1: Importing the app raised SyntaxError",
            "raise SystemExit(2)": "words.py:1: Importing the app raised SystemExit",
            "import os; os._exit(3)": "exited with code 3",
            "import time; time.sleep(1000)": "has not ended",
            "from more.names import WHOM": "No module named 'more'",
        }.items():
            await up.save("words.py", code, error)
            assert await call(client, "greet") == "hello new"
        await up.save("more/names.py", "WHOM = 'newest'")
        assert await call(client, "greet") == "hello newest"

    def workers():
        return [child for child in psutil.Process(up.process.pid).children() if "worker" in child.cmdline()]

    await until(lambda: len(workers()) == 2)  # The one at work, and the one that waits for the next save.


async def test_a_reload_cuts_off_no_call_and_loses_no_waiting_session(start):
    up = await start("--reload")
    async with up.client() as client:
        waiting, paying = await client.delegate("caller", "gated"), await client.delegate("caller", "pay")
        [request] = await open_requests(client, waiting)
        await until((up.root / "payments.txt").exists)
        old = up.data.runtime().pids["worker"]
        await up.save("words.py", "WHOM = 'new'\n")
        assert {await call(client, "greet") for _ in range(20)} == {"hello new"}
        assert up.is_ready() and psutil.pid_exists(old)

        await client.approve(request.id)
        assert (await client.result(waiting)).result == "new"
        (up.root / "release").touch()
        assert (await client.result(paying)).result == "old"
    assert (up.root / "payments.txt").read_text() == "paid\n"
    await until(lambda: not psutil.pid_exists(old))
    assert "Restarting" not in up.output


async def test_a_worker_that_cannot_answer_does_not_hold_up_a_reload_or_outlive_up(start):
    up = await start("--reload", "--no-console")
    os.kill(old := up.data.runtime().pids["worker"], signal.SIGSTOP)
    await up.save("words.py", "WHOM = 'new'\n")
    async with up.client() as client:
        assert await call(client, "greet") == "hello new"
    up.process.terminate()
    assert up.process.wait(30) == 0
    assert not psutil.pid_exists(old)


@pytest.mark.parametrize("options", [[], ["--reload"]], ids=["plain", "reload"])
async def test_errors_are_shown_by_their_first_line_and_once(start, options):
    up = await start("--no-console", *options)
    async with up.client() as client:
        await client.run("caller", "fail", session="first")
        assert "error=ValueError: first line  See `retinue logs first`." in await up.says("ValueError")

        (up.root / "words.py").write_text("\ndef (")
        os.kill(up.data.runtime().pids["worker"], signal.SIGKILL)
        log = up.data.path / "logs/worker.log"
        await until(lambda: log.read_text().count("SyntaxError") >= 3)
        _, said = up.output.split("worker cannot start")
        assert "\n  words.py:2: Importing the app raised SyntaxError" in said
        (up.root / "words.py").write_text("WHOM = 'new'\n")
        assert await call(client, "greet") == "hello new"


async def test_with_no_workers_one_runs_by_hand_and_stops_at_a_breakpoint(start, launch, run):
    up = await start("--workers", 0, "--reload")
    assert "`retinue serve worker .`" in up.output and up.is_ready()
    assert "No worker is alive" in run("doctor").stdout
    async with up.client() as client:
        session = await client.delegate("debugged", "x")
        worker = launch("serve", "worker", stdin=subprocess.PIPE)
        assert any("debugged()" in line for line in worker.stdout)
        await until(lambda: re.search(r"has not moved for (1[3-9]|[2-9]\d) s", run("doctor").stdout))
        assert len(psutil.Process(worker.pid).children(recursive=True)) == 1, "only its sentinel, and no relief"
        worker.stdin.write("said = 'changed'\ncontinue\n")
        worker.stdin.flush()
        assert (await client.result(session)).result == "changed"
        await up.save("words.py", "WHOM = 'new'\n")
    await until(lambda: run("doctor").returncode == 0)
