"""What a running system takes and sends fits the AsyncAPI document."""

import json

import jsonschema_rs
import pytest

from retinue.testing import ScriptedModelServer
from retinue_core.generators.__main__ import SCHEMAS
from retinue_proto import verbs
from support.plain import connect, receive
from support.system import BreakableSystem
from support.waiting import until

DOCUMENT = json.loads((SCHEMAS / "asyncapi.json").read_bytes())
APP = """
import logging
import retinue

app = retinue.App()

@app.tool(approval=True)
def refund(amount: int) -> int:
    logging.getLogger("refund").warning("Refunded")
    return amount

@app.agent("lead")
async def lead(ctx, brief):
    return await ctx.call(refund, amount=5)
"""
PROJECT = """
models:
  default: {provider: openai, model: scripted}
schedules:
  yearly: {cron: "0 0 1 1 *", agent: talker, input: Hello}
"""
MISSION = {
    "name": "wait",
    "goalTemplate": "Wait",
    "plannerConfig": {"plan": {"steps": [{"id": "a", "action": "human_input", "phase": "gather"}]}},
}


def fitting(channel, body):
    """The channel's messages that `body` fits."""
    return [
        name
        for name in DOCUMENT["channels"][channel]["messages"]
        if jsonschema_rs.Draft7Validator(
            {"components": DOCUMENT["components"], "allOf": [{"$ref": f"#/components/messages/{name}/payload"}]}
        ).is_valid(body)
    ]


@pytest.mark.slow
async def test_every_verb_and_broadcast_fits(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "retinue.yaml").write_text(PROJECT)
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/talker.yaml").write_text("prompt: Talk.")
    called = set()

    async def call(verb, **request):
        assert fitting(f"api.{verb}", request)
        reply = await plain.api(verb, **request)
        assert fitting(f"api.{verb}.reply", reply) not in ([], ["ErrorReply"]), reply
        called.add(verb)
        return reply

    async def open_requests():
        return (await call("inbox.list", token=token))["requests"]

    async def logged():
        return (await call("session.logs", session="a", token=token))["records"]

    with ScriptedModelServer(lambda _: "Hi") as models, BreakableSystem(tmp_path, model_server=models) as system:
        token = system.token("owner")
        async with connect(system.runtime.nats_url) as plain:
            broadcasts = {kind: await plain.listen(f"retinue.{kind}.*") for kind in ("graph", "result", "inbox")}
            watch = await plain.listen(plain.nats.new_inbox())
            await call("graph.watch", session="a", inbox=watch.subject)
            await call("sources.put", source_id="s", revision="r", text="Text")
            file = await call("files.put", name="a.txt", data="VGV4dA==")
            for verb in ("files.get", "files.describe"):
                await call(verb, file_id=file["file_id"])
            cited = {"task": "Refund", "evidence": [{"source_id": "s", "revision": "r"}]}
            await call("delegate", agent="lead", input=cited, session="a")
            [request] = await until(open_requests)
            for verb in ("graph.get", "session.why", "session.get", "session.pause", "session.resume"):
                await call(verb, session="a")
            await call("session.send", session="a", name="news", value={"any": 1})
            await call("inbox.decide", id=request["id"], token=token, decision="approve")
            await call("inbox.get", id=request["id"], token=token)
            while "end" not in (body := await receive(watch)):
                assert len(fitting("watch", body)) == 1
            assert fitting("watch", body) == ["WatchEnd"]
            for kind, subscription in broadcasts.items():
                assert fitting(kind, await receive(subscription))
            for verb in ("session.get", "session.describe", "session.history", "session.receipt"):
                await call(verb, session="a")
            await call("graph.unwatch", session="a", inbox=watch.subject)
            await call("task.describe", session="a", ids=[1, 2])
            await call("task.transcript", session="a", task=1, token=token)
            await until(logged)
            await call("session.fork", session="a", at=2)
            for verb in ("token.check", "audit.list"):
                await call(verb, token=token)
            for verb in ("sessions.list", "results.list"):
                await call(verb)
            await call("mission.compile", mission=MISSION)
            await call("mission.start", mission=MISSION, session="b")
            await call("session.abort", session="b")
            await receive(broadcasts["result"])
            await call("session.retry", session="b")
            text, result = await plain.listen("retinue.text.t"), await plain.listen("retinue.result.t")
            await call("delegate", agent="talker", input="Hello", session="t", thread="chat")
            assert fitting("text", await receive(text))
            await receive(result)
            await call("session.text", session="t")
            await call("sessions.list", thread="chat", text="hello", name="talker", since="2020-01-01T00:00:00Z")
            await call("spend.list", by="model", since="2020-01-01T00:00:00Z", every=10**8)
            await call("overview.get")
            await call("thread.get", thread="chat", token=token)
            await call("threads.list")
            for verb in ("thread.describe", "thread.delete"):
                await call(verb, thread="chat")
            for verb in ("schedule.trigger", "schedule.pause", "schedule.resume"):
                await call(verb, schedule="yearly")
            for verb in ("schedules.list", "agents.list"):
                await call(verb)
            assert fitting("api.session.get.reply", await plain.api("session.get", session="c")) == ["ErrorReply"]
            stored = await plain.nats.request("retinue.delegate.lead", b"Refund", timeout=10)
            assert fitting("delegate.reply", json.loads(stored.data))
    assert called == {verb.name for verb in verbs.PUBLIC}
