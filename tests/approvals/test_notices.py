"""Notices on a real system, to receivers on loopback."""

import asyncio
import json
import threading
import time
from datetime import datetime
from urllib.parse import quote

import pytest
from msgspec.structs import replace
from standardwebhooks import Webhook

import retinue
from retinue_core.catalog.catalogs import Catalogs
from retinue_proto import catalog
from support.plain import receive
from support.receiver import Receiver
from support.waiting import until


def posts(receiver, session, status=200):
    link = f"/requests/{quote(session, safe='')}-".encode()
    return [post for post in receiver.posts if link in post.body and post.status == status]


def events(receiver, session):
    return [json.loads(post.body)["data"]["event"] for post in posts(receiver, session)]


def failing_for(session, status, headers=None):
    return lambda body: (status, headers or {}) if session.encode() in body else (200, {})


async def heard(subscription, session, up_to="closed"):
    """The events on the inbox subject."""
    seen = []
    while up_to not in seen:
        if (notice := await receive(subscription))["session"] == session:
            seen.append(notice["event"])
    return seen


async def settled(system):
    await until(lambda: system.metric("approvals", "retinue_notices_pending") == 0)


async def test_each_target_hears_of_opening_escalation_and_closing(system, client, plain, ask, hook, slack, name):
    subject, session = await plain.listen("retinue.inbox.*"), f"{name}<!channel/&#é"
    request = await ask(session, "urgent", memo="an argument")
    await until(lambda: len(posts(hook, session)) == len(posts(slack, session)) == 2)
    assert await heard(subject, session, up_to="escalated") == ["opened", "escalated"]
    await client.approve(request.id, note="a note")
    await until(lambda: len(posts(hook, session)) == len(posts(slack, session)) == 3)
    assert await heard(subject, session) == ["closed"]

    link = f"https://console.example/#/requests/{name}%3C%21channel%2F%26%23%C3%A9-3"
    verified = [Webhook(system.env["HOOK_SECRET"]).verify(post.body, post.headers) for post in posts(hook, session)]
    assert [(n["type"], n["data"]["to"], n["data"]["by"], n["data"]["url"]) for n in verified] == [
        ("request.opened", ["support"], None, link),
        ("request.escalated", ["support", "leads"], None, link),
        ("request.closed", ["support", "leads"], "owner", link),
    ]
    assert len({post.headers["webhook-id"] for post in posts(hook, session)}) == 3
    for post in posts(slack, session):
        words, way = (block["text"] for block in json.loads(post.body)["blocks"])
        assert (words["type"], way["text"]) == ("plain_text", f"<{link}|Open the request>")
        assert "&lt;!channel/&amp;#é-3" in words["text"]
        assert b"<!" not in post.body
    assert not [post for post in hook.posts + slack.posts if b"an argument" in post.body or b"a note" in post.body]


async def test_a_notice_outlasts_a_failing_webhook_a_crash_and_a_lost_database(system, call, hook, slack, name):
    with hook.answering(failing_for(name, 500)):
        await call(name)
        await until(lambda: len(posts(hook, name, 500)) >= 2 and posts(slack, name))
        assert system.metric("approvals", "retinue_notices_failed_total") >= 1
        await until(lambda: system.metric("approvals", "retinue_notices_pending") == 1)
        await until(lambda: system.metric("approvals", "retinue_notices_pending", target="slack:SLACK_URL") == 0)
        async with system.client() as newcomer:
            [request] = await newcomer.inbox(name)
        with system.down("approvals"):
            for file in system.data.glob("approvals.db*"):
                file.unlink()
    await until(lambda: posts(hook, name))
    async with system.client() as client:
        await client.reject(request.id)
    await until(lambda: len(posts(hook, name)) == len(posts(slack, name)) == 2)
    assert events(hook, name) == ["opened", "closed"]
    assert posts(hook, name, 500)[0].headers["webhook-id"] == posts(hook, name)[0].headers["webhook-id"]
    # A receiver has a post before the sender has its answer, and only the answer is counted.
    await until(lambda: system.metric("approvals", "retinue_notices_sent_total", target="slack:SLACK_URL"))


async def test_a_redirect_is_a_failure_that_holds_up_only_its_own_request(client, ask, hook, slack, name):
    stuck, other = f"{name}-stuck", f"{name}-other"
    elsewhere = {"location": f"{slack.url}/elsewhere"}
    with hook.answering(lambda body: (307, elsewhere) if stuck.encode() in body and b"opened" in body else (200, {})):
        request = await ask(stuck, "urgent")
        await until(lambda: len(posts(slack, stuck)) == 2)
        await ask(other)
        await until(lambda: posts(hook, other) and posts(hook, stuck, 307))
        assert events(hook, stuck) == []
    await until(lambda: len(posts(hook, stuck)) == 2)
    await client.reject(request.id)
    await until(lambda: len(posts(hook, stuck)) == 3)
    assert events(hook, stuck) == ["opened", "escalated", "closed"]
    assert "/elsewhere" not in {post.path for post in slack.posts}


async def test_retry_after_is_obeyed(call, slack, name):
    with slack.answering(failing_for(name, 429, {"retry-after": "1"})):
        await call(name)
        await until(lambda: posts(slack, name, 429))
    [accepted] = await until(lambda: posts(slack, name))
    assert accepted.at - posts(slack, name, 429)[-1].at >= 1


async def test_a_target_that_hangs_delays_no_other_and_is_not_told_of_what_died(system, client, ask, hook, slack, name):
    first, dead, last = (f"{name}-{part}" for part in ("first", "dead", "last"))
    hangs, released = threading.Event(), threading.Event()

    def hang(body):
        hangs.set()
        released.wait(30)
        return 200, {}

    with hook.answering(hang):
        await ask(first)
        await until(hangs.is_set)
        request = await ask(dead)
        await until(lambda: posts(slack, dead))
        await client.reject(request.id)
        await until(lambda: len(posts(slack, dead)) == 2)
        await ask(last)
        released.set()
    await until(lambda: posts(hook, last))
    assert (events(hook, first), events(hook, dead)) == (["opened"], [])


@pytest.mark.slow
async def test_a_deadline_holds_through_an_outage_and_nobody_is_paged(system, client, plain, ask, hook, slack, name):
    subject = await plain.listen("retinue.inbox.*")
    request = await ask(name, "outage")
    with system.paused("scheduler"):  # So that no step is climbed, however long the first notices take.
        await until(lambda: posts(hook, name) and posts(slack, name))
        await settled(system)
        with system.down("scheduler", "approvals", "projection", "worker", "compiler"):
            await until(lambda: time.time() > datetime.fromisoformat(request.deadline).timestamp())
    with pytest.raises(retinue.RetinueError, match="expired"):
        await client.approve(request.id)
    await system.ready()
    assert (await client.result(name)).result == "expired"
    assert [entry.event for entry in (await client.audit(name)).entries] == ["opened", "expired"]
    await until(lambda: "closed" in events(hook, name))
    assert await heard(subject, name) == events(hook, name) == ["opened", "closed"]


@pytest.mark.slow
async def test_replicas_notify_once_and_one_takes_over_from_another(system, client, plain, ask, hook, name, tmp_path):
    subject, before, after = await plain.listen("retinue.inbox.*"), f"{name}-before", f"{name}-after"
    (tmp_path / "runtime.json").symlink_to(system.data / "runtime.json")
    (tmp_path / "service.password").symlink_to(system.data / "service.password")
    with system.extra("approvals", RETINUE_DATA=str(tmp_path), RETINUE_LOG_LEVEL="error") as replica:
        async with system.stores() as stores:
            pongs = await stores.bus.nats.subscribe(stores.bus.nats.new_inbox())

            async def both_answer():
                await stores.bus.publish("$SRV.PING.retinue-approvals", b"", pongs.subject)
                seen.update([(await receive(pongs))["id"] for _ in range(pongs.pending_msgs)])
                return len(seen) == 2

            seen = set()
            await until(both_answer)
        request = await ask(before)
        await until(lambda: posts(hook, before))
        await settled(system)
        with system.down("approvals"):
            await client.reject(request.id)
            await ask(after)
            await until(lambda: posts(hook, after))
        replica.terminate()
        assert await asyncio.to_thread(replica.wait) == 0
    await system.ready()
    await until(lambda: system.metric("approvals", "retinue_notifying"))
    await client.reject(f"{after}-3")
    await until(lambda: "closed" in events(hook, after))
    assert events(hook, before) == events(hook, after) == await heard(subject, before) == ["opened", "closed"]
    assert await heard(subject, after) == ["opened", "closed"]


async def test_a_new_target_hears_of_what_waits_and_of_nothing_that_is_over(system, client, ask, name):
    waiting, over = f"{name}-waiting", f"{name}-over"
    await ask(waiting)
    await client.reject((await ask(over)).id)
    async with system.stores() as stores:
        catalogs = Catalogs(stores)
        _, usual = await catalogs.current()
        with Receiver() as added:
            await catalogs.publish(replace(usual, notify=(*usual.notify, catalog.Webhook(added.url))))
            try:
                await ask(f"{name}-next")
                await until(lambda: posts(added, f"{name}-next"))
            finally:
                await catalogs.publish(usual)
    assert (events(added, waiting), events(added, over)) == (["opened"], [])
    assert "webhook-signature" not in added.posts[0].headers


async def test_a_target_that_is_gone_is_called_once_and_its_reason_is_logged(system, stores, ask, name):
    catalogs, log = Catalogs(stores), system.data / "logs" / "approvals.log"
    _, usual = await catalogs.current()
    with Receiver() as gone:
        gone.answer = lambda body: (410, {}, b"channel_is_archived\x1b at /key-in-the-path " + b"x" * 1_000_000)
        with_gone = replace(usual, notify=(*usual.notify, catalog.Webhook(f"{gone.url}/key-in-the-path")))
        await catalogs.publish(with_gone)
        try:
            for session in (name, f"{name}-next"):
                said = f"of {(await ask(session)).id} (HTTP 410: 'channel_is_archived"
                await until(lambda said=said: said in log.read_text())
            assert (len(gone.posts), "key-in-the-path" in log.read_text()) == (1, False)

            gone.answer = lambda body: (200, {})
            await catalogs.publish(replace(with_gone, people=(*usual.people, name)))
            await ask(f"{name}-back")
            await until(lambda: posts(gone, f"{name}-back"))
        finally:
            await catalogs.publish(usual)


async def test_secrets_stay_out_of_sight_and_a_missing_one_is_named(system, ask, slack, name):
    with slack.answering(failing_for(name, 404)):
        await ask(name)
        await until(lambda: posts(slack, name, 404))
    await until(lambda: posts(slack, name))
    stored = [path.read_bytes() for path in system.data.rglob("*") if path.is_file()]
    everything = b"".join([*stored, system.output.encode(), system.scrape("approvals").encode()])
    assert b"slack:SLACK_URL failed (HTTP 404)" in everything
    assert b"path-that-is-a-secret" not in everything
    assert system.env["HOOK_SECRET"].removeprefix("whsec_").encode() not in everything
    log = (system.data / "logs" / "approvals.log").read_text()
    assert 1 <= log.count("UNSET_SLACK_URL is not set") <= log.count('"started"')
