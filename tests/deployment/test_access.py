"""What a client with no credentials can do, on the broker of `retinue up` and on that of compose.yaml."""

import asyncio
import contextlib
import json
import re

import nats
import pytest
from msgspec.structs import replace

import retinue
from deployment.brokers import Broker
from deployment.composed import PASSWORD, ROOT, SERVICES
from retinue_cli.broker.config import broker_config
from retinue_cli.checkup.namespace import streams_of
from retinue_core.auth.tokens import issue_token, token_holder
from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from support.plain import connect, flush, receive
from support.waiting import open_requests, until

PRIVATE = [
    "$JS.API.STREAM.PURGE.COMMITS",
    "$JS.API.STREAM.DELETE.COMMITS",
    "$JS.API.DIRECT.GET.KV_tokens",
    "$KV.tokens.mine",
    "$SYS.REQ.SERVER.PING.JSZ",
    "retinue.internal.commands.0",
    "retinue.internal.commits.0",
    "retinue.internal.work.built-in",
    "retinue.internal.heartbeat",
    "_SVC.guess",
    "$SRV.OTHER",
]


@pytest.fixture(scope="module", params=["compose.yaml", "up"])
def deployed(request, composed, binary):
    """The same services, with their broker restarted on each configuration in turn."""
    if request.param == "compose.yaml":
        yield composed
        return
    broker = composed.broker
    options = {"namespace": "retinue", "password": PASSWORD, "fsync": binary.can_fsync, "store_bytes": 2**25}
    local = Broker(binary, broker.folder, broker_config(name="retinue", port=broker.port, **options).decode())
    local.port = broker.port
    broker.stop()
    local.start()
    composed.wait_until_ready()
    yield composed
    local.stop()
    broker.start()
    composed.wait_until_ready()


@contextlib.asynccontextmanager
async def stranger(url):
    denials = []

    async def note(error):
        denials.append(str(error))

    connection = await nats.connect(url, error_cb=note)
    try:
        yield connection, denials
    finally:
        await connection.close()


async def test_a_public_client_is_denied_every_private_subject(deployed):
    broadcasts = ["retinue.result.s1", "retinue.graph.s1", "retinue.inbox.approval", "_INBOX.other"]
    # Requests to the API carry tokens.
    overhearing = [">", "retinue.>", "retinue.*.*", "retinue.api.inbox.decide", "retinue.delegate.echo", *PRIVATE]
    async with stranger(deployed.url) as (connection, denials):
        for subject in PRIVATE + broadcasts:
            await connection.publish(subject, b"{}")
        for subject in overhearing:
            await connection.subscribe(subject)
        expected = [f'publish to "{subject.lower()}"' for subject in PRIVATE + broadcasts]
        expected += [f'subscription to "{subject.lower()}"' for subject in overhearing]
        await until(lambda: len(denials) == len(expected))
    assert [denial.partition("violation for ")[2] for denial in denials] == expected
    bus = await Bus.connect(replace(deployed.settings, nats_user=None, nats_password=None), "test", "_INBOX")
    with pytest.raises(retinue.RetinueError, match="the services' credentials"):
        await Stores.open(bus, 4)
    await bus.close()


async def test_a_steered_reply_never_reaches_the_services_and_no_token_is_overheard(deployed, name):
    async with deployed.stores() as stores, connect(deployed.url) as plain:
        token = await issue_token(stores, "support")
        overheard = [await plain.listen(subject) for subject in ("_INBOX.>", "retinue.inbox.*", "retinue.result.*")]
        async with retinue.Client(deployed.url, token=token) as client:
            await client.delegate("script", "return await ctx.call(refund, me, 5)", session=name)
            [request] = await open_requests(client, name)
            result = asyncio.create_task(client.result(name))
            other = (await client.run("echo", "Something else")).session
            before = await streams_of(stores)
            inside = await stores.bus.nats.subscribe(">")
            await flush(stores.bus.nats)

            # Replies of a service and of JetStream itself, each with words that nothing else here sends.
            for target in [*PRIVATE, f"retinue.result.{name}"]:
                await plain.nats.publish("retinue.api.session.get", b'{"session": "steered"}', reply=target)
                await plain.nats.publish("retinue.delegate.nobody", b"Go", reply=target)
            for session in (other, name):
                body = json.dumps({"session": session}).encode()
                await plain.nats.publish("retinue.api.session.get", body, reply=f"retinue.result.{name}")
            watch = await plain.api("graph.watch", session=name, inbox="retinue.internal.commands.0")
            forged = await plain.api("inbox.decide", id=request.id, token="rt_guess", decision="approve")
            assert (watch["error"]["code"], forged["error"]["code"]) == ("invalid", "forbidden")

            steered = []
            while len(steered) < 2 * (len(PRIVATE) + 1):
                message = await inside.next_msg(timeout=30)
                if message.data.startswith(b'{"stream":"INTAKE"') or b"steered" in message.data[15:]:
                    steered.append(message.subject)
            assert all(subject.startswith("_R_.") for subject in steered)
            after = await streams_of(stores)
            assert after["COMMITS"].state.first_seq == before["COMMITS"].state.first_seq
            assert after["KV_tokens"].state.last_seq == before["KV_tokens"].state.last_seq
            assert (after["ASIDE"].state.messages, deployed.ledger.read(name)) == (0, [])

            await client.approve(request.id)
            assert ((await result).session, (await result).result) == (name, 5)
        await flush(plain.nats)
        heard = [(await each.next_msg()).data for each in overheard for _ in range(each.pending_msgs)]
    assert any(request.id.encode() in data for data in heard)
    assert not any(token.encode() in data for data in heard)


async def test_a_client_with_the_manuals_account_of_its_own_is_not_overheard(binary, tmp_path, composed):
    async def echo(message):
        await message.respond(message.data)

    [account] = re.findall(r"^SHOP \{.*?^\}", (ROOT / "docs" / "security.md").read_text(), re.DOTALL | re.MULTILINE)
    config = composed.broker.config.replace("accounts {", f"accounts {{\n{account}")
    broker = Broker(binary, tmp_path, config, composed.broker.env | {"RETINUE_BROKER_STORE": "s", "SHOP_PASSWORD": "x"})
    settings = replace(composed.settings, nats_url=broker.start().url)
    try:
        service = await Bus.connect(settings, "test")
        await service.subscribe("retinue.api.echo", echo)
        await service.request("retinue.api.echo", b"")
        shop = await Bus.connect(replace(settings, nats_user="shop", nats_password="x"), "test", "_INBOX.shop")
        async with connect(broker.url) as plain:
            replies = await plain.listen("_INBOX.>")
            assert await shop.request("retinue.api.echo", b"Private") == b"Private"
            await plain.api("echo")
            assert await receive(replies) == {}
        await service.close()
        await shop.close()
    finally:
        broker.stop()


async def test_no_secret_reaches_a_log_or_a_program_that_a_tool_starts(composed):
    async with retinue.Client(composed.url) as client:
        body = "import subprocess; return await ctx.step(subprocess.getoutput, 'env')"
        environment = (await client.run("script", body)).result
    assert f"RETINUE_NATS_URL={composed.url}" in environment
    assert PASSWORD not in environment + "".join(map(composed.log, SERVICES))


async def test_namespaces_share_a_broker_and_nothing_else(start_broker, composed):
    settings = replace(composed.settings.without_broker(), nats_url=start_broker('jetstream {store_dir: "."}').url)
    # Each of these begins like another, or like the streams behind buckets.
    spaces = ["a", "a_b", "retinue", "KV", "KV_a"]
    buses = [await Bus.connect(replace(settings, namespace=namespace), "test") for namespace in spaces]
    stores = [await Stores.open(bus, 4) for bus in buses]
    token = await issue_token(stores[0], "owner")
    await stores[0].append("a.delegate.echo", b"Go")
    owned = [await streams_of(each) for each in stores]
    everything = [info.config.name for info in await stores[0].jetstream.streams_info()]
    assert sorted(name for streams in owned for name in streams) == sorted(everything)
    assert [await token_holder(each, token) for each in stores] == ["owner", None, None, None, None]
    assert [await each.last_sequence("INTAKE") for each in stores] == [1, 0, 0, 0, 0]
    for bus in buses:
        await bus.close()


async def test_the_services_of_one_namespace_neither_take_nor_answer_anothers_requests(composed, name):
    bus = await Bus.connect(replace(composed.settings, namespace="retinue_b"), "test")
    stores = await Stores.open(bus, 4)
    await stores.append("retinue_b.delegate.echo", b"Theirs", {"Retinue-Session": name})
    with pytest.raises(retinue.RetinueError, match="not running"):
        await bus.request("retinue_b.api.sessions.list", b"{}")
    async with connect(composed.url) as plain:
        results = await plain.listen(f"retinue.result.{name}")
        await plain.publish("retinue.delegate.echo", b"Ours", {"Retinue-Session": name})
        assert (await receive(results))["result"]["task"] == "Ours"
    assert (await streams_of(stores))["retinue_b_INTAKE"].state.messages == 1
    await bus.close()


@pytest.mark.parametrize("verb", ["PING", "INFO", "STATS"])
async def test_a_public_client_discovers_the_services(deployed, verb):
    async with connect(deployed.url) as plain:
        replies = await plain.listen(plain.nats.new_inbox())
        await plain.nats.publish(f"$SRV.{verb}", b"", replies.subject)
        found = [await receive(replies) for _ in range(3)]
        assert {each["name"] for each in found} == {"retinue-compiler", "retinue-projection", "retinue-approvals"}
        one = await plain.nats.request(f"$SRV.{verb}.{found[0]['name']}.{found[0]['id']}", b"", timeout=10)
        assert (json.loads(one.data)["id"], "internal" in json.dumps(found)) == (found[0]["id"], False)
