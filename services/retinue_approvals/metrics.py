from prometheus_client import Counter, Gauge

OPEN = Gauge("retinue_inbox_open", "Requests that wait for a person.", ["kind"])
ESCALATIONS = Counter("retinue_escalations_total", "Steps of a ladder that were climbed.")
