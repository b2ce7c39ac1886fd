"""The benchmarks still run. What they measure is not judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
FOLDER = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize("arguments", [["w1", "5"], ["w2", "2"], ["w3", "20"], ["w4", "5"], ["w5"]], ids=" ".join)
def test_a_workload_gives_its_figures(arguments):
    figures = json.loads(subprocess.check_output([sys.executable, FOLDER / "on_retinue.py", *arguments]))
    assert figures and all(isinstance(figure, float) for figure in figures.values())
