"""Draw the benchmark's medians: `chart.py IMAGE MEDIANS`, where MEDIANS is JSON by title and then by runtime."""

import json
import math
import sys

from matplotlib.figure import Figure
from measures import rounded

COLUMNS = 2


def draw(image: str, medians: dict[str, dict[str, float]]) -> None:
    rows = math.ceil(len(medians) / COLUMNS)
    figure = Figure(figsize=(10, 1.8 * rows), layout="constrained")
    for place, (title, figures) in enumerate(medians.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, place)
        colours = ["#2456c4" if runtime == "Retinue" else "#a9b0bb" for runtime in figures]
        bars = axes.barh(list(figures), list(figures.values()), color=colours)
        axes.bar_label(bars, [rounded(value) for value in figures.values()], padding=4)
        axes.set_title(title, loc="left", size=10)
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(image, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    draw(sys.argv[1], json.loads(sys.argv[2]))
