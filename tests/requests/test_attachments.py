"""A request's context, labels and priority, and the bodies that count as a brief."""

import hashlib
import json

import httpx2
import pytest

from retinue_core.bus.calls import ask
from retinue_proto import limits, verbs
from retinue_proto.api import SessionRequest
from support.asking import origin, refusal

CONTEXT = {"user": "Åse-confidential", "scopes": [1, None]}


async def test_every_way_in_carries_them_and_a_retry_inherits_them(client, plain, stores, name):
    labels = {"tenant": name, "é'\"": "ü ; --"}
    headers = {"retinue-context": json.dumps(CONTEXT, ensure_ascii=False), "Retinue-Labels": json.dumps(labels)}
    headers["Retinue-Priority"] = "low"
    given = {"gate": name, "amount": 1}
    sessions = [
        (await client.run("payer", name, context=CONTEXT, labels=labels, priority="low")).session,
        await client.start_mission("refund", given, context=CONTEXT, labels=labels, priority="low"),
        await plain.publish("retinue.delegate.payer", name.encode(), headers),
        await plain.publish("retinue.mission.refund", json.dumps(given).encode(), headers),
    ]
    for session in sessions:
        assert (await client.result(session)).status == "failed"
    for session in [*sessions, await client.retry(sessions[0])]:
        summary = await client.summary(session)
        assert (summary.labels, summary.priority) == (labels, "low")
        assert json.loads((await origin(stores, session)).context) == CONTEXT
    assert (await client.summary(await client.retry(sessions[1], priority="high"))).priority == "high"

    for verb in ("session.get", "session.describe", "session.why", "session.history", "session.receipt", "graph.get"):
        assert "confidential" not in json.dumps(await plain.api(verb, session=sessions[0]))
    for verb in ("sessions.list", "results.list"):
        assert "confidential" not in json.dumps(await plain.api(verb))


async def test_they_are_part_of_a_request_only_when_given(client, plain, stores, name):
    await client.run("echo", "Go", session=name)
    standing = await ask(stores.bus, verbs.SESSION_STANDING, SessionRequest(name))
    assert standing.fingerprint == hashlib.sha256(b'["delegate","echo",{"task":"Go"}]').digest()[:16]  # As in format 1.
    await client.delegate("echo", "Go", session=name, context={}, labels={}, priority="normal")
    for other in ({"context": {"a": 1}}, {"labels": {"a": "1"}}, {"priority": "high"}):
        assert (await refusal(client.delegate("echo", "Go", session=name, **other))).code == "conflict"

    headers = {"Retinue-Session": f"{name}-2", "Retinue-Context": '{"b": 2, "a": 1}'}
    await plain.run("retinue.delegate.echo", b"Go", headers, session=f"{name}-2")
    await client.delegate("echo", "Go", session=f"{name}-2", context={"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("field", "value", "code", "said"),
    [
        ("context", {"a": "x" * limits.CONTEXT_BYTES}, "oversized", "The context is"),
        ("context", [1], "invalid", "ontext"),
        ("labels", {str(n): "" for n in range(limits.LABELS + 1)}, "invalid", "17 labels"),
        ("labels", {"a": 1}, "invalid", "abels"),
        ("labels", {" ": "x"}, "invalid", "A label's key"),
        ("labels", {"é" * limits.LABEL_KEY_BYTES: "x"}, "invalid", "A label's key"),
        ("labels", {"a": "x" * (limits.LABEL_VALUE_BYTES + 1)}, "invalid", "The label 'a'"),
        ("priority", "urgent", "invalid", "riority"),
    ],
    ids=range(8),
)
async def test_bad_ones_are_refused(plain, field, value, code, said):
    replies = [
        await plain.api("delegate", agent="echo", input="Go", **{field: value}),
        await plain.api("mission.compile", mission="refund", **{field: value}),
        await plain.run("retinue.delegate.echo", b"Go", {f"Retinue-{field.title()}": json.dumps(value)}),
    ]
    assert [(reply["error"]["code"], said in reply["error"]["message"]) for reply in replies] == [(code, True)] * 3


async def test_sessions_are_listed_by_their_labels(client, system, name):
    async def listed(status=None, **options):
        return [summary.session for summary in (await client.sessions(status, **options)).sessions]

    both, one = {"tenant": name, "tier": "gold"}, {"tenant": name}
    first = (await client.run("echo", "Go", labels=both)).session
    second = (await client.run("payer", name, labels=one | {"tier": "tin"})).session
    await client.run("echo", "Go", labels={"tenant": "another", "tier": "gold"})
    assert await listed(labels=one) == [second, first]
    assert await listed(labels=both) == await listed("completed", labels=one) == [first]
    assert await listed(labels=one, before=(await client.sessions(labels=one, limit=1)).cursor) == [first]

    headers = {"Authorization": f"Bearer {(system.data / 'owner.token').read_text()}"}
    async with httpx2.AsyncClient(base_url=system.runtime.http_url, headers=headers, trust_env=False) as http:
        page = (await http.get("/api/sessions.list", params={"labels": json.dumps(both)})).json()
        assert [(summary["session"], summary["labels"]) for summary in page["sessions"]] == [(first, both)]
        assert (await http.get("/api/sessions.list", params={"labels": "tier"})).status_code == 400


async def test_text_that_happens_to_be_json_is_a_task(plain):
    for text in ("42", "true", "3.50", "-1e999", "9" * 40):
        assert (await plain.run("retinue.delegate.echo", text.encode()))["result"] == text
