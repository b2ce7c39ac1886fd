"""Counters of what the log holds, which are the same on every replica and after any restart or rebuild."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import REGISTRY
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector


class Total(Collector):
    def __init__(self, name: str, description: str, labels: tuple[str, ...] = ()) -> None:
        self._name = name
        self._description = description
        self._labels = labels
        self._counts: Callable[[], Mapping[tuple[str, ...], int]] = dict
        REGISTRY.register(self)

    def show(self, counts: Callable[[], Mapping[tuple[str, ...], int]], has_caught_up: Callable[[], bool]) -> None:
        """Nothing shows until the service has caught up: Prometheus would take a lower count for a reset."""
        self._counts = lambda: counts() if has_caught_up() else {}

    def collect(self) -> Iterator[CounterMetricFamily]:
        family = CounterMetricFamily(self._name, self._description, labels=self._labels)
        for labels, count in self._counts().items():
            family.add_metric(labels, count)
        yield family
