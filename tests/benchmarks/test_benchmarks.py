"""The benchmarks still run. What they measure is not judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
FOLDER = Path(__file__).parents[2] / "benchmarks"
SMALL = ["w1 5", "w2 2", "w3 20", "w4 5", "w5", "w6 5", "w7 2", "w8 5", "w9 2"]


@pytest.mark.parametrize(
    "command",
    [*(f"on_retinue.py {workload}" for workload in SMALL), "round_trips.py 1", "long_agent.py 200", "reload.py 1 0"],
)
def test_a_workload_gives_its_figures(command):
    script, *arguments = command.split()
    figures = json.loads(subprocess.check_output([sys.executable, FOLDER / script, *arguments]))
    assert figures and all(isinstance(figure, float) for figure in figures.values())
