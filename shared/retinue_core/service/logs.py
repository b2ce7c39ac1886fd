"""One JSON object a line on stderr, for our own records and for libraries'."""

import logging
import sys

import structlog


def configure_logs(service: str, level: str) -> None:
    def name_service(_logger: object, _method: str, record: structlog.typing.EventDict) -> structlog.typing.EventDict:
        record["service"] = service
        return record

    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.stdlib.add_log_level,
                name_service,
                structlog.stdlib.add_logger_name,
                structlog.stdlib.ExtraAdder(),
            ],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.format_exc_info,
                structlog.processors.JSONRenderer(),
            ],
        )
    )
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    logging.captureWarnings(True)
    # At lower levels these print addresses, headers and statements, which may hold secrets or users' data.
    for library in ("aiosqlite", "anthropic", "httpcore", "httpcore2", "httpx", "httpx2", "mcp", "nats", "openai"):
        logging.getLogger(library).setLevel(logging.WARNING)
