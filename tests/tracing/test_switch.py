"""When tracing is on, and which headers it continues."""

import os
import subprocess
import sys

import pytest

from retinue_projection.tracing import start_tracing
from retinue_proto.traces import traceparent_of
from support.receiver import Receiver

IDS = "4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7"


@pytest.fixture
def endpoint(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Receiver() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url)
        yield


def test_while_it_is_off_nothing_is_loaded():
    script = (
        "import sys, retinue_projection.service as s; "
        "print(s.start_tracing('n'), [m for m in sys.modules if m.startswith('opentelemetry')])"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "None []\n"


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("OTEL_SDK_DISABLED", "true", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "0", "check the OTEL_* variables"),
    ],
)
def test_what_keeps_it_off(endpoint, monkeypatch, caplog, name, value, said):
    monkeypatch.setenv(name, value)
    assert start_tracing("retinue") is None
    assert said in caplog.text and bool(said) == bool(caplog.text)


def test_a_missing_extra_is_named(endpoint, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, "retinue_projection.spans", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    assert start_tracing("retinue") is None
    assert "Install 'retinue[otel]'" in caplog.text


async def test_a_mistyped_header_is_not_logged(endpoint, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "Bearer the-key")
    await start_tracing("retinue").flush()
    assert "OTEL_EXPORTER_OTLP_HEADERS" in caplog.text and "the-key" not in caplog.text


@pytest.mark.parametrize(
    ("header", "is_valid"),
    [
        (f" 00-{IDS}-01 ", True),
        (f"01-{IDS}-01-more", True),
        (f"00-{IDS}-01-more", False),
        (f"ff-{IDS}-01", False),
        (f"00-{IDS.upper()}-01", False),
        (f"00-{IDS[:32]}-{'0' * 16}-01", False),
        (f"00-{IDS}", False),
    ],
)
def test_a_traceparent_is_read_as_the_standard_says(header, is_valid):
    assert traceparent_of({"traceparent": header}) == (f"00-{IDS}-01" if is_valid else None)
