"""Whether to export spans, by the standard OTEL_* variables. While that is off, nothing of OpenTelemetry is loaded."""

import logging
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retinue_projection.spans import Spans

PROTOCOL = "http/protobuf"

log = logging.getLogger(__name__)


def start_tracing(namespace: str) -> "Spans | None":
    """These variables are often set for a whole cluster, so what cannot be met is logged and stops nothing."""
    exporters = {name.strip() for name in os.environ.get("OTEL_TRACES_EXPORTER", "").split(",")} - {""}
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    if not _otlp_setting("ENDPOINT") or is_disabled or (exporters and "otlp" not in exporters):
        return None
    if (protocol := _otlp_setting("PROTOCOL") or PROTOCOL) != PROTOCOL:
        log.error(
            "No spans are exported: the OTLP protocol is set to %s. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=%s, "
            "and name the collector's HTTP port, usually 4318.",
            protocol,
            PROTOCOL,
        )
        return None
    try:
        from retinue_projection.spans import Spans

        return Spans(namespace)
    except ImportError:
        log.error("No spans are exported: an OTLP endpoint is set, but the extra is missing. Install 'retinue[otel]'.")
    except ValueError as error:
        log.error("No spans are exported: check the OTEL_* variables (%s).", error)
    return None


def _otlp_setting(name: str) -> str:
    return (
        os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
    ).strip()
