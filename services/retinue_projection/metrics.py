from prometheus_client import Counter, Gauge

from retinue_core.service.totals import Total

TASKS = Gauge("retinue_tasks", "Live tasks.", ["status"])
BLOCKED = Gauge("retinue_blocked_sessions", "Sessions that no worker's code can go on with, counted up to 1,000.")
RESULTS = Total("retinue_results_total", "Requests that ended.", ("status",))
WATCHERS = Gauge("retinue_watchers", "Open watches.")
COLLAPSES = Counter("retinue_watch_collapses_total", "Times that a watcher's waiting frames became one root replace.")
