"""`deploy --check`, `deploy --add`, `fork` and `logs`, and how a blocked session shows, on one real system."""

import json

import pytest

import retinue
from support.system import BreakableSystem
from support.waiting import until

APP = """
import logging, os, pathlib, retinue
app = retinue.App()

def note(name):
    with pathlib.Path(os.environ["LEDGER"], "ran").open("a") as file:
        print(f'"{name}"', file=file)
    return name

@app.tool(effect="once", approval=True)
def refund(amount: int):
    return note("refund")

@app.tool(effect="read", version="1")
def look():
    return note("look")

def complain(times):
    for _ in range(times):
        logging.getLogger("shop").info("key %s\\nat postgres://ann:hunter2@db \\x1b[2J", os.environ["SHOP_KEY"])
    raise ValueError("first line\\nsecond line")

@app.tool(effect="read")
def broken(times: int):
    complain(times)

@app.tool(effect="read", isolate=True)
def apart():
    complain(1)

@app.agent
async def shipper(ctx, brief):
    seen = [await ctx.step(note, "ordered"), await ctx.call(look)]
    # new
    return [*seen, await ctx.receive("sent"), await ctx.step(note, "sent")]

@app.agent
async def clerk(ctx, brief):
    return await ctx.call(refund, 5)

@app.agent
async def noisy(ctx, brief):
    await ctx.join([ctx.call(broken, int(brief.task)), ctx.call(apart)])
"""
NEW_STEP = 'await ctx.step(note, "checked")'
GUARDED = APP.replace("# new", f'if ctx.changed("check"): {NEW_STEP}')
SECRET = "sk-shop-0123456789"


def write(folder, code):
    (folder / "app.py").write_text(code)
    return folder


@pytest.fixture(scope="module")
def system(tmp_path_factory):
    with BreakableSystem(write(tmp_path_factory.mktemp("shop"), APP), env={"SHOP_KEY": SECRET}) as running:
        yield running


async def waiting(client, agent):
    session = await client.delegate(agent, "Go")

    async def is_waiting():
        return (await client.why(session)).tasks[0].waits_for in ("signal", "person")

    await until(is_waiting)
    return session


async def test_check_lists_what_would_block_and_runs_nothing(system, client, tmp_path):
    shipping, refunding = await waiting(client, "shipper"), await waiting(client, "clerk")
    ran, seqs = system.ledger.read("ran"), [(await client.graph(each)).seq for each in (shipping, refunding)]

    breaking = APP.replace("# new", NEW_STEP).replace("amount: int", "amount: int, why: str = ''")
    breaking = breaking.replace('"1"', '"2"').replace("def noisy", "def quiet")
    checked = system.command("deploy", "--check", write(tmp_path, breaking))
    assert checked.returncode == 1
    assert f"{shipping} #1 shipper: The replay of shipper departs from its record: call 2 was" in checked.stdout
    assert f"{refunding} #2 refund: The tool refund has changed its parameters" in checked.stdout
    assert "lacks the tool look at version 1, pinned by 2 live sessions" in checked.stdout
    assert "Would be removed: agent noisy." in checked.stdout

    # The clerk would take this step at once, beside its call.
    eager = GUARDED.replace("return await ctx.call(refund, 5)", f"return [ctx.call(refund, 5), {NEW_STEP}]")
    checked = system.command("deploy", "--check", "--json", write(tmp_path, eager))
    assert (checked.returncode, json.loads(checked.stdout)["sessions"]) == (0, 2)

    assert system.ledger.read("ran") == ran
    assert [(await client.graph(each)).seq for each in (shipping, refunding)] == seqs
    assert "noisy" in [agent.name for agent in (await client.agents()).agents]
    for session in (shipping, refunding):
        await client.abort(session)


async def test_logs_have_tracebacks_and_records_from_any_process_and_no_secret(system, client):
    session = await client.delegate("noisy", "1000")
    shown = system.command("logs", session, "--follow").stdout
    assert shown.count('raise ValueError("first line') == 2
    assert "#3 apart info: key [SHOP_KEY]\n    at postgres://ann:[password]@db \\u001b[2J" in shown
    assert 200 <= shown.count("#2 broken info") < 1000 and "some are left out" in shown
    assert system.command("logs", session, "--task", 3, "--json").stdout.count("\n") == 2
    assert SECRET not in shown + (system.data / "logs" / "worker.log").read_text()
    async with system.client("not a token") as stranger:
        with pytest.raises(retinue.RetinueError) as refusal:
            await stranger.logs(session)
    assert refusal.value.code == "forbidden"


async def test_a_fork_is_started_once_and_its_receipt_names_what_it_reused(system, client, name):
    origin = await waiting(client, "shipper")
    with pytest.raises(retinue.RetinueError, match="still has live tasks"):
        await client.fork(origin)
    await client.send(origin, "sent", "first")
    await client.result(origin)
    assert system.command("fork", origin, "--at", 3, "--session", name).stdout == f"{name}\n"
    assert await client.fork(origin, at=3, new_session=name) == name
    with pytest.raises(retinue.RetinueError, match="another body"):
        await client.fork(origin, at=2, new_session=name)
    await client.send(name, "sent", "second")
    assert (await client.result(name)).result == ["ordered", "look", "second", "sent"]
    receipt = await client.receipt(name)
    assert (receipt.summary.fork_of, receipt.summary.retry_of) == (origin, None)
    reused = [(work.session, work.name, work.is_whole, work.definitions) for work in receipt.reused]
    assert reused == [(origin, "shipper", False, receipt.definitions), (origin, "look", True, receipt.definitions)]


@pytest.mark.slow
async def test_a_prune_takes_the_logs_too(system, client, stores):
    async def kept():
        return (await stores.jetstream.stream_info(stores.names.store("LOGS"))).state.messages

    await client.run("noisy", "1")
    await until(kept)
    assert (await system.command_in_thread("prune", "--older-than", "0s")).returncode == 0
    assert not await kept()


GPU = """
import retinue
app = retinue.App()

@app.tool(effect="read")
def render():
    return "rendered"

@app.agent(tools=["render", "look"])
async def artist(ctx, brief):
    return [await ctx.call(render), await ctx.call("look")]
"""


@pytest.mark.slow
async def test_a_second_project_is_added_or_says_what_it_removed(system, client, tmp_path):
    gpu = write(tmp_path, GPU)
    assert system.command("deploy", "--add", gpu).stdout.startswith("Added 1 agent, 1 tool")
    with system.extra("worker", gpu):
        assert (await client.run("artist", "Go")).result == ["rendered", "look"]
    assert system.command("deploy", "--check", "--add", system.project).stdout.endswith("none would block.\n")
    said = system.command("deploy", system.project).stdout
    assert "Removed: agent artist, tool render." in said and "--add" in said


@pytest.mark.slow
async def test_a_blocked_session_shows_in_ls_doctor_and_a_metric(tmp_path):
    with BreakableSystem(write(tmp_path, APP)) as system:
        async with system.client() as client:
            session = await waiting(client, "shipper")
            write(tmp_path, APP.replace("# new", NEW_STEP))
            await system.kill("worker")
            await client.send(session, "sent")
            await until(lambda: system.metric("projection", "retinue_blocked_sessions") == 1)
            assert "live, blocked" in system.command("ls").stdout
            doctor = system.command("doctor")
            assert doctor.returncode == 1 and f"go on with these sessions: {session} (shipper)" in doctor.stdout

            write(tmp_path, GUARDED)
            await system.kill("worker")
            new = await waiting(client, "shipper")
            await client.send(new, "sent")
            assert [(await client.result(each)).status for each in (session, new)] == ["completed"] * 2
            assert system.ledger.read("ran").count("checked") == 1
            await until(lambda: system.metric("projection", "retinue_blocked_sessions") == 0)
