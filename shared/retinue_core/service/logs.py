"""One JSON object a line on stderr, for our own records and for libraries'."""

import logging
import sys
from typing import Any

from pythonjsonlogger.json import JsonFormatter

from retinue_core.errors.messages import redacted

# At lower levels these print addresses, headers and statements, which may hold secrets or users' data.
_QUIET = (
    "aiosqlite",
    "anthropic",
    "httpcore",
    "httpcore2",
    "httpx",
    "httpx2",
    "mcp",
    "nats",
    "openai",
    "sse_starlette",
)


class _Formatter(JsonFormatter):
    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        texts = {key: redacted(log_data[key]) for key in ("event", "exception") if isinstance(log_data.get(key), str)}
        return log_data | texts | {"level": log_data["level"].lower()}


def configure_logs(service: str, level: str) -> None:
    names = {"levelname": "level", "name": "logger", "message": "event", "exc_info": "exception"}
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        _Formatter(
            ["levelname", "name", "message"], rename_fields=names, static_fields={"service": service}, timestamp=True
        )
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    logging.captureWarnings(True)
    for library in _QUIET:
        logging.getLogger(library).setLevel(logging.WARNING)
