"""What the official client does not show: the HTTP of the versions with a handshake, and refusals."""

import json

import pytest

from mcp_server.clients import HANDSHAKE, http_client
from support.waiting import open_requests

pytestmark = pytest.mark.slow


def rpc(id=None, **fields):
    return {"jsonrpc": "2.0", **({} if id is None else {"id": id}), **fields}


def call(id, tool, **arguments):
    return rpc(id, method="tools/call", params={"name": tool, "arguments": arguments, "_meta": {"progressToken": id}})


async def events(response):
    async for line in response.aiter_lines():
        if line.startswith("data: {"):
            yield json.loads(line.removeprefix("data: "))


async def first(messages, key, value=None):
    return await anext(message async for message in messages if key in message and value in (None, message[key]))


async def outcome(response):
    return (await first(events(response), "result"))["result"]["structuredContent"]


async def initialize(http, url, version=HANDSHAKE, **capabilities):
    http.headers.pop("mcp-session-id", None)
    params = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": {"name": "test", "version": "1"}}
    response = await http.post(url, json=rpc(0, method="initialize", params=params))
    assert (await first(events(response), "result"))["result"]["protocolVersion"] == version
    http.headers.update({"mcp-session-id": response.headers["mcp-session-id"], "mcp-protocol-version": version})


@pytest.fixture
async def http(tokens):
    async with http_client(tokens["shop"]) as opened:
        yield opened


@pytest.mark.parametrize("version", ["2025-03-26", "2025-06-18", HANDSHAKE])
async def test_a_repeated_request_starts_once(http, url, version):
    await initialize(http, url, version)
    response = await http.post(url, json=call(1, "echo", task="Go"))
    assert ("data: \r\n" in response.text) == (version == HANDSHAKE), "Earlier clients fail on an empty event"
    session = (await outcome(response))["session"]
    assert (await outcome(await http.post(url, json=call(1, "echo", task="Go"))))["session"] == session
    assert (await outcome(await http.post(url, json=call(1, "echo", task="Else"))))["error"]["code"] == "conflict"
    assert (await outcome(await http.post(url, json=call(2, "echo", task="Go"))))["session"] != session
    await initialize(http, url, version)
    assert (await outcome(await http.post(url, json=call(1, "echo", task="Go"))))["session"] != session


async def test_a_lost_connection_aborts_nothing_and_only_the_caller_can_answer_or_cancel(http, url, tokens, client):
    await initialize(http, url, elicitation={})
    async with http.stream("POST", url, json=call(1, "asker", task="Size")) as response:
        messages = events(response)
        started = (await first(messages, "method", "notifications/progress"))["params"]["_meta"]["retinue/event"]
        form = (await first(messages, "method", "elicitation/create"))["id"]

    def answering(**content):
        return rpc(form, result={"action": "accept", "content": content})

    rival = {"Authorization": f"Bearer {tokens['rival']}"}
    assert (await http.post(url, json=answering(answer="mine"), headers=rival)).status_code == 400
    await http.post(url, json=rpc(method="notifications/cancelled", params={"requestId": 1}), headers=rival)
    assert "`answer` is missing" in (await http.post(url, json=answering(size=1))).json()["error"]["message"]
    assert (await http.post(url, json=answering(answer="42"))).status_code == 202
    assert (await client.result(started["session"])).result == ["42"]


async def test_a_form_is_withdrawn_once_somebody_else_has_answered(http, url, client):
    await initialize(http, url, elicitation={"form": {}})
    async with http.stream("POST", url, json=call(1, "asker", task="Size")) as response:
        messages = events(response)
        form = (await first(messages, "method", "elicitation/create"))["id"]
        await client.answer((await open_requests(client, form.partition("/")[0]))[0].id, "9")
        assert (await first(messages, "method", "notifications/cancelled"))["params"] == {"requestId": form}
        assert (await first(messages, "result"))["result"]["structuredContent"]["result"] == ["9"]


async def test_a_revoked_token_ends_a_call_with_its_session(url, system, client):
    async with http_client(token := system.token("shop")) as http:
        await initialize(http, url, elicitation={})
        async with http.stream("POST", url, json=call(1, "asker", task="Size")) as response:
            messages = events(response)
            await first(messages, "method", "elicitation/create")
            assert system.command("token", "--revoke", token).returncode == 0
            [last] = [message async for message in messages if "result" in message]
    told = last["result"]["structuredContent"]
    assert told["error"]["code"] == "forbidden" and (await client.get(told["session"])).status == "live"
    await client.abort(told["session"])


async def test_bad_requests_are_refused_in_json_rpc(http, url):
    ping = rpc(1, method="ping")
    for status, words, response in [
        (401, "retinue token", await http.post(url, json=ping, headers={"Authorization": ""})),
        (400, "takes only `wait`", await http.post(f"{url}?wait=soon", json=ping)),
        (400, "takes only `wait`", await http.post(f"{url}?wait=1e9", json=ping)),
        (400, "takes only `wait`", await http.post(f"{url}?wiat=1", json=ping)),
        (400, "Parse error", await http.post(url, content=b"[" * 5000, headers={"Content-Type": "application/json"})),
        (400, "Last-Event-ID", await http.get(url, headers={"Last-Event-ID": "7"})),
        (404, "no session", await http.post(url, json=rpc("a/b", result={}))),
        (405, "Not Allowed", await http.get(url)),
        (413, "Send less", await http.post(url, content=b" " * 1_100_000)),
    ]:
        assert (response.status_code, response.json()["jsonrpc"]) == (status, "2.0"), words
        assert words in response.json()["error"]["message"]
        assert ("www-authenticate" in response.headers) == (status == 401)
    assert (await http.post(url, json=ping, headers={"Origin": "http://other.example"})).status_code == 403
