"""Threads, streams, signals and schedules on a real system."""

import asyncio
import json
import threading
from collections import defaultdict

import pytest

import retinue
from retinue.testing import ScriptedReply
from retinue_core.retention.pruning import prune
from retinue_proto import limits
from support.plain import receive
from support.waiting import until


async def code_of(call):
    with pytest.raises(retinue.RetinueError) as refusal:
        await call
    return refusal.value.code


async def test_published_messages_take_their_turns_in_order(client, plain, name):
    texts = [f"m{number}" for number in range(20)]
    texts[3] += " " * 60_000 + '"file_id"'  # Its check is put off, and later messages must not pass it.
    sessions = [await plain.publish("retinue.delegate.echo", text.encode(), {"Retinue-Thread": name}) for text in texts]
    assert (await client.result(sessions[-1])).result == texts
    page = await client.thread(name)
    assert [(m.role, m.session) for m in page.messages] == [(r, s) for s in sessions for r in ("user", "assistant")]
    assert (await client.thread(name, page.cursor)).messages == []
    await client.run("echo", "more", thread=name)
    assert (await client.thread(name, page.cursor)).messages[0].content == "more"
    assert (await client.summary(sessions[0])).thread == name


@pytest.mark.parametrize(
    ("subject", "headers", "complaint"),
    [
        ("delegate.echo", {"Retinue-Thread": "a b"}, "A thread's name"),
        ("delegate.echo", {"Retinue-Thread": "t", "Retinue-When-Busy": "wait"}, "queue, steer, interrupt or reject"),
        ("delegate.echo", {"Retinue-When-Busy": "steer"}, "Name a `thread`"),
        ("mission.any", {"Retinue-Thread": "t"}, "A mission has no thread"),
    ],
)
async def test_bad_headers_are_refused(plain, subject, headers, complaint):
    result = await plain.run(f"retinue.{subject}", b"{}" if "mission" in subject else b"Hi", headers)
    assert result["error"]["code"] == "invalid" and complaint in result["error"]["message"]


async def test_a_busy_thread_refuses_and_the_refusal_takes_no_id(client, plain, name):
    live = await client.delegate("waiter", "one", thread=name)
    message = {"session": f"{name}-again", "thread": name, "when_busy": "reject"}
    assert await code_of(client.delegate("waiter", "two", **message)) == "busy"
    published = await plain.run(
        "retinue.delegate.waiter", b"x", {"Retinue-Thread": name, "Retinue-When-Busy": "reject"}
    )
    assert (published["status"], published["error"]["code"]) == ("refused", "busy")
    queued = await client.delegate("waiter", "three", thread=name)
    assert [task.waits_for for task in (await client.why(queued)).tasks] == ["turn"]
    await until(lambda: is_live(client, name))
    assert await code_of(client.delete_thread(name)) == "busy"
    assert await code_of(client.delegate("echo", "Hi", thread=name)) == "conflict"
    await client.abort(queued)
    await client.send(live, "go")
    await client.result(live)
    await client.delegate("waiter", "two", **message)
    await client.delegate("waiter", "two", **message)  # A repeat, although the thread is busy with it.
    await client.abort(message["session"])


async def is_live(client, thread):
    return any(each.thread == thread and each.is_live for each in (await client.threads()).threads)


async def test_a_message_with_a_used_id_interrupts_nothing(client, name):
    used = (await client.run("echo", "Hi")).session
    live = await client.delegate("waiter", "one", thread=name)
    assert await code_of(client.delegate("waiter", "x", session=used, thread=name, when_busy="interrupt")) == "conflict"
    later = await client.delegate("waiter", "two", thread=name)
    for session in (later, live):
        await client.send(session, "go", session)
    assert [(await client.result(session)).result for session in (live, later)] == [[live], [later]]


async def test_a_deleted_thread_starts_afresh(client, plain, name):
    first = await client.run("echo", "one", thread=name)
    assert (await plain.api("thread.get", thread=name, token="wrong"))["error"]["code"] == "forbidden"
    assert (await client.threads(limit=1)).threads[0].latest == first.session
    await client.delete_thread(name)
    assert await code_of(client.thread(name)) == "unknown_thread"
    assert (await client.run("echo", "two", thread=name)).result == ["two"]
    assert (await client.get(first.session)).result == ["one"]


async def test_only_the_latest_turn_can_be_retried(client, name):
    stopped = []
    for text in ("one", "two"):
        stopped.append(await client.delegate("waiter", text, thread=name))
        await until(lambda: is_live(client, name))
        await client.abort(stopped[-1])
        await client.result(stopped[-1])
    assert await code_of(client.retry(stopped[0])) == "invalid"
    await client.send(retry := await client.retry(stopped[1]), "go")
    await client.result(retry)
    assert [message.session for message in (await client.thread(name)).messages] == [stopped[0], retry, retry]


async def test_signals(client, plain, name):
    session = await plain.publish("retinue.delegate.waiter", b"one two", {"Retinue-Thread": name})
    large = "x" * (limits.INLINE_SIGNAL_BYTES + 1)
    for _ in range(2):
        await client.send(session, "go", large, key="first")
    assert await code_of(client.send(session, "go", "x" * limits.SIGNAL_BYTES)) == "oversized"
    assert await code_of(client.send(session, " ")) == "invalid"
    await until(lambda: waits_for_signal(client, session))
    assert await plain.api("session.send", session=session, name="go", value=2) == {"session": session, "name": "go"}
    assert (await client.result(session)).result == [large, 2]
    await client.send(session, "go", large, key="first")
    assert await code_of(client.send(session, "go")) == "closed"
    assert await code_of(client.send(f"{name}-unknown", "go")) == "unknown_session"


async def waits_for_signal(client, session):
    return any((task.kind, task.waits_for) == ("signal", "signal") for task in (await client.why(session)).tasks)


async def read(events):
    """The text of each reply, the types of the events, and the result."""
    texts, types = defaultdict(str), []
    async for event in events:
        types.append(event.type)
        texts[event.reply] = "" if event.type == "reset" else texts[event.reply] + event.text
    return [text for text in texts.values() if text], types, event.result


async def test_a_reader_gets_the_recorded_text_whenever_it_joins(client, plain, server, name):
    server.script = [ScriptedReply(pieces=["Hel", gate := threading.Event(), "lo", "."])]
    raw, early = await plain.listen(f"retinue.text.{name}"), asyncio.create_task(read(client.stream(name)))
    await client.delegate("desk", "Hi", session=name)
    assert await receive(raw) == {"session": name, "task": 1, "attempt": 1, "type": "text", "text": "Hel", "reply": 1}
    late = asyncio.create_task(read(client.stream(name)))
    gate.set()
    for texts, types, result in (await early, await late, await read(client.stream(name))):
        assert (texts, types[-1], result.result) == (["Hello."], "result", "Hello.")


async def test_an_isolated_tool_reports_progress(client, plain, name):
    raw = await plain.listen(f"retinue.text.{name}")
    await client.send(await client.delegate("caller", "Go", session=name), "go")
    while (event := await receive(raw))["type"] != "progress":
        pass
    assert (event["name"], event["value"]) == ("apart", {"half": True})
    assert (await read(client.stream(name)))[1][-3:] == ["tool_call", "tool_result", "result"]


async def test_schedules(client):
    async def ticks():
        found = (await client.sessions(labels={"schedule": "tick", "team": "ops"})).sessions
        return found if len(found) > 1 else None

    assert (await until(ticks))[0].session.startswith("tick-20")
    paused = await client.pause_schedule("tick")
    assert (paused.paused, paused.next, paused.last.name) == (True, None, "echo")
    session = await client.trigger_schedule("yearly")
    assert await code_of(client.trigger_schedule("yearly")) == "busy"
    assert await code_of(client.pause_schedule("yearl")) == "unknown_schedule"
    yearly = (await client.schedules())[1]
    assert yearly.next.endswith("-06-01T00:00:00.000Z") and yearly.last.session == session
    await client.abort(session)
    await client.resume_schedule("tick")

    async def has_fired():
        return (await client.schedules())[0].last.session > paused.last.session

    await until(has_fired)
    await client.pause_schedule("tick")


async def test_a_late_copy_of_a_refused_call_starts_nothing(client, plain, name):
    async def send_copy():
        body = json.dumps(
            {"agent": "waiter", "input": "x", "thread": name, "when_busy": "reject", "session": f"{name}-x"}
        )
        reply = await plain.nats.request("retinue.api.delegate", body.encode(), 10, headers={"Retinue-Call": "one"})
        return json.loads(reply.data)["error"]["code"]

    live = await client.delegate("waiter", "one", thread=name)
    assert await send_copy() == "busy"
    await client.abort(live)
    await client.result(live)
    assert await send_copy() == "busy"


@pytest.mark.slow
async def test_replicas_agree_on_a_thread_that_goes_on_after_a_prune(system, client, plain, stores, name, tmp_path):
    """Only one of them is asked for a checkpoint, and the other hears of the prune later."""

    async def has_two_projections():
        await plain.nats.publish("$SRV.PING.retinue-projection", b"", replies.subject)
        while replies.pending_msgs:
            serving.add((await receive(replies))["id"])
        return len(serving) == 2

    await client.run("echo", "old", thread=name)
    replies = await plain.listen(plain.nats.new_inbox())
    serving, password = set(), (system.data / "service.password").read_text()
    broker = {
        "NATS_URL": system.runtime.nats_url,
        "NATS_USER": "service",
        "NATS_PASSWORD": password,
        "DATA": str(tmp_path),
    }
    with system.extra("projection", **{f"RETINUE_{key}": value for key, value in broker.items()}):
        await until(has_two_projections)
        await prune(stores, 0)
        assert (await client.run("echo", "new", thread=name)).result == ["new"]
        assert {(await client.describe_thread(name)).turns for _ in range(30)} == {1}


@pytest.mark.slow
@pytest.mark.parametrize("victims", [["worker"], ["worker", "projection", "scheduler"], ["nats"]])
async def test_a_stream_survives_a_death(system, client, server, name, victims):
    gate = threading.Event()
    server.script = lambda request: ScriptedReply(pieces=[f"Try {len(server.requests)}", gate, " ends."])
    events = client.stream(await client.delegate("desk", "Hi", session=name, thread=name))
    reader = asyncio.create_task(read(events))
    await until(lambda: server.requests)
    await system.kill(*victims)
    gate.set()
    texts, _, result = await reader
    assert texts == [result.result] == [(await client.thread(name)).messages[-1].content]
    await system.ready()


@pytest.mark.slow
async def test_what_is_sent_while_the_scheduler_is_away_is_kept(system, client, name):
    live = await client.delegate("waiter", "one two", thread=name)
    with system.down("scheduler"):
        await client.send(live, "go", 1)
        refused = await client.delegate("waiter", "x", thread=name, when_busy="reject")
        queued = await client.delegate("waiter", "three", thread=name)
        assert (await client.get(queued)).status == "live"
    assert (await client.result(refused)).error.code == "busy"
    with system.down("scheduler"):  # A repeat finds its own refusal, which is no other request's.
        assert await client.delegate("waiter", "x", session=refused, thread=name, when_busy="reject") == refused
    for session in (live, queued):
        await client.send(session, "go", 2)
    assert [(await client.result(session)).result for session in (live, queued)] == [[1, 2], [2]]
