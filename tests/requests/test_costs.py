"""Requests that cost far more than their size, on a real system."""

import asyncio
import json
from pathlib import Path

import psutil
import pytest

from retinue_proto import limits
from support.asking import refusal
from support.plain import flush
from support.system import BreakableSystem

ROWS = {"properties": {"rows": {"items": {"required": ["id", "name", "price"]}}}}
SLOW = {"properties": {"rows": {"items": {"allOf": [{"not": {"const": -n}} for n in range(3000)]}}}}


def mission(schema, **fields):
    step = {"id": "ask", "action": "tool_call", "phase": "gather", "toolName": "whose"}
    return {
        "name": "own",
        "goalTemplate": "Go",
        "inputSchema": schema,
        "plannerConfig": {"plan": {"steps": [step]}},
    } | fields


def peak_bytes(system, service):
    status = Path(f"/proc/{system.runtime.pids[service]}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * limits.KIB


async def test_a_million_mistakes_are_not_collected(client, system):
    before = peak_bytes(system, "compiler")
    error = await refusal(client.start_mission(mission(ROWS), {"rows": [{}] * 300_000}))
    assert (error.code, error.message.endswith('rows[0]: "id" is a required property')) == ("invalid", True)
    assert (await refusal(client.start_mission("refund", [[]] * 2_000_000))).code == "oversized"
    assert peak_bytes(system, "compiler") - before < 200 * limits.MIB


async def test_other_fields_that_are_far_too_long_get_a_plain_answer(client, plain, name):
    assert (await refusal(client.get("s" + "9" * 5000))).code == "unknown_session"
    agents = map(str, range(200_000))
    assert (await refusal(client.put_source(name, "r1", "Text", allowed_agents=agents))).code == "oversized"
    headers = {f"h{n}": "1" for n in range(100_000)}
    reply = await plain.nats.request("retinue.api.sessions.list", b"", timeout=10, headers=headers)
    assert "sessions" in json.loads(reply.data)


async def test_a_mission_that_is_costly_to_compile_is_refused(client):
    patterns = [{"pattern": "(?i)" + r"[\x00-\x{10FFFF}]" * 300 + str(n)} for n in range(200)]
    error = await refusal(client.compile_mission(mission({"allOf": patterns})))
    assert (error.code, "Compiling this mission" in error.message) == ("oversized", True)


async def test_published_requests_pass_one_that_is_costly_unless_they_want_its_id(
    client, plain, system, deployed, name
):
    async with deployed("missions", "refund", input_schema=SLOW):
        await client.start_mission("refund", {"gate": name, "amount": 1, "rows": [1] * 100})
        checkers = psutil.Process(system.runtime.pids["compiler"]).children()
        assert checkers
        for checker in checkers:
            checker.suspend()
        try:
            headers = {"Retinue-Session": name}
            await plain.publish("retinue.mission.refund", json.dumps({"rows": [1] * 100 + [0]}).encode(), headers)
            await plain.publish("retinue.delegate.echo", b"Later", headers)
            assert (await plain.run("retinue.delegate.echo", b"A neighbour"))["status"] == "completed"
            assert (await client.get(name)).status == "live"
        finally:
            for checker in checkers:
                checker.resume()
        assert (await client.result(name)).error.code == "invalid"


@pytest.mark.slow
async def test_a_request_that_takes_long_is_not_delivered_again(client, plain, system, stores, name):
    with system.paused("scheduler"):
        before = (await stores.jetstream.consumer_info("INTAKE", "compiler")).delivered.consumer_seq
        await plain.publish("retinue.delegate.echo", b"Go", {"Retinue-Session": name})
        await asyncio.sleep(limits.REDELIVER_AFTER + 1)  # Only time passing shows that nothing happens.
        assert (await stores.jetstream.consumer_info("INTAKE", "compiler")).delivered.consumer_seq == before + 1
    assert (await client.result(name)).status == "completed"


@pytest.mark.slow
async def test_a_flood_of_reads_of_a_large_result_takes_little_memory(tmp_path):
    (tmp_path / "app.py").write_text(
        "import retinue\napp = retinue.App()\n"
        "@app.agent('long')\nasync def long(ctx, brief): return 'x' * int(brief.task)\n"
    )
    with BreakableSystem(tmp_path) as system:
        async with system.client() as client, system.stores() as stores:
            large = (await client.run("long", "10000000")).session
            before, nats = peak_bytes(system, "projection"), stores.bus.nats
            for _ in range(100):
                await nats.publish("retinue.api.session.get", json.dumps({"session": large}).encode(), "_INBOX.nobody")
            await flush(nats)
            assert len((await client.run("long", "2000000")).result) == 2_000_000
            assert len((await client.get(large)).result) == 10_000_000
        assert peak_bytes(system, "projection") - before < 200 * limits.MIB
