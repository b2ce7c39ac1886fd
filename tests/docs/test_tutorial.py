"""The tutorial, and then the page that tests its desk, followed to the letter."""

import runpy
import subprocess
import sys

import pytest

from docs.manual import PAGES, the_block
from docs.terminal import Terminal


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_the_tutorial_runs_and_its_desk_passes_the_manuals_test(tmp_path, monkeypatch, retinue_system, scripted_model):
    with Terminal(tmp_path) as terminal:
        terminal.follow(PAGES["docs/tutorial.md"].blocks)
    paid = (terminal.folder / "ledger.txt").read_text().splitlines()
    assert paid == ["A-1 40", "A-2 250", "A-3 60", "A-4 15", "A-5 20", "A-6 30"]

    example = the_block("docs/testing.md", "in-process", "python")
    terminal.add(example.file, example.code)
    subprocess.run([sys.executable, "-m", "pytest", "-q", example.file], cwd=terminal.folder, check=True)

    example = the_block("docs/testing.md", "a-whole-system", "python")
    terminal.add(example.file, example.code)
    monkeypatch.chdir(terminal.folder)
    runpy.run_path(example.file)["test_a_large_refund_waits_for_support"](retinue_system, scripted_model)
