"""A task outlives the console, and whichever service."""

import pytest
from a2a.client import A2AClientError
from a2a.utils import errors

from a2a_server.calling import cancel, data, get, message, read, said, send, start, state, subscribe, text
from retinue.testing import ScriptedReply
from support.scripts import by_agent, calls, told
from support.waiting import open_requests

pytestmark = pytest.mark.slow


@pytest.fixture
def script(models):
    ask = ScriptedReply(pieces=["Let me ", "ask."], calls=[("ask_user", {"question": "Which order?"})])
    steps = [ask, lambda request: calls(("refund", {"order": "A-7" if "A-7" in told(request)[0] else "?"}))]
    models.script = by_agent(clerk=[*steps, lambda request: f"Done: {told(request)[-1]}"])


@pytest.fixture
async def replica(system, capfd):
    """Its process and its URL."""
    async with system.extra_console() as console:
        yield console


async def test_a_task_streams_asks_and_waits_for_an_approval_through_a_kill(system, connect, client, script):
    clerk = await connect("clerk", streaming=True)
    task = await send(clerk, "Refund me")
    assert (state(task), said(task), text(task)) == ("input_required", "Which order?", "Let me ask.")
    other = await send(clerk, "Refund me too")

    events = clerk.send_message(message("A-7", task_id=task.id))
    task = await read(events, until=said)
    assert (state(task), said(task)) == ("working", "The work waits for a person.")
    await system.kill("console")
    with pytest.raises(A2AClientError):
        await read(events, task)
    await system.ready()

    task = await read(events := subscribe(clerk, task), until=bool)
    assert (state(task), said(task), text(task)) == ("working", "The work waits for a person.", "Let me ask.")
    await client.approve((await open_requests(client, task.id))[0].id)
    task = await read(events, task)
    assert (state(task), text(task)) == ("completed", "Done: refunded A-7")
    assert text(await get(clerk, task)) == text(task)

    other = await read(events := subscribe(clerk, other), until=bool)
    assert state(await cancel(clerk, other)) == state(await read(events, other)) == "canceled"
    assert (await client.get(other.id)).status == "aborted"


async def test_replicas_share_a_task_and_one_that_stops_says_so(connect, client, script, replica, capfd):
    process, url = replica
    first, second = await connect("clerk", streaming=True), await connect("clerk", streaming=True, url=url)
    task = await send(first, "Refund me")
    task = await read(events := second.send_message(message("A-7", task_id=task.id)), until=said)
    process.terminate()
    with pytest.raises(errors.InternalError, match="unavailable: The console is stopping"):
        await read(events, task)
    assert process.wait(30) == 0
    assert "Traceback" not in capfd.readouterr().err
    task = await read(events := subscribe(first, task), until=bool)
    await client.approve((await open_requests(client, task.id))[0].id)
    assert text(await read(events, task)) == "Done: refunded A-7"


async def test_a_task_that_is_still_queued_is_found_at_its_own_agent_only(system, connect):
    echo, asker = await connect("echo"), await connect("asker")
    with system.paused("scheduler"):
        task = await start(echo, "Go")
        assert state(task) == state(await get(echo, task)) == "working"
        with pytest.raises(errors.TaskNotFoundError):
            await get(asker, task)
        await anext(events := subscribe(await connect("echo", streaming=True), task))
    assert data(await read(events, task))["task"] == "Go"
