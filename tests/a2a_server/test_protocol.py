"""The protocol's methods, through the official client, on a real system."""

import asyncio
import base64
import threading

import pytest
from a2a import types as wire
from a2a.utils import errors

from a2a_server.calling import cancel, data, get, listed, message, read, said, send, start, state, subscribe, text
from docs.manual import the_block
from retinue.testing import ScriptedReply
from retinue_console.a2a.artifacts import Outputs
from retinue_console.a2a.listing import list_tasks
from retinue_proto import limits
from support.scripts import by_agent, calls
from support.waiting import open_requests, until

pytestmark = pytest.mark.slow
CARD = "/a2a/{}/.well-known/agent-card.json"


async def call(http, name, method, params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return (await http.post(f"/a2a/{name}", json=body, headers={"A2A-Version": "1.0"})).json()


async def test_the_card(http, system):
    card = (await http().get(CARD.format("clerk"), headers={"Host": "localhost"})).json()
    url = f"{system.runtime.http_url}/a2a/clerk"
    assert card["supportedInterfaces"] == [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False, "extendedAgentCard": False}
    assert card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"]["scheme"] == "Bearer"
    assert [(skill["id"], skill["description"]) for skill in card["skills"]] == [("clerk", "Refunds orders.")]


@pytest.mark.parametrize(
    ("person", "name", "status"),
    [
        (None, "echo", 401),
        ("support", "echo", 403),
        ("rival", "clerk", 404),
        ("shop", "hidden", 404),
        ("owner", "hidden", 404),
    ],
)
async def test_only_what_is_exposed_and_allowed_is_there(http, person, name, status):
    assert (await http(person).get(CARD.format(name))).status_code == status
    assert (await http(person).post(f"/a2a/{name}", json={})).status_code == status


@pytest.mark.parametrize("streaming", [False, True])
async def test_text_data_and_files_go_in_and_a_context_is_a_thread(connect, streaming):
    echo = await connect("echo", streaming=streaming)
    file = {"raw": base64.b64encode(b"\x00\xff").decode(), "filename": "two.bin"}
    first = await send(echo, "Grüße", {"data": {"n": [5, 0.5]}}, file)
    assert state(first) == "completed"
    assert data(first) == {"task": "Grüße", "data": "{'n': [5, 0.5]}", "files": {"two.bin": "00ff"}, "earlier": 0}
    second = await send(echo, "Again", context_id=first.context_id)
    assert (second.context_id, data(second)["earlier"]) == (first.context_id, 2)
    assert (await get(echo, first)).artifacts == first.artifacts


async def test_the_manuals_example(system, token, capsys, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    exec(the_block("docs/a2a.md", "a2a", "python").code, names := {})
    await names["ask"](f"{system.runtime.http_url}/a2a/echo", token("shop"), "Hello")
    assert "TASK_STATE_COMPLETED" in capsys.readouterr().out


async def test_a_large_integer_arrives_whole(http, name):
    sent = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": "Go"}, {"data": 2**63 - 1}]}
    reply = await call(http(), "echo", "SendMessage", {"message": sent})
    assert reply["result"]["task"]["artifacts"][0]["parts"][0]["data"]["data"] == str(2**63 - 1)


async def test_small_files_come_out_as_bytes_and_large_ones_by_a_url(connect, http):
    task = await send(await connect("maker", streaming=True), "Make", {"data": [3, limits.A2A_INLINE_BYTES]})
    small, large = (artifact.parts[0] for artifact in task.artifacts[1:])
    assert (small.raw, small.filename, small.media_type) == (b"mmm", "made-3.txt", "text/plain")
    assert (await http().get(large.url)).content == b"m" * limits.A2A_INLINE_BYTES
    assert (await http("rival").get(large.url)).status_code == 404


async def test_a_missions_context_groups_its_runs(connect, name):
    label = await connect("label")
    tasks = [await send(label, part, context_id=name) for part in ("jam", {"data": {"title": "tea"}})]
    assert [data(task) for task in tasks] == [{"label": "JAM"}, {"label": "TEA"}]
    assert [(task.id, task.context_id) for task in (await listed(label, context_id=name)).tasks] == [
        (task.id, name) for task in reversed(tasks)
    ]
    with pytest.raises(errors.InvalidParamsError, match=r"invalid: .*title"):
        await send(label, {"data": {}})


async def test_a_failure_has_its_code_and_message(connect):
    task = await send(await connect("shop/failer", streaming=True), "Go")
    assert (state(task), task.status.message.metadata["code"]) == ("failed", "exception")
    assert "out of paper" in said(task)


async def test_text_is_appended_and_a_reset_takes_it_back(connect, models):
    begun, listening, broken, finish = (threading.Event() for _ in range(4))
    models.script = [
        ScriptedReply(pieces=[begun, "Wait"], calls=[("write", {"title": "x"})]),
        ScriptedReply(pieces=[listening, "Wr", "ong", broken], fault="break"),
        ScriptedReply(pieces=["Ri", "ght", finish, "."]),
    ]
    events = (await connect("talker", streaming=True)).send_message(message("Go"))
    task = await read(events, until=bool)
    begun.set()
    await read(events, task, until=lambda task: text(task) == "Wait")
    listening.set()
    await read(events, task, until=lambda task: text(task) == "Wrong")
    broken.set()
    await read(events, task, until=lambda task: text(task) == "Right")
    finish.set()
    rest = [event async for event in events]
    chunks = [event.artifact_update for event in rest[:-1]]
    assert [(text(wire.Task(artifacts=[c.artifact])), c.append, c.last_chunk) for c in chunks] == [
        (".", True, False),
        ("", True, True),
    ]
    assert state(rest[-1].status_update) == "completed"


async def test_a_repeated_message_takes_effect_once(connect, name):
    asker = await connect("asker")
    first, again = await asyncio.gather(*(send(asker, "Go", message_id=name) for _ in range(2)))
    assert (again.id, state(first), said(first)) == (first.id, "input_required", "First?")
    assert (await listed(asker, context_id=first.context_id)).total_size == 1
    with pytest.raises(errors.InvalidParamsError, match="conflict"):
        await send(asker, "Something else", message_id=name)
    for _ in range(2):
        assert said(await send(asker, "One", task_id=first.id, message_id=f"{name}-1")) == "Second?"
    for _ in range(2):
        assert data(await send(asker, {"data": {"n": 2}}, task_id=first.id, message_id=f"{name}-2")) == [
            "One",
            {"n": 2},
        ]


async def test_a_subscription_outlasts_questions_that_others_answer(connect, client):
    task = await send(await connect("asker"), "Go")
    events = subscribe(await connect("asker", streaming=True), task)
    for question in ("First?", "Second?"):
        task = await read(events, task, until=lambda task, question=question: said(task) == question)
        await client.answer((await open_requests(client, task.id))[0].id, question)
    assert data(await read(events, task)) == ["First?", "Second?"]


@pytest.mark.parametrize("person", ["shop", "owner"])
async def test_no_message_decides_an_approval(connect, client, person):
    payer = await connect("payer", person, streaming=True)
    task = await read(payer.send_message(message("Pay")), until=said)
    assert (state(task), said(task)) == ("working", "The work waits for a person.")
    with pytest.raises(errors.UnsupportedOperationError, match="asks you nothing"):
        await send(payer, "Approved", task_id=task.id)
    assert "secret-order" not in str(await get(payer, task))
    assert [request.kind for request in await client.inbox(task.id)] == ["approval"]
    await cancel(payer, task)


async def test_a_client_that_leaves_frees_its_stream_and_stops_nothing(connect, client, system, name):
    payer = await connect("payer")
    blocking = asyncio.ensure_future(send(payer, "Pay", context_id=name))

    async def tasks():
        return (await listed(payer, context_id=name)).tasks

    [request] = await open_requests(client, (await until(tasks))[0].id)
    assert not blocking.done()
    blocking.cancel()
    await until(lambda: system.metric("console", "retinue_console_streams") == 0)
    await client.approve(request.id)
    assert (await client.result(request.session)).result == "refunded secret-order"


async def test_listing_filters_sorts_by_last_change_and_pages(connect, name):
    asker = await connect("asker")
    asking = await send(asker, "Go", context_id=name)
    waiting, withdrawn = [await start(asker, "Go", context_id=name) for _ in range(2)]
    await cancel(asker, withdrawn)
    asking = await send(asker, "One", task_id=asking.id)

    async def ids(**filters):
        page = await listed(asker, context_id=name, **filters)
        return [task.id for task in page.tasks], page.total_size, page.next_page_token

    found, total, token = await ids(page_size=2)
    assert (found, total) == ([asking.id, withdrawn.id], 3)
    assert await ids(page_size=2, page_token=token) == ([waiting.id], 3, "")
    for status, task in {"INPUT_REQUIRED": asking, "WORKING": waiting, "CANCELED": withdrawn}.items():
        assert await ids(status=f"TASK_STATE_{status}") == ([task.id], 1, "")
    changed = (await get(asker, asking)).status.timestamp
    assert await ids(status_timestamp_after=changed) == ([asking.id], 1, "")
    await cancel(asker, waiting)
    await send(asker, {"data": None}, task_id=asking.id)
    [done] = (await listed(asker, context_id=name, page_size=1, include_artifacts=True)).tasks
    assert data(done) == ["One", None]


async def test_listing_goes_on_from_one_batch_to_the_next(client, name, monkeypatch):
    sessions = [(await client.run("echo", "Go", thread=name)).session for _ in range(5)]
    [offer] = [agent for agent in (await client.agents()).agents if agent.name == "echo"]
    monkeypatch.setattr(limits, "PAGE_ITEMS", 3)
    pages, token = [], None
    while token != "":
        asked = wire.ListTasksRequest(context_id=name, page_size=2, page_token=token)
        pages.append(await list_tasks(Outputs(client, ""), offer, asked))
        token = pages[-1].next_page_token
    assert [task.id for page in pages for task in page.tasks] == sessions[::-1]
    assert [page.total_size for page in pages] == [3, 3, 5]


async def test_a_task_stays_with_its_agent_after_a_hand_off(connect, models):
    models.script = by_agent(talker=[calls(("handoff", {"agent": "clerk"}))], clerk=["Clerk here."])
    talker, clerk = await connect("talker"), await connect("clerk")
    task = await send(talker, "Go")
    assert (
        text(await get(talker, task)) == text(await send(talker, "More", context_id=task.context_id)) == "Clerk here."
    )
    with pytest.raises(errors.TaskNotFoundError):
        await get(clerk, task)
    with pytest.raises(errors.TaskNotFoundError):
        await send(clerk, "More", context_id=task.context_id)


@pytest.mark.parametrize(("person", "other"), [("rival", "asker"), ("shop", "echo"), ("shop", "label")])
async def test_anothers_task_is_as_one_that_does_not_exist(connect, person, other):
    task = await send(asker := await connect("asker"), "Go")
    stranger, unknown = await connect(other, person, streaming=True), wire.Task(id=task.id[:-4] + "none")
    for act in (get, cancel, lambda *both: read(subscribe(*both)), lambda agent, it: send(agent, "Hi", task_id=it.id)):
        told = []
        for each in (task, unknown):
            with pytest.raises(errors.TaskNotFoundError) as refusal:
                await act(stranger, each)
            told.append(str(refusal.value).replace(each.id, "ID"))
        assert told[0] == told[1]
    assert not (await listed(stranger, context_id=task.context_id)).tasks
    assert task.id not in [each.id for each in (await listed(stranger)).tasks]
    assert state(await get(asker, task)) == "input_required"


async def test_a_missions_session_is_no_task_of_the_agent_of_its_name(connect, client):
    run = await client.result(await client.start_mission("echo"))
    with pytest.raises(errors.TaskNotFoundError):
        await get(echo := await connect("echo", "owner"), wire.Task(id=run.session))
    assert run.session not in [task.id for task in (await listed(echo)).tasks]


async def test_callers_share_no_context_message_id_or_file(connect, name):
    file = {"raw": base64.b64encode(name.encode()).decode()}
    ours = await send(await connect("echo"), "Go", file, context_id=name, message_id=name)
    theirs = await send(rival := await connect("echo", "rival"), "Go", context_id=name, message_id=name)
    assert (theirs.id != ours.id, theirs.context_id, data(theirs)["earlier"]) == (True, name, 0)
    [reference] = data(await send(await connect("maker"), "Make", {"data": [7]}))
    with pytest.raises(errors.InvalidParamsError, match="missing"):
        await send(rival, "Read", {"data": reference})


@pytest.mark.parametrize(("first", "second"), [("echo", "asker"), ("echo", "label"), ("label", "echo")])
async def test_a_context_belongs_to_one_agent_or_mission(connect, first, second):
    task = await send(await connect(first), "Go")
    with pytest.raises(errors.TaskNotFoundError, match="has no context"):
        await send(await connect(second), "Go", context_id=task.context_id)


async def test_refusals_are_the_protocols_own(connect, http, system, name):
    echo, client, logged = await connect("echo"), http(), len(system.output)
    ended = await send(echo, "Go", context_id=name)
    push = {"taskId": ended.id, "id": "p", "url": "https://example.com/hook"}

    def sending(*parts, configuration=None, **fields):
        sent = {"messageId": f"{name}-2", "role": "ROLE_USER", "parts": parts or [{"text": "Go"}], **fields}
        return "SendMessage", {"message": sent, "configuration": configuration}

    for (method, params), code in [
        *(((f"{verb}TaskPushNotificationConfig", push), -32003) for verb in ("Create", "Get", "Delete")),
        (("ListTaskPushNotificationConfigs", push), -32003),
        (sending(configuration={"taskPushNotificationConfig": push}), -32003),
        (("GetExtendedAgentCard", {}), -32004),
        (("SubscribeToTask", {"id": ended.id}), -32004),
        (sending(taskId=ended.id), -32004),
        (("CancelTask", {"id": ended.id}), -32002),
        (("GetTask", {"id": "no such.task *" * 30}), -32001),
        (sending({"text": "Read"}, {"url": f"{client.base_url}/healthz"}), -32005),
        (sending(configuration={"acceptedOutputModes": ["image/png"]}), -32005),
        (sending(taskId=ended.id, contextId="other"), -32602),
        (sending(contextId="a.b"), -32602),
        (sending(role="ROLE_AGENT"), -32602),
        (sending(messageId=""), -32602),
        (sending({}), -32602),
        (sending({"text": "Go"}, {"text": "Lost", "data": None}), -32602),
        (sending({"text": "Go"}, {"raw": "data:text/plain;base64,aGkh"}), -32602),
        (("ListTasks", {"status": "working"}), -32602),
        (("GetTask", {"id": ended.id, "historyLength": -1}), -32602),
        (sending({"text": 5}), -32602),
        (sending({"text": "Read"}, {"raw": "", "filename": "a/b"}), -32602),
        (("GetTask", {"id": ended.id, "tenant": "acme"}), -32602),
        (("ListTasks", {"pageToken": "x"}), -32602),
        (("ListTasks", {"pageSize": 101}), -32602),
    ]:
        assert (await call(client, "echo", method, params)).get("error", {}).get("code") == code, (method, params)
    assert (await client.post("/a2a/echo", content=rb'{"id": "\ud800"}')).status_code == 400
    assert (await listed(echo, page_size=1)).tasks[0].id == ended.id
    assert "console:" not in system.output[logged:]
