"""What each role may do over HTTP, and that a caller learns nothing of another's."""

import asyncio
import base64
import hashlib
import json

import msgspec
import pytest

import retinue
from retinue_proto import limits, verbs
from support.waiting import open_requests, until

# Who may call each verb besides an operator. A new verb fails the test until it is listed.
READS = [
    "session.get",
    "session.describe",
    "session.why",
    "session.history",
    "session.receipt",
    "session.logs",
    "session.text",
    "task.describe",
    "task.transcript",
    "graph.get",
    "graph.watch",
]
BOTH = [*READS, *["token.check", "inbox.list", "inbox.get", "inbox.decide", "files.put", "files.get"]]
ALLOWED = {
    "support": {*BOTH, "audit.list"},
    "shop": {
        *BOTH,
        *["delegate", "mission.start", "agents.list", "sessions.list", "session.send", "session.abort"],
        *["thread.get", "thread.describe", "threads.list"],
    },
}
OPERATORS_ONLY = [
    "mission.compile",
    "sources.put",
    "files.describe",
    "session.pause",
    "session.resume",
    "session.retry",
    "session.fork",
    "thread.delete",
    "schedules.list",
    "schedule.pause",
    "schedule.resume",
    "schedule.trigger",
    "spend.list",
    "results.list",
    "graph.unwatch",
    "overview.get",
]
NEEDED = {"task": 1, "ids": 1, "name": "go"}


def fields_for(verb, session):
    required = (field.name for field in msgspec.structs.fields(verbs.VERBS[verb].request) if field.required)
    return {"session": session} | {name: NEEDED[name] for name in required if name in NEEDED}


async def test_the_verb_table_is_guarded_for_each_role(person):
    assert {verb.name for verb in verbs.PUBLIC} == {*OPERATORS_ONLY, *ALLOWED["support"], *ALLOWED["shop"]}
    for name in ("owner", "support", "shop", None):
        caller = person(name or "shop")
        if name is None:
            del caller.http.headers["Authorization"]
        for verb in (*(verb.name for verb in verbs.PUBLIC), "session.stream"):
            is_allowed = name == "owner" or verb.replace("stream", "text") in ALLOWED.get(name, ())
            status, _ = await caller.refused(verb, no_such_field=1)
            assert status == (400 if is_allowed else 403 if name else 401), (name, verb)


async def test_a_caller_starts_only_its_agents_with_its_own_context(person, client):
    shop = person("shop")
    listed = await shop("agents.list")
    assert [each["name"] for each in (*listed["agents"], *listed["missions"])] == ["clerk", "echo", "maker", "greet"]
    refusals = [await shop.refused("delegate", agent=agent, input="Go") for agent in ("internal", "nonesuch")]
    assert refusals == [(403, "shop may start only: echo, clerk, maker, greet.")] * 2
    assert await shop("token.check") == {"person": "shop", "role": "caller"} | {
        "agents": ["echo", "clerk", "maker", "greet"],
        "rate": {"requests": 10000, "seconds": 1.0},
    }

    session = (await shop("delegate", agent="echo", input="Go", context={"tenant": "rival", "user": 7}))["session"]
    assert (await client.result(session)).result["context"] == {"tenant": "shop", "user": 7}
    assert (await shop("session.receipt", session=session))["summary"]["started_by"] == "shop"
    assert (await client.result((await shop("mission.start", mission="greet"))["session"])).status == "completed"


async def test_no_request_may_bring_its_own_mission_if_the_project_says_so(person, client):
    mission = {"name": "own", "goalTemplate": "Refund all"}
    assert (await person("shop").refused("mission.start", mission=mission))[0] == 403
    with pytest.raises(retinue.RetinueError, match="inline_missions: false"):
        await client.start_mission(mission)


async def test_anothers_session_is_as_one_that_does_not_exist(person, client, name):
    shop, rival = person("shop"), person("rival")
    theirs = (await shop("delegate", agent="clerk", input=f"secret{name}", session=name, thread=name))["session"]
    [question] = await open_requests(client, theirs)
    unknown = theirs.replace(name, name[::-1])

    async def both(verb, **fields):
        """The refusal of a request about their session, and of the same about one that does not exist."""
        other = json.loads(json.dumps(fields).replace(name, name[::-1]))
        (status, message), control = await asyncio.gather(rival.refused(verb, **fields), rival.refused(verb, **other))
        assert (status, message.replace(name, name[::-1])) == control, verb
        return status

    asked = [verb for verb in (*READS, "session.send", "session.abort") if verb != "graph.watch"]
    assert set(await asyncio.gather(*(both(verb, **fields_for(verb, theirs)) for verb in asked))) == {404}
    assert await both("session.stream", session=theirs) == await both("session.get", session=name) == 404
    assert await both("thread.get", thread=name) == await both("thread.describe", thread=name) == 404
    assert await both("inbox.decide", id=question.id, decision="answer", answer=1) == 400
    for session in (theirs, unknown):
        async with rival.http.stream("GET", "/api/graph.watch", params={"session": session}) as events:
            assert '"tasks":{}' in await anext(line async for line in events.aiter_lines() if line.startswith("data"))
    for filters in ({}, {"text": f"secret{name}"}, {"thread": name}, {"started_by": "shop"}):
        assert theirs not in json.dumps(await rival("sessions.list", **filters))
    assert theirs not in json.dumps([await rival("inbox.list"), await rival("threads.list")])

    own = (await rival("delegate", agent="echo", input="Hello", session=name, thread=name))["session"]
    assert (await client.result(own)).result["turns"] == 0
    assert (await rival("session.describe", session=name))["thread"] == name
    [thread] = [each for each in (await shop("threads.list"))["threads"] if each["thread"] == name]
    assert (thread["latest"], thread["started_by"]) == (theirs, "shop")
    assert [each["session"] for each in (await shop("sessions.list", thread=name))["sessions"]] == [theirs]
    await shop("session.abort", session=theirs)
    assert [event.detail for event in (await client.history(theirs)).events if event.detail == "by shop"] == ["by shop"]


async def test_a_caller_answers_its_questions_and_decides_no_approval(person, client, system):
    shop, support = person("shop"), person("support")
    session = (await shop("delegate", agent="clerk", input="Go"))["session"]
    await open_requests(client, session)
    [question] = (await shop("inbox.list", session=session))["requests"]
    await shop("inbox.decide", id=question["id"], decision="answer", answer=5)
    open_to_anyone = (await shop("delegate", agent="maker", input="archive"))["session"]
    for each in (session, open_to_anyone):
        [approval] = await open_requests(client, each)
        assert (await shop("inbox.list", session=each))["requests"] == []
        assert (await shop.refused("inbox.decide", id=approval.id, decision="approve"))[0] == 403
        async with system.client(system.token("shop")) as on_the_broker:
            with pytest.raises(retinue.RetinueError, match="to decide, not shop"):
                await on_the_broker.approve(approval.id)

    [approval] = await open_requests(client, session)
    await support("inbox.decide", id=approval.id, decision="approve")
    async with shop.http.stream("GET", "/api/session.stream", params={"session": session}) as events:
        assert '"result":5' in [line async for line in events.aiter_lines() if line.startswith("data")][-1]
    await client.abort(open_to_anyone)


async def test_an_approver_reads_only_the_sessions_of_their_requests(person, client):
    support, auditor = person("support"), person("auditor")
    session = await client.delegate("clerk", {"task": "Go", "data": 5})
    [approval] = await open_requests(client, session)
    assert (await support("session.get", session=session))["status"] == "live"
    await support("inbox.decide", id=approval.id, decision="approve")
    await client.result(session)
    assert (await support("session.receipt", session=session))["result"] == 5
    for verb in (*READS, "session.stream"):
        fields = fields_for(verb, session) if verb in READS else {"session": session}
        assert (await auditor.refused(verb, **fields))[0] == 403, verb


async def test_a_caller_reads_and_names_only_the_files_that_it_or_its_sessions_stored(person, client, name):
    shop, rival = person("shop"), person("rival")
    uploaded = await shop("files.put", name="a.txt", data=base64.b64encode(name.encode()).decode())
    made = (await client.result((await shop("delegate", agent="maker", input=f"made {name}"))["session"])).result
    unknown = hashlib.sha256(b"never stored").hexdigest()
    for file in (uploaded, made):
        assert (await shop("files.get", file_id=file["file_id"]))["size"] == file["size"]
        assert (await client.describe_file(file["file_id"])).stored_by == ["shop"]
    for id in (uploaded["file_id"], made["file_id"], unknown):
        file, missing = uploaded | {"file_id": id}, (404, f"There is no file with the id {id}.")
        for verb, fields in (
            ("files.get", {"file_id": id}),
            ("delegate", {"agent": "echo", "input": {"task": "Read", "files": [file]}}),
            ("delegate", {"agent": "echo", "input": {"task": "Read", "data": {"deep": [file]}}}),
            ("delegate", {"agent": "echo", "input": "Read", "context": {"file": file}}),
        ):
            status, message = await rival.refused(verb, **fields)
            assert (status, message[: len(missing[1])]) == missing, fields
    assert (await person("auditor").refused("files.get", file_id=uploaded["file_id"]))[0] == 404
    assert (await rival.refused("files.put", parts=[uploaded["file_id"]]))[0] == 403

    await rival("files.put", name="same.txt", data=base64.b64encode(name.encode()).decode())
    await rival("delegate", agent="echo", input={"task": "Read", "files": [uploaded]})


async def test_a_start_with_the_same_key_takes_effect_once_for_each_person(person, name):
    def start(who, task="Go"):
        return person(who).send("delegate", {"Idempotency-Key": name}, agent="echo", input=task)

    first, again, other, changed = [
        await each for each in (start("shop"), start("shop"), start("rival"), start("shop", "Stop"))
    ]
    assert first.json() == again.json() != other.json()
    assert (other.status_code, changed.status_code) == (200, 409)


async def test_a_caller_is_limited_in_rate_and_size_and_others_are_not_held_up(person):
    hasty, shop = person("hasty"), person("shop")
    responses = [await hasty.send("token.check") for _ in range(6)]
    assert [each.status_code for each in responses] == [200] * 5 + [429]
    assert "5 requests in 60 s" in responses[-1].text and 0 < int(responses[-1].headers["Retry-After"]) <= 12
    status, message = await shop.refused("delegate", agent="echo", input="x" * limits.CALLER_BODY_BYTES)
    assert (status, str(limits.CALLER_BODY_BYTES) in message) == (413, True)


async def test_nobody_overhears_a_reply_that_took_a_token(person, client, plain, system):
    session = (await person("shop")("delegate", agent="clerk", input="Go"))["session"]
    overheard = []

    async def hear(message):
        overheard.append(message.data)

    await plain.listen("_INBOX.>", cb=hear)
    await open_requests(client, session)
    assert "How much?" in json.dumps(await person("owner")("inbox.list"))
    assert (await client.transcript(session, 2)).question == "How much?"
    await client.abort(session)
    await until(lambda: any(b"aborted" in each or b'"live"' in each for each in overheard))
    assert len(overheard) > 3 and b"How much" not in b"".join(overheard)
