"""What `make bench` runs, the figures that each run gives, and what Retinue aims for in each."""

import statistics
from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    title: str
    target: float | None = None  # A multiple of the best peer's figure, unless `is_absolute`.
    more_is_better: bool = False
    is_absolute: bool = False

    def judge(self, ours: float, peers: list[float]) -> str:
        if self.target is None:
            return ""
        if self.is_absolute:
            return f"{'met' if ours <= self.target else 'MISSED'}: at most {self.target:g}"
        if not peers:
            return "no peer ran"
        ratio = ours / (max(peers) if self.more_is_better else min(peers))
        is_met = ratio >= self.target if self.more_is_better else ratio <= self.target
        bound = f"at {'least' if self.more_is_better else 'most'} {self.target:g}"
        return f"{'met' if is_met else 'MISSED'}: {ratio:.3g} times the best peer, for {bound}"


@dataclass(frozen=True)
class Benchmark:
    """Every runtime is given the same `arguments`. One with a `script` of its own measures Retinue alone."""

    arguments: tuple[str, ...]
    measures: dict[str, Measure]
    peers: tuple[str, ...] = ("LangGraph", "DBOS", "Temporal")
    script: str | None = None


def _waiting(runs: int) -> dict[str, Measure]:
    return {
        "waiting_kib": Measure(f"{runs:,} runs waiting, KiB each", 1),
        "decision_ms": Measure(f"Decision to finish among {runs:,}, ms", 1.5),
    }


_LANGGRAPH = ("LangGraph",)
BENCHMARKS = {
    "w1": Benchmark(("w1",), {"steps_per_s": Measure("200 runs of 10 steps at once, steps/s", 20, True)}),
    "w2": Benchmark(("w2",), {"step_ms": Measure("One run at a time, ms a step", 0.75)}),
    "w3": Benchmark(("w3",), {"children_per_s": Measure("1,000 children joined, children/s", 15, True)}),
    "w4": Benchmark(("w4", "2000"), _waiting(2000)),
    "w4-large": Benchmark(("w4", "20000"), _waiting(20_000), _LANGGRAPH),
    "w5": Benchmark(("w5",), {"resume_s": Measure("Worker killed in mid-step, s to resume", 1.5, is_absolute=True)}),
    "w6": Benchmark(("w6",), {"calls_per_s": Measure("200 runs of 10 tool calls, calls/s", 8, True)}, _LANGGRAPH),
    "w7": Benchmark(("w7",), {"call_ms": Measure("One run at a time, ms a tool call", 1)}, _LANGGRAPH),
    "w8": Benchmark(("w8",), {"turns_per_s": Measure("200 model agents of 5 turns, turns/s", 5, True)}, _LANGGRAPH),
    "w9": Benchmark(("w9",), {"turn_ms": Measure("One model agent at a time, ms a turn", 0.75)}, _LANGGRAPH),
    "trips": Benchmark(
        (),
        {
            "step_trips": Measure("Round trips to the broker for a step"),
            "call_trips": Measure("Round trips for a tool call", 3, is_absolute=True),
            "turn_trips": Measure("Round trips for a turn with a tool call", 5, is_absolute=True),
        },
        peers=(),
        script="round_trips.py",
    ),
    "long": Benchmark(
        (),
        {
            "early_cpu_ms": Measure("An early turn of 500, ms of CPU"),
            "late_cpu_ms": Measure("A late turn of 500, ms of CPU"),
            "late_to_early": Measure("A late turn to an early one", 1.5, is_absolute=True),
        },
        peers=(),
        script="long_agent.py",
    ),
}


def rounded(figure: float) -> str:
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"


def report(measure: str, figure: str, target: str = "", is_met: bool = True) -> None:
    """A row of `make bench-scale`."""
    print(f"| {measure} | {figure} | {target and ('met: ' if is_met else 'MISSED: ') + target} |", flush=True)


def p99(figures: list[float]) -> float:
    return statistics.quantiles(figures, n=100)[-1]
