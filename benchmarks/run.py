"""Measure Retinue beside LangGraph, in turns, and print the medians. $TMPDIR must be on a real disk."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

HERE = Path(__file__).parent
PEER_PACKAGES = ["langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.1.2"]
TITLES = {
    "w1": "200 runs of 10 steps at once, steps/s",
    "w2": "one run at a time, ms a step",
    "w3": "1,000 children joined, children/s",
}
RUN_SECONDS = 300


def peer_python() -> Path:
    """The peer has an environment of its own, so that its dependencies never become ours."""
    python = HERE / ".venv" / "bin" / "python"
    if not python.exists():
        venv.create(HERE / ".venv", with_pip=True)
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *PEER_PACKAGES], check=True
    )
    return python


def figure(python: Path, script: str, workload: str) -> float:
    return json.loads(subprocess.check_output([python, HERE / script, workload], timeout=RUN_SECONDS))


def fsync_ms() -> float:
    samples = []
    with tempfile.TemporaryFile(buffering=0) as file:
        for _ in range(50):
            file.write(bytes(4096))
            began = time.perf_counter()
            os.fsync(file.fileno())
            samples.append((time.perf_counter() - began) * 1000)
    return statistics.median(samples)


def summary(figures: list[float]) -> str:
    digits = 2 if max(figures) < 100 else 0
    return "{:,.{d}f} ({:,.{d}f} to {:,.{d}f})".format(statistics.median(figures), min(figures), max(figures), d=digits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=TITLES, action="append", help="a workload to run; all by default")
    parser.add_argument("--repeat", type=int, default=5)
    options = parser.parse_args()
    peer = peer_python()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, fsync {fsync_ms():.2f} ms\n")
    print("| Workload | Retinue | LangGraph | Ratio |\n|---|---|---|---|")
    for workload in options.only or TITLES:
        ours, theirs = [], []
        for _ in range(options.repeat):
            ours.append(figure(Path(sys.executable), "on_retinue.py", workload))
            theirs.append(figure(peer, "on_langgraph.py", workload))
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"| {workload}: {TITLES[workload]} | {summary(ours)} | {summary(theirs)} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
