from prometheus_client import Counter, Gauge

from retinue_core.bus.admission import Pressure

_REQUESTS = Counter("retinue_requests_total", "Requests to start a session.", ["kind", "outcome"])
REQUESTS = {
    (kind, outcome): _REQUESTS.labels(kind, outcome)
    for kind in ("delegate", "mission")
    for outcome in ("accepted", "refused")
}
QUEUED = Gauge("retinue_queued_requests", "Requests that wait in INTAKE.")
SET_ASIDE = Counter("retinue_requests_set_aside_total", "Requests that met a fault, and are kept in ASIDE.")
_ACCEPTING = Gauge("retinue_accepting_requests", "0 while new requests are refused for lack of room.")
_ACCEPTING.set(1)
_FREE = Gauge("retinue_store_free_bytes", "Room under the tightest limit on the broker's store. NaN if none is seen.")
_SIZE = Gauge("retinue_store_size_bytes", "That limit.")


def show_pressure(pressure: Pressure) -> None:
    space = pressure.space
    _ACCEPTING.set(pressure.refusal is None)
    _FREE.set(max(space.free, 0) if space else float("nan"))
    _SIZE.set(space.size if space else float("nan"))
