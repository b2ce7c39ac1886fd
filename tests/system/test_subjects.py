"""The public subjects, from a client that imports nothing of Retinue."""

import json

import jsonpatch
import nats.errors
import pytest

from support.plain import EMPTY, receive
from support.waiting import until

NODE_FIELDS = {"id", "kind", "conversationId", "background", "abortRequested", "state", "conversations"}
MIB = 2**20


def named(session):
    return {"Retinue-Session": session}


async def test_a_brief_gives_frames_that_rebuild_the_graph_and_then_a_result(plain, name):
    frames = await plain.listen(f"retinue.graph.{name}")
    brief = {
        "task": 'return [o.result["task"] for o in await ctx.join(ctx.delegate("echo", str(n)) for n in range(70))]'
    }
    result = await plain.run("retinue.delegate.script", json.dumps(brief).encode(), named(name), name)
    assert set(result) == {"session", "status", "result", "error", "usage"}
    assert (result["status"], result["result"]) == ("completed", [str(n) for n in range(70)])

    graph, seq, sizes = EMPTY, 0, []
    while not sizes or graph["tasks"]:
        frame = await receive(frames)
        assert set(frame) == {"session", "seq", "prev", "ops", "value"}
        assert frame["prev"] == seq < frame["seq"]
        graph, seq = jsonpatch.apply_patch(graph, frame["ops"]), frame["seq"]
        sizes.append(len(graph["tasks"]))
        assert frame["value"] == (graph if sizes[-1] <= 64 else None)
        for key, node in graph["tasks"].items():
            assert set(node) == NODE_FIELDS | ({"owner"} if key != "1" else set())
    assert max(sizes) == 71
    assert await plain.api("graph.get", session=name) == {"seq": seq, "value": EMPTY}
    assert await plain.api("session.get", session=name) == result


@pytest.mark.parametrize(
    ("body", "task"),
    [
        (b"Plain text", "Plain text"),
        (b'"A JSON string"', "A JSON string"),
        (b'{"task": "An object", "constraints": "Lone", "evidence": null, "deliverable": null}', "An object"),
        (b'\xef\xbb\xbf{"task": "With a BOM"}\r\n', "With a BOM"),
        (b"[urgent] Fix it", "[urgent] Fix it"),
        (b'"Why?" she asked', '"Why?" she asked'),
        ("検証して".encode(), "検証して"),
    ],
)
async def test_every_form_of_a_brief(plain, body, task):
    assert (await plain.run("retinue.delegate.echo", body))["result"]["task"] == task


@pytest.mark.parametrize(
    ("subject", "body", "code"),
    [
        ("delegate.echo", b"\xff\xfe\x00garbage\x80", "invalid"),
        ("delegate.echo", b"\x00\x01\x02", "invalid"),
        ("delegate.echo", b"", "invalid"),
        ("delegate.echo", b" \n", "invalid"),
        ("delegate.echo", b'{"task": "cut', "invalid"),
        ("delegate.echo", b'{"task": "\\ud800"}', "invalid"),
        ("delegate.echo", b"[" * 100_000, "invalid"),
        ("delegate.echo", b"null", "invalid"),
        ("delegate.echo", b'{"task": 5}', "invalid"),
        ("delegate.echo", b'{"task": "Go", "constraint": "x"}', "invalid"),
        ("delegate.echo", json.dumps({"task": "Go", "constraints": ["x"] * 65}).encode(), "invalid"),
        (
            "delegate.echo",
            json.dumps({"task": "Go", "evidence": [{"source_id": "policy", "revision": "r1"}] * 2}).encode(),
            "invalid",
        ),
        ("delegate.roomy", b"x" * MIB, "oversized"),
        ("delegate.echo", b"x" * (64 * 1024 + 1), "oversized"),
        (
            "delegate.tight",
            json.dumps({"task": "x" * 20, "evidence": {"source_id": "policy", "revision": "r1"}}).encode(),
            "oversized",
        ),
        ("delegate.echo", b'{"task": "Go", "evidence": [{"source_id": "nothing", "revision": "r1"}]}', "missing"),
        ("delegate.script", b'{"task": "Go", "evidence": [{"source_id": "secret", "revision": "r1"}]}', "missing"),
        ("delegate.echo", b'{"task": "Go", "evidence": [{"source_id": "policy", "revision": "r9"}]}', "stale"),
        ("delegate.ecko", b"Go", "unknown_agent"),
        ("mission.review", b"", "invalid"),
        ("mission.review", b'{"topic": 7}', "invalid"),
        ("mission.revue", b"{}", "unknown_mission"),
    ],
    ids=lambda value: repr(value[:30]),
)
async def test_a_bad_request_is_refused_with_a_code_and_the_next_one_runs(plain, subject, body, code):
    result = await plain.run(f"retinue.{subject}", body)
    assert (result["status"], result["error"]["code"]) == ("refused", code)
    assert await plain.api("session.get", session=result["session"]) == result
    assert (await plain.run("retinue.delegate.echo", b"Next"))["status"] == "completed"


async def test_a_brief_one_byte_under_the_limit_arrives_whole(plain):
    task = ('é"\n' * MIB)[: (MIB // 4 - 1) * 3] + "end"
    assert len(task.encode()) == MIB - 1
    assert (await plain.run("retinue.delegate.roomy", task.encode()))["result"] == task


async def test_a_publishers_own_status_header_hides_nothing(plain):
    assert (await plain.run("retinue.delegate.echo", b"Go", {"Status": "404"}))["status"] == "completed"


@pytest.mark.parametrize("session", ["s12", "a.b", "a b", "*", "x" * 200])
async def test_a_bad_session_id_is_refused_under_the_assigned_one(plain, session):
    assert (await plain.run("retinue.delegate.echo", b"Go", named(session)))["error"]["code"] == "invalid"
    assert (await plain.api("delegate", agent="echo", input="Go", session=session))["error"]["code"] == "invalid"


async def test_a_repeat_starts_nothing_and_another_body_is_a_conflict(plain, system, name):
    body = "await ctx.step(write, me, 1); await ctx.step(gate, me); return 'first'"
    await plain.publish("retinue.delegate.script", body.encode(), named(name))
    await until(lambda: system.ledger.read(name))
    results = await plain.listen(f"retinue.result.{name}")
    assert await plain.api("delegate", agent="script", input={"task": body}, session=name) == {"session": name}
    assert (await plain.api("delegate", agent="script", input="2", session=name))["error"]["code"] == "conflict"
    assert (await plain.run("retinue.delegate.script", b"2", named(name)))["error"]["code"] == "conflict"
    system.ledger.open_gate(name)
    assert (await receive(results))["result"] == "first"

    await plain.publish("retinue.delegate.script", body.encode(), named(name))
    await plain.publish("retinue.delegate.script", b"3", named(name))
    assert (await receive(results))["error"]["code"] == "conflict"
    assert (await plain.api("session.get", session=name))["result"] == "first"
    assert system.ledger.read(name) == [1]


async def test_a_stored_revision_never_changes_and_a_session_keeps_the_one_it_cited(plain, name):
    stored = await plain.api("sources.put", source_id=f"{name} / 文書", revision="1", text="Old")
    assert stored == await plain.api("sources.put", source_id=f"{name} / 文書", revision="1", text="Old")
    changed = await plain.api("sources.put", source_id=f"{name} / 文書", revision="1", text="New")
    assert changed["error"]["code"] == "conflict"
    await plain.api("sources.put", source_id=f"{name} / 文書", revision="2", text="New")
    brief = {"task": "Go", "evidence": [{"source_id": f"{name} / 文書", "revision": "1"}]}
    assert (await plain.run("retinue.delegate.echo", json.dumps(brief).encode()))["result"]["evidence"] == ["Old"]


@pytest.mark.parametrize(
    ("verb", "body", "code"),
    [
        ("delegate", b"nonsense", "invalid"),
        ("delegate", b'{"agent": "echo"}', "invalid"),
        ("delegate", b'{"agent": "echo", "input": "Go", "sesion": "a"}', "invalid"),
        ("delegate", b'{"agent": "ecko", "input": "Go"}', "unknown_agent"),
        ("mission.compile", b'{"mission": {"name": 5}}', "invalid"),
        ("session.get", b'{"session": "never"}', "unknown_session"),
        ("session.abort", b'{"session": "never"}', "unknown_session"),
        ("graph.get", b'{"session": "never"}', "unknown_session"),
        ("graph.watch", b'{"session": "a", "inbox": "retinue.result.a"}', "invalid"),
        ("results.list", b'{"after": "soon"}', "invalid"),
        ("inbox.list", b'{"token": "guess"}', "forbidden"),
    ],
)
async def test_a_failed_call_is_an_error_with_a_code(plain, verb, body, code):
    reply = json.loads((await plain.nats.request(f"retinue.api.{verb}", body, timeout=10)).data)
    assert reply["error"]["code"] == code
    assert reply["error"]["message"]


async def test_a_plain_client_has_no_jetstream(plain):
    with pytest.raises((nats.errors.TimeoutError, nats.errors.NoRespondersError)):
        await plain.nats.request("$JS.API.STREAM.INFO.COMMITS", b"", timeout=0.3)


async def test_every_service_has_metrics_and_none_is_labelled_by_session(plain, system, name):
    before = system.metric("compiler", "retinue_requests_total", kind="delegate", outcome="accepted")
    await plain.run("retinue.delegate.script", b'await ctx.call(repeat, "a", 1)', named(name), name)
    await until(
        lambda: system.metric("compiler", "retinue_requests_total", kind="delegate", outcome="accepted") > before
    )
    assert system.metric("scheduler", "retinue_commits_total") > 0
    assert system.metric("scheduler", "retinue_commit_duration_seconds_count") > 0
    assert system.metric("worker", "retinue_step_duration_seconds_count", kind="tool") > 0
    pages = [system.scrape(service) for service in system.runtime.metrics]
    assert all("retinue_consumer_lag{stream=" in page and name not in page for page in pages)
    for family in (
        "tasks",
        "watchers",
        "watch_collapses_total",
        "inbox_open",
        "escalations_total",
        "model_tokens_total",
        "model_cost_usd_total",
    ):
        assert any(f"# TYPE retinue_{family} " in page for page in pages), family
