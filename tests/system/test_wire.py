"""The exact shapes of replies and broadcasts, as a client that imports nothing of Retinue reads them."""

import hashlib
import json
from datetime import datetime

from support.plain import EMPTY, PlainWatcher, flush, receive
from support.waiting import until

RESULT_FIELDS = {"session", "status", "result", "error", "usage"}
REQUEST_FIELDS = {"id", "kind", "session", "task", "path", "to", "opened", "deadline"}
VERBS = {
    *("delegate", "mission.compile", "mission.start", "sources.put", "results.list", "task.describe"),
    *("graph.get", "graph.watch", "graph.unwatch", "inbox.list", "inbox.decide", "sessions.list"),
    *(f"session.{verb}" for verb in ("get", "abort", "why", "history", "receipt", "pause", "resume", "retry")),
}


def owner_token(system):
    return (system.data / "owner.token").read_text().strip()


async def listed(plain, system, session, count=1):
    async def enough():
        requests = (await plain.api("inbox.list", token=owner_token(system), session=session))["requests"]
        return len(requests) == count and requests

    return await until(enough)


async def test_every_verb_is_an_endpoint_of_a_nats_service(system):
    async with system.stores() as stores:
        connection = stores.bus.nats
        replies = await connection.subscribe(connection.new_inbox())
        await stores.bus.publish("$SRV.INFO", b"", replies.subject)
        services = {}
        while not services.keys() >= {"retinue-compiler", "retinue-projection", "retinue-approvals"}:
            info = await receive(replies)
            services[info["name"]] = {endpoint["subject"] for endpoint in info["endpoints"]}
    assert set().union(*services.values()) >= {f"retinue.api.{verb}" for verb in VERBS}


async def test_a_services_stats_count_its_refusals(plain):
    async def stats():
        reply = await plain.nats.request("$SRV.STATS.retinue-projection", b"", timeout=10)
        return next(each for each in json.loads(reply.data)["endpoints"] if each["name"] == "results-list")

    before = await stats()
    await plain.api("results.list")
    await plain.api("results.list", after="no cursor")
    after = await stats()
    assert [after[count] - before[count] for count in ("num_requests", "num_errors")] == [2, 1]
    assert after["last_error"] == "invalid"


async def test_a_published_mission_is_followed_decided_and_described(plain, system, name):
    def counted(outcome):
        return system.metric("compiler", "retinue_requests_total", kind="mission", outcome=outcome)

    accepted, refused = counted("accepted"), counted("refused")
    results = await plain.listen(f"retinue.result.{name}")
    given = {"topic": "Fees", "ledger": name}
    await plain.publish("retinue.mission.review", json.dumps(given).encode(), {"Retinue-Session": name})
    [request] = await listed(plain, system, name)
    await until(lambda: counted("accepted") > accepted)
    live = await plain.api("session.get", session=name)
    assert (set(live), live["status"], live["result"], live["error"]) == (RESULT_FIELDS, "live", None, None)
    assert await plain.api("mission.start", mission="review", input=given, session=name) == {"session": name}
    other = await plain.api("mission.start", mission="review", input=given | {"topic": "Tax"}, session=name)
    assert (set(other), set(other["error"]), other["error"]["code"]) == ({"error"}, {"code", "message"}, "conflict")
    assert counted("refused") > refused

    decided = await plain.api(
        "inbox.decide", id=request["id"], token=owner_token(system), decision="approve", note="OK"
    )
    assert (decided["id"], decided["decision"], decided["by"], decided["note"]) == (
        request["id"],
        "approve",
        "owner",
        "OK",
    )
    result = await receive(results)
    assert (result["status"], result["result"], result["error"]) == ("completed", {"value": "Read Fees"}, None)

    root, call = (await plain.api("task.describe", session=name, ids=[1, 2]))["tasks"]
    assert [(task["name"], task["usage"]["tool_calls"]) for task in (root, call)] == [("review", 2), ("note", 1)]
    assert datetime.fromisoformat(root["created"]) <= datetime.fromisoformat(call["ended"])


async def test_a_mission_is_compiled_by_name_and_starts_nothing(plain, name):
    graph = await plain.api("mission.compile", mission="review", input={}, session=name)
    assert graph.keys() >= {"name", "order", "nodes", "inputSchema", "returnsSchema", "warnings"}
    assert (graph["name"], graph["order"]) == ("Review a topic", ["fetch", "read", "sign-off", "publish"])
    assert (await plain.api("session.get", session=name))["error"]["code"] == "unknown_session"
    assert "does not fit" in (await plain.api("mission.compile", mission="review", input=[1]))["warnings"][-1]


async def test_each_kind_of_request_has_its_own_fields_and_its_own_subject(plain, system, name):
    notices = {kind: await plain.listen(f"retinue.inbox.{kind}") for kind in ("approval", "question")}
    body = "await ctx.join([ctx.ask_user('A private matter?'), ctx.call(refund, me, 987)])"
    await plain.api("delegate", agent="script", input=body, session=name)
    question, approval = await listed(plain, system, name, 2)
    assert (set(question), set(approval)) == (REQUEST_FIELDS | {"question"}, REQUEST_FIELDS | {"tool", "args"})
    assert (question["path"], question["to"], approval["to"]) == (["script"], [], ["support"])
    nodes = (await plain.api("graph.get", session=name))["value"]["tasks"]
    assert [nodes[str(request["task"])]["kind"] for request in (question, approval)] == ["question", "approval"]
    for request, hours in (question, 24), (approval, 1):
        lasts = datetime.fromisoformat(request["deadline"]) - datetime.fromisoformat(request["opened"])
        assert round(lasts.total_seconds()) == hours * 3600
        while (notice := await receive(notices[request["kind"]]))["session"] != name:
            pass
        assert (notice["id"], notice.keys() & {"args", "question"}) == (request["id"], set())
    await plain.api("session.abort", session=name)


async def test_an_abort_reaches_background_work_after_the_result_and_leaves_the_result(plain, name):
    body = 'await ctx.delegate("helper", "await ctx.sleep(9999)", background=True); return "Done"'
    result = await plain.run("retinue.delegate.script", body.encode(), {"Retinue-Session": name}, name)
    watcher = PlainWatcher(plain, name)
    await watcher.open()
    assert watcher.value != EMPTY
    assert await plain.api("session.abort", session=name) == result
    while not watcher.ended:
        await watcher.read_one()
    assert (await plain.api("task.describe", session=name, ids=[2]))["tasks"][0]["status"] == "aborted"


async def test_a_caller_that_was_down_finds_results_and_refusals_in_order(plain):
    page = await plain.api("results.list")
    while page["results"]:
        page = await plain.api("results.list", after=page["cursor"])
    requests = [("echo", b"Go"), ("nobody", b"Go"), ("script", b"1 / 0")]
    results = [await plain.run(f"retinue.delegate.{agent}", body) for agent, body in requests]
    assert [result["status"] for result in results] == ["completed", "refused", "failed"]
    assert [set(result["error"]) for result in results[1:]] == [{"code", "message"}] * 2
    later = await plain.api("results.list", after=page["cursor"])
    assert [result for result in later["results"] if result in results] == results


async def test_a_large_reply_comes_in_numbered_parts(plain, name):
    size = plain.nats.max_payload + 1
    parts = await plain.listen(f"retinue.result.{name}")
    await plain.api("delegate", agent="script", input=f"return 'a' * {size}", session=name)
    broadcast = [await parts.next_msg(timeout=40) for _ in range(2)]
    replies = await plain.listen(plain.nats.new_inbox())
    await plain.nats.publish("retinue.api.session.get", json.dumps({"session": name}).encode(), reply=replies.subject)
    for messages in broadcast, [await replies.next_msg(timeout=40) for _ in range(2)]:
        assert [message.headers["Retinue-Part"] for message in messages] == ["1/2", "2/2"]
        assert len(json.loads(b"".join(message.data for message in messages))["result"]) == size


async def test_each_list_of_a_brief_holds_64_entries_and_no_more(plain, name):
    cited = [{"source_id": f"{name}-{number}", "revision": "r"} for number in range(65)]
    for source in cited[:64]:
        stored = await plain.api("sources.put", **source, text="Text", allowed_agents=["echo"])
    assert stored == {"digest": hashlib.sha256(b"Text").hexdigest()}
    lists = {"constraints": ["c"] * 65, "stop_conditions": ["s"] * 65, "evidence": cited}
    full = {"task": "Go"} | {field: entries[:64] for field, entries in lists.items()}
    result = (await plain.run("retinue.delegate.echo", json.dumps(full).encode()))["result"]
    assert (result["constraints"], result["evidence"]) == (["c"] * 64, ["Text"] * 64)
    for field, entries in lists.items():
        assert (await plain.api("delegate", agent="echo", input=full | {field: entries}))["error"]["code"] == "invalid"


async def test_a_brief_cannot_be_changed_and_null_stands_for_none(plain):
    body = (
        "try:\n    brief.task = 'Other'\nexcept AttributeError:\n"
        "    return [hasattr(brief.constraints, 'append'), brief.constraints, brief.evidence, brief.stop_conditions]"
    )
    brief = {"task": body, "constraints": None, "evidence": None, "deliverable": None, "stop_conditions": "Enough"}
    result = await plain.run("retinue.delegate.script", json.dumps(brief).encode())
    assert result["result"] == [False, [], [], ["Enough"]]


async def test_the_graph_reads_the_same_while_the_scheduler_is_paused(plain, system, name):
    await plain.api("delegate", agent="script", input="await ctx.ask_user('Well?')", session=name)
    await listed(plain, system, name)
    graph = await plain.api("graph.get", session=name)
    assert graph["value"]["tasks"]["1"]["state"]["on"] == [2]
    assert system.metric("projection", "retinue_tasks", status="waiting") >= 2
    with system.paused("scheduler"):
        watcher = PlainWatcher(plain, name)
        await watcher.open()
        assert await plain.api("graph.get", session=name) == graph == {"seq": watcher.seq, "value": watcher.value}
    await plain.api("session.abort", session=name)


async def test_a_request_can_be_read_and_aborted_as_soon_as_its_publish_is_acknowledged(plain, system):
    async def found():
        """A search of the queue is given little time, and goes on at the next call. No other refusal is right."""
        reply = await plain.api("session.get", session=session)
        return None if set(reply) == {"error"} and "not yet searched" in reply["error"]["message"] else reply

    with system.paused("compiler"):
        session = await plain.publish("retinue.delegate.script", b"await ctx.sleep('1d')")
        assert (await until(found)).get("status") == "live"
        assert "still queued" in (await plain.api("graph.get", session=session))["error"]["message"]
        abort = await plain.listen(plain.nats.new_inbox())
        await plain.nats.publish("retinue.api.session.abort", json.dumps({"session": session}).encode(), abort.subject)
        await flush(plain.nats)  # The compiler wakes up to both the request and its abort.
    assert (await receive(abort)).get("session") == session

    async def is_aborted():
        return (await plain.api("session.get", session=session))["status"] == "aborted"

    await until(is_aborted)
