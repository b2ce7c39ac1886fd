"""A histogram for the hottest paths. prometheus_client's takes two locks and walks its buckets for each observation."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import REGISTRY
from prometheus_client.metrics_core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from retinue_core.service.health import LATENCY_BUCKETS

_BOUNDS = (*LATENCY_BUCKETS, float("inf"))


class Timings(Collector):
    """It has one label. Only the event loop's thread may observe."""

    def __init__(self, name: str, description: str, label: str) -> None:
        self._name, self._description, self._label = name, description, label
        self._rows: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * (len(_BOUNDS) + 1))  # The sum is last.
        REGISTRY.register(self)

    def observe(self, label: str, seconds: float) -> None:
        row = self._rows[label]
        row[bisect_left(_BOUNDS, seconds)] += 1
        row[-1] += seconds

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._description, labels=[self._label])
        for label, (*counts, total) in list(self._rows.items()):
            bounds = map(floatToGoString, _BOUNDS)
            family.add_metric([label], list(zip(bounds, accumulate(counts), strict=True)), total)
        yield family
