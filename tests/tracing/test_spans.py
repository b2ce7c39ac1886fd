"""Spans from a real system, to an OTLP receiver on loopback."""

import secrets
import threading
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from retinue.testing import ScriptedModelServer, ScriptedReply
from support.receiver import Receiver
from support.system import BreakableSystem
from support.waiting import open_requests, until

CALLER = "00f067aa0ba902b7"
ERROR = 2


@pytest.fixture(scope="session")
def collector():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def system(collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "20", "NO_PROXY": "127.0.0.1"}
    reply = ScriptedReply("a private reply", input_tokens=30, output_tokens=4)
    with (
        ScriptedModelServer(lambda request: reply) as server,
        BreakableSystem(Path(__file__).parent / "project", env=env, model_server=server) as running,
    ):
        yield running


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


def exported(collector):
    return [
        batch for post in collector.posts for batch in ExportTraceServiceRequest.FromString(post.body).resource_spans
    ]


def spans_of(collector, session):
    spans = (span for batch in exported(collector) for scope in batch.scope_spans for span in scope.spans)
    return [span for span in spans if attributes(span)["retinue.session"] == session]


async def root_of(collector, session):
    [root] = await until(lambda: [s for s in spans_of(collector, session) if attributes(s)["retinue.task.id"] == 1])
    return root


async def test_the_whole_tree_continues_the_callers_trace_and_a_rebuild_gives_the_same(system, client, collector, name):
    trace = secrets.token_hex(16)
    await client.delegate("lead", "a private task", session=name, traceparent=f"00-{trace}-{CALLER}-01")
    [request] = await open_requests(client, name)
    await client.approve(request.id, note="a private note")
    await root_of(collector, name)
    spans = {span.name: span for span in spans_of(collector, name)}
    names = {span.span_id.hex(): span.name for span in spans.values()} | {CALLER: "caller"}
    assert {span.name: names[span.parent_span_id.hex()] for span in spans.values()} == {
        "invoke_agent lead": "caller",
        "invoke_agent writer": "invoke_agent lead",
        "execute_tool refund": "invoke_agent lead",
        "approval refund": "execute_tool refund",
    }
    root = spans["invoke_agent lead"]
    for span in spans.values():
        assert span.trace_id.hex() == trace
        assert root.start_time_unix_nano <= span.start_time_unix_nano < span.end_time_unix_nano
        assert span.end_time_unix_nano <= root.end_time_unix_nano
    writer, call = attributes(spans["invoke_agent writer"]), spans["execute_tool refund"]
    assert (writer["gen_ai.usage.input_tokens"], writer["gen_ai.usage.output_tokens"]) == (30, 4)
    assert (writer["gen_ai.provider.name"], "gen_ai.request.model" in attributes(root)) == ("openai", False)
    assert writer["gen_ai.request.model"] == "plain"
    assert writer["retinue.usage.cost_usd"] == attributes(root)["retinue.session.cost_usd"] == pytest.approx(0.038)
    assert (call.status.code, attributes(call)["error.type"], root.status.code) == (ERROR, "exception", 0)
    assert attributes(spans["approval refund"])["retinue.request.decision"] == "approve"
    assert attributes(exported(collector)[0].resource)["service.name"] == "retinue"
    assert not [post for post in collector.posts if b"private" in post.body or post.path != "/v1/traces"]

    with system.down("projection"):
        for file in system.data.glob("projection.db*"):
            file.unlink()
    await until(lambda: len(spans_of(collector, name)) == 8)
    assert spans_of(collector, name)[4:] == spans_of(collector, name)[:4]


@pytest.mark.slow
async def test_a_session_keeps_its_trace_across_a_restart(system, client, collector, name):
    trace = secrets.token_hex(16)
    await client.delegate("lead", "Go", session=name, traceparent=f"00-{trace}-{CALLER}-01")
    [request] = await open_requests(client, name)
    await client.sessions()  # Which stores what the projection has folded.
    await system.kill("projection")
    await client.reject(request.id)
    assert (await root_of(collector, name)).trace_id.hex() == trace


async def test_each_way_in_takes_the_header(plain, client, collector, name):
    trace = secrets.token_hex(16)
    parent = f"00-{trace}-{CALLER}-01"
    for session in [
        await plain.publish("retinue.delegate.echo", b"Hi", {"traceparent": parent}),
        await plain.publish("retinue.mission.greet", b"{}", {"Traceparent": parent}),
        await client.start_mission("greet", traceparent=parent),
    ]:
        root = await root_of(collector, session)
        assert (root.trace_id.hex(), root.parent_span_id.hex()) == (trace, CALLER)


async def test_an_invalid_header_is_ignored_and_an_unsampled_one_obeyed(plain, client, collector):
    unsampled = await client.run("echo", "Hi", traceparent=f"00-{secrets.token_hex(16)}-{CALLER}-00")
    sessions = [
        await plain.publish("retinue.delegate.echo", b"Hi", {"traceparent": f"00-{'0' * 32}-{CALLER}-01"}),
        await client.delegate("echo", "Hi", traceparent="two\r\nlines"),
    ]
    first, second = [await root_of(collector, session) for session in sessions]
    assert first.parent_span_id == second.parent_span_id == b""
    assert first.trace_id != second.trace_id
    assert (unsampled.result, spans_of(collector, unsampled.session)) == ("Hi", [])


async def test_a_collector_that_hangs_holds_up_no_work(client, collector):
    hangs, released = threading.Event(), threading.Event()

    def hang(body):
        hangs.set()
        released.wait(30)
        return 200, {}

    with collector.answering(hang):
        await client.run("echo", "First")
        await until(hangs.is_set)
        second = await client.run("echo", "Second")
        assert (second.result, spans_of(collector, second.session)) == ("Second", [])
        released.set()
    assert (await root_of(collector, second.session)).name == "invoke_agent echo"


async def test_a_model_with_no_price_is_said_to_be_unpriced(client, collector):
    for agent, unpriced in ("writer", ()), ("amateur", ("homegrown",)):
        session = (await client.run(agent, "Go")).session
        assert (await client.receipt(session)).summary.unpriced == unpriced
        assert attributes(await root_of(collector, session)).get("retinue.usage.unpriced", False) == bool(unpriced)
