from prometheus_client import Counter, Gauge

RESPONSES = Counter("retinue_console_responses_total", "HTTP responses, by status code.", ["status"])
STREAMS = Gauge("retinue_console_streams", "Open streams, and open MCP and A2A requests.")
