"""The tutorial, and then the page that tests its desk, followed to the letter."""

import doctest
import re
import runpy
import subprocess
import sys
import time

import pytest

from docs.manual import PAGES, the_block
from docs.terminal import PATIENCE, Terminal

# These change nothing. A reader who is quicker than the system runs them again.
LOOKS = ("retinue why", "retinue inbox", "retinue graph", "retinue receipt", "cat ", "tail ")


def type_in(terminal, command, shown):
    give_up_at = time.monotonic() + PATIENCE
    while True:
        code, output = terminal.run(command)
        is_as_shown = not shown or doctest.OutputChecker().check_output(shown, output, doctest.ELLIPSIS)
        if is_as_shown and code == (1 if shown.startswith("Error") else 0):
            return
        assert command.startswith(LOOKS) and time.monotonic() < give_up_at, f"$ {command}\n{output}[{code}]"
        time.sleep(2)


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_the_tutorial_runs_and_its_desk_passes_the_manuals_test(tmp_path, monkeypatch, retinue_system, scripted_model):
    with Terminal(tmp_path) as terminal:
        for block in PAGES["docs/tutorial.md"].blocks:
            if block.file:
                terminal.add(block.file, block.code)
            elif block.language == "console":
                for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block.code, re.MULTILINE):
                    type_in(terminal, command, shown)
    paid = (terminal.folder / "ledger.txt").read_text().splitlines()
    assert paid == ["A-1 40", "A-2 250", "A-3 60", "A-4 15", "A-5 20", "A-6 30"]

    example = the_block("docs/testing.md", "in-process", "python")
    terminal.add(example.file, example.code)
    subprocess.run([sys.executable, "-m", "pytest", "-q", example.file], cwd=terminal.folder, check=True)

    example = the_block("docs/testing.md", "a-whole-system", "python")
    terminal.add(example.file, example.code)
    monkeypatch.chdir(terminal.folder)
    runpy.run_path(example.file)["test_a_large_refund_waits_for_support"](retinue_system, scripted_model)
