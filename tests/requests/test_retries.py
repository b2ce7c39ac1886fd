"""A session has one retry, which is checked like a new request."""

import asyncio
import hashlib

import pytest

from retinue_compiler.compiler import Compiler
from retinue_core.bus.commands import Commands
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.sources import ProjectSource, deploy_sources, put_source
from retinue_core.retention.pruning import prune
from retinue_proto.api import SourceRequest
from retinue_proto.catalog import RetryClaim
from support.asking import origin, refusal
from support.waiting import closed, open_requests, until


@pytest.fixture
async def failed(client, name):
    """A session that failed before its `once` call."""
    assert (await client.run("payer", name, session=name)).status == "failed"
    return name


async def retry_as_format_1_did(stores, first, session):
    """Beside any other retry, and with no claim."""
    commands = Commands(stores)
    sending = asyncio.create_task(commands.run())
    try:
        await commands.ask(await (await Compiler.current(stores, Catalogs(stores))).retry(session, first)).verdict
    finally:
        sending.cancel()


async def one_of_many_wins(client, system, failed):
    system.ledger.open_gate(failed)
    answers = await asyncio.gather(*(client.retry(failed) for _ in range(8)), return_exceptions=True)
    [retry] = [answer for answer in answers if isinstance(answer, str)]
    assert {(error.code, retry in error.message) for error in answers if error != retry} == {("conflict", True)}
    assert ((await client.result(retry)).result, system.ledger.read(failed)) == ("paid", ["paid"])


async def test_asking_again_continues_from_a_failed_retry_and_conflicts_with_any_other(client, system, failed):
    second = await client.retry(failed, new_session=f"{failed}-2")
    await client.result(second)
    system.ledger.open_gate(failed)
    third = await client.retry(failed)
    assert (await client.result(third)).result == "paid"
    for session in (failed, second):
        error = await refusal(client.retry(session))
        assert (error.code, third in error.message) == ("conflict", True)
    assert [await client.retry(failed, new_session=repeat) for repeat in (second, third)] == [second, third]
    chain = [(summary.retry_of, summary.retried_as) for summary in (await client.sessions(limit=3)).sessions]
    assert chain == [(second, None), (failed, third), (None, second)]
    assert ((await client.summary(failed)).retried_as, system.ledger.read(failed)) == (second, ["paid"])


async def test_of_requests_at_the_same_moment_one_wins(client, system, failed):
    await one_of_many_wins(client, system, failed)


@pytest.mark.slow
async def test_one_wins_across_two_compilers(client, system, plain, name):
    async def both_answer():
        pongs = await plain.listen(plain.nats.new_inbox())
        await plain.nats.publish("$SRV.PING.retinue-compiler", b"", pongs.subject)
        await client.compile_mission("refund")
        return pongs.pending_msgs == 2

    with system.extra("compiler"):
        await until(both_answer)
        for session in (f"{name}-{n}" for n in range(10)):
            await client.run("payer", session, session=session)
            await one_of_many_wins(client, system, session)


async def test_a_retry_that_a_dead_compiler_had_claimed_is_the_one(client, system, stores, failed):
    await stores.retries.write(hashlib.sha256(failed.encode()).hexdigest(), RetryClaim(f"{failed}-2", failed))
    system.ledger.open_gate(failed)
    error = await refusal(client.retry(failed))
    assert (error.code, f"{failed}-2" in error.message) == ("conflict", True)
    assert ((await client.result(f"{failed}-2")).result, system.ledger.read(failed)) == ("paid", ["paid"])


async def test_a_new_id_that_is_used_does_not_use_up_the_retry(client, failed):
    for used in ((await client.run("echo", "Mine")).session, failed):
        error = await refusal(client.retry(failed, new_session=used))
        assert (error.code, "Choose a new id" in error.message) == ("conflict", True)
    assert (await client.summary(await client.retry(failed))).retry_of == failed


async def test_several_retries_of_format_1_are_all_taken_over_with_their_doubts(client, system, stores, name):
    async def cut_off(session):
        await client.abort(session)
        await closed(client, session)

    with system.paused("worker"):
        await cut_off(await client.delegate("hanger", name, session=name))
    first = await origin(stores, name)
    await retry_as_format_1_did(stores, first, f"{name}-a")
    await until(lambda: system.ledger.read(name))
    with system.paused("worker"):
        await retry_as_format_1_did(stores, first, f"{name}-b")
        await cut_off(f"{name}-b")
    error = await refusal(client.retry(f"{name}-b"))
    assert (error.code, f"{name}-a" in error.message) == ("conflict", True)
    await cut_off(f"{name}-a")

    last = await client.retry(name)
    await open_requests(client, last)
    await cut_off(last)
    latest = await origin(stores, last)
    assert [prior.session for prior in latest.root.priors] == [f"{name}-b", f"{name}-a", name]
    assert ([doubt.session for doubt in latest.doubts], system.ledger.read(name)) == ([f"{name}-a"], ["paid"])


async def test_a_prune_takes_a_requests_sessions_together(client, system, stores, failed):
    first = await origin(stores, failed)
    system.ledger.open_gate(failed)
    await client.result(done := await client.retry(failed))
    with system.paused("worker"):
        await retry_as_format_1_did(stores, first, f"{failed}-b")
        await prune(stores, 0)
        await client.abort(f"{failed}-b")
        await closed(client, f"{failed}-b")
    error = await refusal(client.retry(f"{failed}-b"))
    assert (error.code, done in error.message) == ("conflict", True)


async def test_a_missions_input_is_checked_against_todays_schema(client, deployed, name):
    await client.result(await client.start_mission("refund", {"gate": name, "amount": 900}, session=name))
    async with deployed("missions", "refund", input_schema={"properties": {"amount": {"maximum": 100}}}):
        error = await refusal(client.retry(name))
    assert (error.code, "inputSchema" in error.message) == ("invalid", True)
    assert await client.retry(name)


async def test_a_briefs_size_and_evidence_are_checked_again(client, stores, deployed, name):
    source = SourceRequest(name, "r1", "x" * 200)
    await put_source(stores, source)
    await client.run("payer", {"task": name, "evidence": [{"source_id": name, "revision": "r1"}]}, session=name)
    async with deployed("agents", "payer", delegation_max_bytes=200):
        assert (await refusal(client.retry(name))).code == "oversized"
    await deploy_sources(stores, [ProjectSource(source.source_id, source.revision, source.text, ["echo"])], None)
    assert (await refusal(client.retry(name))).code == "missing"
