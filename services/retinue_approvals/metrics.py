from prometheus_client import Counter, Gauge

from retinue_core.service.totals import Total

OPEN = Gauge("retinue_inbox_open", "Requests that wait for a person.", ["kind"])
ESCALATIONS = Total("retinue_escalations_total", "Steps of a ladder that were climbed.")
REFUSED = Counter("retinue_decisions_refused_total", "Attempts to decide a request that were refused.", ["code"])
NOTIFYING = Gauge("retinue_notifying", "1 on the replica that sends notices.")
SENT = Counter("retinue_notices_sent_total", "Notices that their target accepted.", ["target"])
FAILED = Counter("retinue_notices_failed_total", "Tries to send a notice that failed.", ["target"])
ABANDONED = Counter("retinue_notices_abandoned_total", "Notices given up.", ["target"])
PENDING = Gauge("retinue_notices_pending", "Notices that wait to be sent.", ["target"])
