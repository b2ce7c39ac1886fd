from prometheus_client import Counter

_REQUESTS = Counter("retinue_requests_total", "Requests to start a session.", ["kind", "outcome"])
REQUESTS = {
    (kind, outcome): _REQUESTS.labels(kind, outcome)
    for kind in ("delegate", "mission")
    for outcome in ("accepted", "refused")
}
