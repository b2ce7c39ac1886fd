from typing import get_args

from prometheus_client import Counter, Gauge

from retinue_proto.base import OutcomeStatus

TASKS = Gauge("retinue_tasks", "Live tasks.", ["status"])
RESULTS = Counter("retinue_results_total", "Requests that ended.", ["status"])
for _status in (*get_args(OutcomeStatus), "refused"):
    RESULTS.labels(_status)  # Or `increase` would miss the first.
WATCHERS = Gauge("retinue_watchers", "Open watches.")
COLLAPSES = Counter("retinue_watch_collapses_total", "Times that a watcher's waiting frames became one root replace.")
