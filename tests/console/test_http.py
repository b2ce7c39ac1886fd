import contextlib
import json

import jsonpatch
import psutil
import pytest

from retinue_cli.commands.up import console_banner
from retinue_console.guards import Guards
from retinue_core.auth.tokens import issue_token, revoke_token
from retinue_core.config.settings import Settings
from retinue_core.service.system_health import read_targets
from retinue_proto import limits, verbs
from retinue_proto.base import RetinueError
from support.waiting import closed, open_requests, until

ACTIONS = [verb.name for verb in verbs.PUBLIC if verb.http == "POST"]


async def events(response):
    lines = response.aiter_lines()
    async for line in lines:
        if line.startswith("event: "):
            yield line.removeprefix("event: "), json.loads((await anext(lines)).removeprefix("data: "))


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


async def token_of(system, person):
    async with system.stores() as stores:
        return await issue_token(stores, person)


async def test_every_call_needs_a_token_and_health_does_not(anonymous, system, owner_token):
    calls = [(verb.http, verb.name) for verb in verbs.PUBLIC if verb.http] + [("POST", "link.create")]
    for method, verb in calls:
        for headers in ({}, bearer("rt_guess"), {"Authorization": "Bearer"}, {"Cookie": f"token={owner_token}"}):
            response = await anonymous.request(method, f"/api/{verb}", headers=headers)
            assert refusal(response) == (401, "forbidden"), (verb, headers)
    assert (await anonymous.get("/readyz")).json() == {"ready": True, "waiting_for": []}
    assert (await anonymous.get("/healthz")).json() == {"healthy": True}
    targets = (await anonymous.get("/targets")).json()
    assert {t["labels"]["service"]: f"http://{t['targets'][0]}/metrics" for t in targets} == system.runtime.metrics
    assert system.metric("console", "retinue_console_responses_total", status="401") >= len(calls)


def test_the_console_has_no_credentials_and_the_services_know_its_address(system):
    environments = {name: psutil.Process(pid).environ() for name, pid in system.runtime.pids.items()}
    assert (system.data / "service.password").read_text() not in str(environments["console"])
    assert environments["approvals"]["RETINUE_CONSOLE_URL"] == system.runtime.http_url


async def test_foreign_hosts_and_other_sites_are_refused(http, system):
    for host, status in [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("OPS.example", 200),
        ("other.example:8443", 200),
        ("evil.example", 403),
        ("localhost.evil.example", 403),
        ("evil.example@localhost", 403),
    ]:
        for path in ("/", "/targets", "/api/token.check"):
            assert (await http.get(path, headers={"Host": host})).status_code == status, (host, path)
    for headers, status in [
        ({"Origin": system.runtime.http_url, "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "https://ops.example", "Host": "ops.example"}, 200),
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ]:
        assert (await http.post("/api/link.create", headers=headers)).status_code == status, headers
    page = await http.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert (page.status_code, page.headers["Referrer-Policy"]) == (200, "no-referrer")
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
    assert (await http.get("/%2e%2e/app.py")).status_code == 404


async def test_bad_calls_are_refused_and_change_nothing(http, client, system, name):
    await client.delegate("payer", "Pay", session=name)
    [request] = await open_requests(client, name)
    approve = {"id": request.id, "decision": "approve"}
    for verb in (*ACTIONS, "link.create", "link.redeem"):
        assert refusal(await http.get(f"/api/{verb}", params={"session": name} | approve)) == (405, "invalid")

    async def too_long():
        for _ in range(limits.CONSOLE_BODY_BYTES // limits.KIB + 1):
            yield b" " * limits.KIB

    intern = bearer(await token_of(system, "intern"))
    for options, expected in [
        ({"content": too_long()}, (413, "oversized")),
        ({"content": b"{"}, (400, "invalid")),
        ({"content": b'{"id": "\xff"}'}, (400, "invalid")),
        ({"content": b'{"answer": ' + b"[" * 100_000}, (400, "invalid")),
        ({"json": approve | {"agrs": {}}}, (400, "invalid")),
        ({"json": approve | {"token": "another"}}, (400, "invalid")),
        ({"json": approve | {"args": {"amount": "all"}}}, (400, "invalid")),
        ({"json": approve, "headers": intern}, (403, "forbidden")),
    ]:
        assert refusal(await http.post("/api/inbox.decide", **options)) == expected, options
    for path, expected in [
        ("sessions.list?limit=many", (400, "invalid")),
        ("session.get?session=nobody", (404, "unknown_session")),
        ("graph.watch?session=a.b", (400, "invalid")),
        (f"task.describe?session={name}&ids=1,99", (404, "unknown_task")),
        ("session.origin", (404, "missing")),
    ]:
        assert refusal(await http.get(f"/api/{path}")) == expected, path
    assert (await http.get("/api/inbox.list", params={"session": name}, headers=intern)).json() == {"requests": []}
    assert (await http.post("/api/inbox.decide", json=approve)).json()["by"] == "owner"
    assert refusal(await http.post("/api/inbox.decide", json=approve)) == (409, "already_decided")


async def test_frames_have_no_gap_and_lead_to_the_empty_graph(http, client, name):
    async with http.stream("GET", "/api/graph.watch", params={"session": name}) as response:
        assert response.headers["Content-Type"] == "text/event-stream"
        stream = events(response)
        assert await anext(stream) == ("graph", {"seq": 0, "value": {"tasks": {}}})
        await client.delegate("wide", "3", session=name)
        *frames, last = [event async for event in stream]
    graph, seq, seen = {"tasks": {}}, 0, set()
    for kind, frame in frames:
        assert (kind, frame["prev"]) == ("frame", seq)
        graph, seq = jsonpatch.apply_patch(graph, frame["ops"]), frame["seq"]
        seen |= graph["tasks"].keys()
    assert (graph, seen, last) == ({"tasks": {}}, {"1", "2", "3", "4"}, ("end", {"seq": seq}))

    history = (await http.get("/api/session.history", params={"session": name, "task": 3})).json()["events"]
    assert [(event["task"], event["event"]) for event in (history[0], history[-1])] == [
        (3, "created"),
        (3, "completed"),
    ]
    assert {event["task"] for event in history} == {3}
    described = await http.get("/api/task.describe", params={"session": name, "ids": "2,3", "results": "false"})
    assert [(task["result"], task["result_omitted"]) for task in described.json()["tasks"]] == [(None, True)] * 2


async def test_streams_are_bounded_and_end_with_their_token(anonymous, system, name):
    token = await token_of(system, "manager")
    anonymous.headers.update(bearer(token))
    code = (await anonymous.post("/api/link.create")).json()["code"]
    path = f"/api/graph.watch?session={name}"
    async with contextlib.AsyncExitStack() as stack:
        opened = [
            await stack.enter_async_context(anonymous.stream("GET", path)) for _ in range(limits.STREAMS_PER_PERSON)
        ]
        assert refusal(await anonymous.get(path)) == (429, "too_many")
        await opened.pop().aclose()
        await until(lambda: system.metric("console", "retinue_console_streams") == len(opened))
        async with system.stores() as stores:
            await revoke_token(stores, token)
        assert refusal(await anonymous.get("/api/sessions.list")) == (401, "forbidden")
        assert refusal(await anonymous.post("/api/link.redeem", json={"code": code})) == (401, "forbidden")
        for response in opened:
            [_, (kind, error)] = [event async for event in events(response)]
            assert (kind, error["code"]) == ("error", "forbidden")
    await until(lambda: system.metric("projection", "retinue_watchers") == 0)


async def test_a_link_works_once_and_no_secret_is_logged(anonymous, system, owner_token):
    address, _, code = json.loads(system.command("console", "--json").stdout)["url"].partition("/#/sign-in/")
    assert (address, owner_token in code) == (system.runtime.http_url, False)
    first, second = [await anonymous.post("/api/link.redeem", json={"code": code}) for _ in range(2)]
    assert (first.json(), first.headers["Cache-Control"]) == ({"person": "owner", "token": owner_token}, "no-store")
    assert refusal(second) == (401, "forbidden")
    written = system.output + "".join(log.read_text() for log in (system.data / "logs").iterdir())
    assert "retinue console --data" in system.output
    assert not [secret for secret in (owner_token, code, "sign-in/") if secret in written]


async def test_who_controlled_a_session_is_logged(http, client, system, name):
    await client.delegate("payer", "Pay", session=name)
    assert (await http.post("/api/session.abort", json={"session": name})).status_code == 200
    await closed(client, name)
    log = system.data / "logs" / "console.log"
    [line] = await until(lambda: [line for line in log.read_text().splitlines() if name in line])
    assert json.loads(line).items() >= {"verb": "session.abort", "person": "owner", "on": name}.items()


def test_a_wrong_setting_is_named():
    with pytest.raises(RetinueError, match="RETINUE_CONSOLE_ALLOWED_HOSTS"):
        Guards(None, Settings(console_allowed_hosts="https://ops.example/"))
    with pytest.raises(RetinueError, match="RETINUE_CONSOLE_TARGETS"):
        read_targets("scheduler=ops.example")


async def test_up_prints_a_link_on_a_terminal(system, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    said = await console_banner(Settings(data=str(system.data)), system.runtime)
    assert f"{system.runtime.http_url}/#/sign-in/" in said
