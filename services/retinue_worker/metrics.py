from prometheus_client import Counter, Gauge

from retinue_core.service.timings import Timings

STEP_SECONDS = Timings("retinue_step_duration_seconds", "From the start of a step until it is durable.", "kind")
ATTEMPTS = Gauge("retinue_worker_attempts", "Attempts that this worker holds or is claiming.")
ABANDONED_THREADS = Gauge(
    "retinue_abandoned_threads", "Threads that still run for a task that this worker no longer holds."
)
TRANSCRIPT_READS = Counter(
    "retinue_transcript_reads_total", "Resumed tasks whose transcript was not in this worker's cache."
)
MODEL_TOKENS = Counter("retinue_model_tokens_total", "Tokens, as providers report them.", ["model", "direction"])
MODEL_COST = Counter("retinue_model_cost_usd_total", "Spend on models whose price is known.", ["model"])
MODEL_ERRORS = Counter("retinue_model_errors_total", "Model requests that gave no answer.", ["model", "code"])
