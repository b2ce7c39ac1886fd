"""Looking into sessions, pausing them and retrying them, by command and by client."""

import json

import pytest

import retinue
from support.waiting import closed, open_requests, until


def reported(system, *args):
    done = system.command(*args, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def test_why_says_what_each_task_waits_for(client, system, name):
    body = "await ctx.join([ctx.sleep('1d'), ctx.call(note, me, 1, then_wait_for=me), ctx.call(refund, me, 2000)])"
    await client.delegate("script", body, session=name)
    [request] = await open_requests(client, name)
    await until(lambda: system.ledger.read(name))
    person, *others = (await client.why(name)).tasks
    assert (person.waits_for, person.request, person.until) == ("person", request.id, request.deadline)
    assert (person.to, person.next_escalation.to) == (("leads",), ("support",))
    assert request.opened < person.next_escalation.at < request.deadline
    assert [(task.name, task.waits_for) for task in others] == [
        ("sleep", "timer"),
        ("note", "running"),
        ("script", "tasks"),
        ("refund", "tasks"),
    ]
    text = system.command("why", name).stdout
    assert all(words in text for words in ("leads to approve or reject refund", "goes to support too", request.id))
    await client.abort(name)
    await closed(client, name)
    assert "It ended: aborted" in system.command("why", name).stdout


async def test_ls_history_and_receipt_tell_a_sessions_story_as_plain_text(client, system, name):
    brief = {"task": "return await ctx.call(refund, me, 500)", "evidence": {"source_id": "policy", "revision": "r1"}}
    await client.delegate("script", brief, session=name)
    [request] = await open_requests(client, name)
    assert name in [summary["session"] for summary in reported(system, "ls", "--status", "live")["sessions"]]
    await client.approve(request.id, args={"ledger": name, "amount": 50}, note="[red]Less\x1b[2J\nthan asked")
    await client.result(name)

    newest = await client.sessions(limit=1)
    assert [(s.session, s.status, s.name, s.tasks) for s in newest.sessions] == [(name, "completed", "script", 3)]
    await client.run("echo", "Later")
    later = await client.sessions(limit=1)
    assert (await client.sessions(before=later.cursor)).sessions[0].session == name

    events = [(event["task"], event["event"]) for event in reported(system, "history", name)["events"]]
    assert events[0] == (None, "started")
    assert events.index((3, "opened")) < events.index((3, "decided")) < events.index((2, "claimed"))
    assert events[-2:] == [(1, "completed"), (None, "closed")]

    receipt = await client.receipt(name)
    assert (receipt.input["task"], receipt.result, receipt.spend["script"].tool_calls) == (brief["task"], 50, 1)
    assert [(cited.source_id, cited.revision, cited.tasks) for cited in receipt.evidence] == [("policy", "r1", [1])]
    assert [(d.id, d.decision, d.by, d.edited) for d in receipt.decisions] == [(request.id, "approve", "owner", True)]
    assert receipt.definitions == reported(system, "deploy", system.project)["digest"]
    assert "[red]Less\\u001b[2J\\nthan asked" in system.command("receipt", name).stdout


async def test_a_long_history_and_transcript_come_in_pages(client, system, name):
    await client.run("script", "for n in range(1100): await ctx.step(int, n)", session=name)
    assert sum(event["event"] == "recorded" for event in reported(system, "history", name)["events"]) == 1100
    first = await client.transcript(name, 1)
    second = await client.transcript(name, 1, first.cursor)
    assert [entry.value for entry in first.entries + second.entries] == list(range(1100))
    assert ("range(1100)" in first.input["task"], second.cursor) == (True, None)
    async with system.client("guess") as stranger:
        with pytest.raises(retinue.RetinueError, match="forbidden"):
            await stranger.transcript(name, 1)


async def test_a_refused_session_has_a_story_too(client, plain, system):
    session = (await plain.run("retinue.delegate.nobody", b"Go"))["session"]
    assert "unknown_agent" in system.command("receipt", session).stdout
    assert [event.event for event in (await client.history(session)).events] == ["refused"]
    refused = system.command("retry", session)
    assert (refused.returncode, "ran nothing" in refused.stderr) == (1, True)


async def test_a_pause_keeps_every_finished_step_and_starts_nothing_until_resume(client, system, name):
    body = """
ctx.call(note, me + "-call", 1, then_wait_for=me)
await ctx.step(write, me, "first")
await ctx.step(gate, me)
await ctx.call(send, me, "sent")
count = 0
while not await ctx.step((FOLDER / f"{me}-end.gate").exists):
    count = await ctx.step(write, me + "-loop", count + 1)
return count
"""

    async def paused_tasks():
        tasks = (await client.why(name)).tasks
        return {task.waits_for for task in tasks} <= {"paused", "tasks"} and [task.name for task in tasks]

    await client.delegate("script", body, session=name)
    await until(lambda: system.ledger.read(name) and system.ledger.read(f"{name}-call"))
    assert reported(system, "pause", name)["paused"]
    system.ledger.open_gate(name)
    assert "note" not in await until(paused_tasks)
    assert system.ledger.read(name) == ["first"]

    assert not reported(system, "resume", name)["paused"]
    await until(lambda: system.ledger.read(f"{name}-loop"))
    await client.pause(name)
    await until(paused_tasks)
    system.ledger.open_gate(f"{name}-end")
    await client.resume(name)
    count = (await client.result(name)).result
    assert system.ledger.read(f"{name}-loop") == list(range(1, count + 1))
    assert system.ledger.read(name) == ["first", "sent"]


async def test_a_paused_session_can_be_aborted(client, name):
    await client.delegate("script", "await ctx.ask_user('Well?')", session=name)
    await open_requests(client, name)
    await client.pause(name)
    await client.abort(name)
    assert (await client.result(name)).status == "aborted"


async def test_a_retry_starts_at_the_failed_step_at_any_depth(client, system, name):
    child = f"""
await ctx.call(send, {name!r}, "child " + brief.constraints[0])
await ctx.step(lambda: brief.constraints[0] == "a" or (FOLDER / "{name}.gate").read_text())
return await ctx.step(write, {name!r}, "end " + brief.constraints[0])
"""
    body = f"""
await ctx.step(write, {name!r}, "step")
await ctx.call(refund, {name!r}, 5)
calls = [ctx.delegate("helper", {{"task": {child!r}, "constraints": which}}) for which in "ab"]
await ctx.join(calls)
return [await call for call in calls]
"""
    await client.delegate("script", body, session=name)
    await client.approve((await open_requests(client, name))[0].id)
    assert (await client.result(name)).status == "failed"
    before = system.ledger.read(name)
    assert sorted(map(str, before)) == ["5", "child a", "child b", "end a", "step"]

    again = await client.retry(name)
    assert (await client.result(again)).status == "failed"
    system.ledger.open_gate(name)
    last = system.command("retry", again).stdout.strip()
    assert (await client.result(last)).result == ["end a", "end b"]
    assert system.ledger.read(name) == [*before, "end b"]
    summary = await client.summary(last)
    tasks = await client.describe(last, range(1, summary.tasks + 1))
    assert (summary.retry_of, [task.reused for task in tasks]) == (again, [False, True, True, False, True])
    with pytest.raises(retinue.RetinueError, match="nothing is left"):
        await client.retry(last)


async def test_a_retry_that_got_nowhere_forgets_nothing(client, system, name):
    body = f"await ctx.call(send, {name!r}, 1); return await ctx.step((FOLDER / '{name}.gate').read_text)"
    assert (await client.run("script", body, session=name)).status == "failed"
    with system.paused("worker"):
        second = await client.retry(name)
        await client.abort(second)
        await closed(client, second)
    system.ledger.open_gate(name)
    assert (await client.result(await client.retry(second))).status == "completed"
    assert system.ledger.read(name) == [1]


async def test_a_retry_asks_before_repeating_a_call_that_may_have_taken_effect(client, system, name):
    await client.delegate("script", f"return await ctx.call(send, {name!r}, 1, then_wait_for={name!r})", session=name)
    await until(lambda: system.ledger.read(name))
    with pytest.raises(retinue.RetinueError, match="Abort it first"):
        await client.retry(name)
    await client.abort(name)
    await closed(client, name)
    system.ledger.open_gate(name)
    again = await client.retry(name)
    [request] = await open_requests(client, again)
    assert ("may have taken effect" in request.question, system.ledger.read(name)) == (True, [1])
    await client.reject(request.id)
    assert ((await client.result(again)).error.code, system.ledger.read(name)) == ("rejected", [1])
    # Nothing has been learnt about the first call, so a further retry asks again.
    third = await client.retry(again)
    await client.approve((await open_requests(client, third))[0].id)
    assert ((await client.result(third)).result, system.ledger.read(name)) == ("sent 1", [1, 1])
