"""What `up` shows of its processes' errors."""

import asyncio
import json
import subprocess
import sys

import pytest

from retinue_cli.supervisor.child import ChildProcess
from retinue_cli.supervisor.logs import ProcessLog
from retinue_cli.supervisor.tracebacks import headline
from retinue_core.errors.messages import describe
from retinue_proto import limits
from support.waiting import until


def raised(error, cause=None, note=None):
    if note:
        error.add_note(note)
    try:
        raise error from cause
    except BaseException:
        return error


SEVERAL = ValueError("first\nsecond\n  third")
HEADLINES = {
    "several lines": (lambda: raised(SEVERAL), "ValueError: first"),
    "never raised": (lambda: KeyError("a"), "KeyError: 'a'"),
    "no message": (lambda: raised(OSError(), note="A note"), "OSError"),
    "opens with a break": (lambda: raised(OSError("\n  first\n  second")), "OSError: first"),
    "has a cause": (lambda: raised(OSError("outer\nmore"), raised(SEVERAL)), "OSError: outer"),
    "quotes a traceback": (lambda: raised(OSError(f"It failed:\n{describe(raised(SEVERAL))}")), "OSError: It failed:"),
    "syntax": (lambda: raised(SyntaxError("bad", ("a.py", 1, 1, "def ("))), "SyntaxError: bad"),
    "a group": (lambda: raised(ExceptionGroup("g", [raised(SEVERAL), OSError()])), "ValueError: first"),
    "a group of one": (lambda: raised(ExceptionGroup("g", [raised(OSError("a\nb"), SEVERAL)])), "OSError: a"),
    "nested groups": (
        lambda: raised(ExceptionGroup("g", [raised(ExceptionGroup("h", [raised(SEVERAL)])), OSError()])),
        "ValueError: first",
    ),
    "caused by a group": (lambda: raised(OSError("outer"), raised(ExceptionGroup("g", [SEVERAL]))), "OSError: outer"),
}


@pytest.mark.parametrize("name", HEADLINES)
def test_an_error_is_shown_by_its_type_and_first_line(name):
    make, expected = HEADLINES[name]
    assert headline(describe(make())) == expected


def test_a_record_that_names_a_session_points_to_its_logs(tmp_path, capsys):
    log = ProcessLog("worker", tmp_path / "log", ["--data", "my data"])
    record = {"level": "warning", "event": "pay raised", "session": "a", "exception": describe(raised(SEVERAL))}
    log.feed(json.dumps(record).encode() + b"\n")
    assert capsys.readouterr().err.endswith("error=ValueError: first  See `retinue logs a --data 'my data'`.\n")


@pytest.mark.parametrize("words", ["no such module", '{"level": "error", "event": "no such module"}'])
async def test_why_a_process_cannot_start_again_is_said_once(tmp_path, monkeypatch, capsys, words):
    async def probe():
        return (tmp_path / "fixed").exists()

    monkeypatch.setattr(limits, "MAX_BACKOFF", 0.001)
    starts, script = [], f"test -e fixed && exec sleep 100; echo '{words}'; exit 1"
    log = ProcessLog("broken", tmp_path / "log")
    child = ChildProcess("broken", ["/bin/sh", "-c", script], log, lambda: starts.append(1), None, tmp_path, probe)
    child.has_been_ready = True
    keeper = asyncio.create_task(child.keep_running())
    await until(lambda: len(starts) > 5)
    said = capsys.readouterr().err
    assert (said.count("no such module"), said.count("exited with code 1")) == (1, 1)
    (tmp_path / "fixed").touch()
    await child.ready.wait()
    assert capsys.readouterr().err.startswith("broken is running again.\n")
    child.stop()
    await keeper


def test_a_worker_that_cannot_import_the_app_says_why_with_no_secret(tmp_path):
    (tmp_path / "app.py").write_text("import os\nraise OSError(os.environ['SOME_KEY'])")
    command = [sys.executable, "-m", "retinue_cli.commands.serve", "worker"]
    env = {"SOME_KEY": "a-long-secret"}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "app.py:2: Importing the app raised OSError: [SOME_KEY]. Correct this line.\n"
