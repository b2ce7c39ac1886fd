"""Measure Retinue beside LangGraph, DBOS and Temporal, in turns, and print the medians."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from environments import CHART, PEERS, Missing
from measures import BENCHMARKS, Benchmark, rounded

HERE = Path(__file__).parent
RUN_SECONDS = 600
REPEAT_SECONDS = 40  # A runtime that has spent this long on a workload does not run it again.

Samples = dict[str, dict[str, list[float]]]  # By measure, then by runtime.


def run_once(runtime: str, benchmark: Benchmark) -> dict[str, float]:
    peer = PEERS.get(runtime)
    script = HERE / (benchmark.script or f"on_{runtime.lower()}.py")
    command = [peer.python if peer else sys.executable, script, *benchmark.arguments]
    return json.loads(subprocess.check_output(command, env=peer and peer.variables, timeout=RUN_SECONDS))


def run_in_turns(runtimes: list[str], benchmark: Benchmark, repeat: int) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    spent: Counter[str] = Counter()
    for runtime in runtimes * repeat:
        if spent[runtime] < REPEAT_SECONDS:
            began = time.monotonic()
            for measure, figure in run_once(runtime, benchmark).items():
                samples[measure][runtime].append(figure)
            spent[runtime] += time.monotonic() - began
    return samples


def installed(peers: list[str]) -> list[str]:
    ready = []
    for name in peers:
        try:
            PEERS[name].install()
            ready.append(name)
        except Missing as error:
            print(f"{name} is left out. {error}", file=sys.stderr)
    return ready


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
    spread = f"{rounded(min(figures))} to {rounded(max(figures))}, " if len(figures) > 1 else ""
    return f"{rounded(statistics.median(figures))} ({spread}n={len(figures)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} $TMPDIR must be on a real disk.")
    parser.add_argument("--only", choices=BENCHMARKS, nargs="+", action="extend", help="workloads; all by default")
    parser.add_argument("--peer", choices=PEERS, action="append", help="a peer to run; all by default")
    parser.add_argument("--repeat", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="an image file to draw the medians in")
    options = parser.parse_args()
    chosen = {name: BENCHMARKS[name] for name in options.only or BENCHMARKS}
    wanted = [peer for peer in options.peer or PEERS if any(peer in each.peers for each in chosen.values())]
    runtimes = ["Retinue", *installed(wanted)]
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, fsync {fsync_ms():.2f} ms\n")
    print(f"| Workload | {' | '.join(runtimes)} | Target |\n|{'---|' * (len(runtimes) + 2)}")
    panels: dict[str, dict[str, float]] = {}  # By title, then by runtime.
    for workload, benchmark in chosen.items():
        taking_part = [runtime for runtime in runtimes if runtime in ("Retinue", *benchmark.peers)]
        for name, samples in run_in_turns(taking_part, benchmark, options.repeat).items():
            measure = benchmark.measures[name]
            medians = {runtime: statistics.median(figures) for runtime, figures in samples.items()}
            ours, *peers = medians.values()
            cells = [summary(samples[runtime]) if runtime in samples else "" for runtime in runtimes]
            print(f"| {workload}: {measure.title} | {' | '.join(cells)} | {measure.judge(ours, peers)} |", flush=True)
            if peers:
                panels[f"{measure.title} ({'more' if measure.more_is_better else 'less'} is better)"] = medians
    if options.chart:
        CHART.install()
        subprocess.run([CHART.python, HERE / "chart.py", options.chart, json.dumps(panels)], check=True)


if __name__ == "__main__":
    main()
