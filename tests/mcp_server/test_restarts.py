"""A call outlives its console, and goes on through another."""

import asyncio
import contextlib

import httpx2
import pytest
from mcp import MCPError

from mcp_server.clients import HANDSHAKE, NEWEST, Progress, User, each_version, http_client
from support.waiting import open_requests, until

pytestmark = pytest.mark.slow
WAITS = "The work waits for a person."


@contextlib.asynccontextmanager
async def replica(system, **env):
    async with system.extra_console(**env) as (process, url):
        yield process, f"{url}/mcp"


async def refund_until_approval(mcp):
    progress = Progress()
    call = asyncio.create_task(mcp.call_tool("clerk", {"task": "Refund"}, progress_callback=progress))
    await until(lambda: WAITS in progress)
    assert "Let me look." in "".join(progress)
    return call, progress.session


@each_version
async def test_a_delegation_streams_asks_and_waits_for_an_approval_through_a_kill(system, connect, version, client):
    async def once_ready(request):
        await system.ready()

    async with connect(version, "shop", user=User("A-7"), before_request=[once_ready]) as mcp:
        call, session = await refund_until_approval(mcp)
        await system.kill("console")
        if version == NEWEST:  # It has no resumption. The earlier version's client resumes by itself.
            with pytest.raises(MCPError):
                await call
            call = asyncio.create_task(mcp.call_tool("retinue_status", {"session": session}))
        await client.approve((await open_requests(client, session))[0].id)
        told = (await call).structured_content
    assert (told["session"], told["status"]) == (session, "completed") and "A-7" in told["result"]


async def test_requests_may_each_go_to_another_console_and_one_that_stops_aborts_nothing(system, connect, client):
    async with replica(system) as (process, url):

        async def to_replica_unless_it_starts(request):
            if b'"clerk"' not in request.content or b"requestState" in request.content:
                request.url = httpx2.URL(url)

        for version in (NEWEST, HANDSHAKE):
            async with connect(version, user=User("A-7"), before_request=[to_replica_unless_it_starts]) as mcp:
                call, session = await refund_until_approval(mcp)
                call.cancel()
                assert (await client.result(session)).status == "aborted"

        async with (
            connect(NEWEST, at=url, user=User("A-7")) as new,
            connect(HANDSHAKE, at=url, user=User("A-7")) as old,
        ):
            await asyncio.gather(new.list_tools(), old.list_tools())
            calls = [(await refund_until_approval(mcp))[0] for mcp in (new, old)]
            # With no progress to send, this one's response has not begun.
            calls.append(asyncio.create_task(new.call_tool("clerk", {"task": "Refund"})))
            await until(lambda: three_approvals(client))
            process.terminate()
            cut_off = [(await call).structured_content for call in calls]

    async with connect() as mcp:
        for told in cut_off:
            assert told["error"]["code"] == "unavailable"
            await client.approve((await open_requests(client, told["session"]))[0].id)
            ended = await mcp.call_tool("retinue_status", {"session": told["session"]})
            assert ended.structured_content["status"] == "completed"


async def three_approvals(client):
    return sum(request.kind == "approval" for request in await client.inbox()) == 3


async def test_without_the_extra_the_console_works_and_names_it(system, tokens, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules.update(mcp=None, mcp_types=None)\n")
    async with replica(system, PYTHONPATH=str(tmp_path)) as (_, url), http_client(tokens["owner"]) as http:
        assert "pip install 'retinue[mcp]'" in (await http.post(url, json={})).json()["error"]["message"]
        assert (await http.get(url.replace("/mcp", "/api/agents.list"))).status_code == 200
