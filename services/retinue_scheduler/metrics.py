from prometheus_client import Counter, Gauge, Histogram

from retinue_core.service.health import LATENCY_BUCKETS

COMMITS = Counter("retinue_commits_total", "Commits stored. One append holds many.")
COMMIT_SECONDS = Histogram(
    "retinue_commit_duration_seconds",
    "From reading commands to their append's acknowledgement.",
    buckets=LATENCY_BUCKETS,
)
PARTITIONS = Gauge("retinue_partitions_owned", "Partitions that this scheduler is writing.")
QUEUED = Gauge("retinue_tasks_queued", "Ready tasks that wait for a slot, or for their session's turn.", ["priority"])
SILENT_ATTEMPTS = Counter("retinue_silent_attempts_total", "Attempts taken from a worker that died or went silent.")
SET_ASIDE = Counter("retinue_commands_set_aside_total", "Commands that could not be processed, and are kept in ASIDE.")
OVER_LIMIT = Gauge("retinue_tasks_over_limit", "Tasks that wait for a permit of a shared limit.", ["setting"])
