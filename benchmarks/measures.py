"""The figures that the workloads give, and what Retinue aims for in each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measure:
    workload: str
    title: str
    target: float  # A multiple of the best peer's figure, unless `is_absolute`.
    more_is_better: bool = False
    is_absolute: bool = False

    def judge(self, ours: float, peers: list[float]) -> str:
        if self.is_absolute:
            return f"{'met' if ours <= self.target else 'MISSED'}: at most {self.target:g}"
        if not peers:
            return "no peer ran"
        ratio = ours / (max(peers) if self.more_is_better else min(peers))
        is_met = ratio >= self.target if self.more_is_better else ratio <= self.target
        bound = f"at {'least' if self.more_is_better else 'most'} {self.target:g}"
        return f"{'met' if is_met else 'MISSED'}: {ratio:.3g} times the best peer, for {bound}"


MEASURES = {
    "steps_per_s": Measure("w1", "200 runs of 10 steps at once, steps/s", 20, more_is_better=True),
    "step_ms": Measure("w2", "One run at a time, ms a step", 0.75),
    "children_per_s": Measure("w3", "1,000 children joined, children/s", 15, more_is_better=True),
    "waiting_kib": Measure("w4", "20,000 runs waiting (peers: 2,000), KiB each", 1),
    "decision_ms": Measure("w4", "Decision to finish, ms", 1.5),
    "resume_s": Measure("w5", "Worker killed in mid-step, s to resume", 6, is_absolute=True),
}


def rounded(figure: float) -> str:
    return f"{figure:,.0f}" if abs(figure) >= 100 else f"{figure:.3g}"
