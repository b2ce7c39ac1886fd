"""The list of sessions and the views of one, in a real Chromium."""

import re
from pathlib import Path

import pytest
from playwright.async_api import expect

from retinue.testing import ScriptedModelServer, ScriptedReply
from support.browser import IN_BROWSER, banner, button, failing, fits, losing_replies, slow
from support.scripts import by_agent, calls
from support.system import BreakableSystem
from support.waiting import closed, open_requests

PROJECT = Path(__file__).parent / "sessions_project"
SCRIPT = by_agent(
    clerk=[calls(("look_up", {})), "It is on the shelf."],
    thrifty=[ScriptedReply("Yes.", input_tokens=2, output_tokens=1)],
)

pytestmark = [*IN_BROWSER, pytest.mark.slow]


@pytest.fixture(scope="module")
def system():
    with ScriptedModelServer(SCRIPT) as models, BreakableSystem(PROJECT, model_server=models, console=True) as running:
        yield running


def task(page, text):
    return page.get_by_role("treeitem").filter(has_text=text)


def listed(page):
    return page.locator(".sessions .subject code")


def standing(page):
    return page.get_by_role("region", name="waiting for")


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


async def ended(api, agent, session, data=None, text="Go", **options):
    await api.delegate(agent, {"task": text, "data": data}, session=session, **options)
    await closed(api, session)


async def test_sessions_are_found_by_filters_that_the_address_keeps(page, api, name):
    good, bad, retry, behind = (f"{name}{end}" for end in "abcd")
    await ended(api, "shopper", good, text=f"Buy w{name} <i>now</i>", labels={"run": name, "tier": "a,b"})
    await ended(api, "shopper", bad, "cake", labels={"run": name})
    await api.retry(bad, new_session=retry)
    await api.delegate("starter", "Go", session=behind, labels={"run": name})
    await api.result(behind), await api.result(retry)
    await page.goto("/#/sessions")
    search = page.get_by_label("Search")
    await search.press_sequentially(name[2:])
    await expect(listed(page)).to_have_count(4)
    await expect(page).to_have_url(re.compile(f"search={name[2:]}$"))
    await expect(search).to_be_focused()
    rows = page.get_by_role("row")
    await expect(rows.filter(has_text=good)).to_contain_text("<i>now</i>")
    await expect(rows.filter(has_text=f"Retried as {retry}")).to_contain_text("KeyError: 'cake'")
    assert await fits(page)

    await link(page, "Live").press("Enter")
    await expect(listed(page)).to_have_text([behind])
    await expect(rows.last).to_contain_text("completedbackground work")
    await expect(link(page, "Live")).to_be_focused()
    await page.go_back()
    await search.fill(f"W{name} buy")
    await expect(listed(page)).to_have_text([good])
    await search.fill("")
    await page.get_by_label("Label").fill("run")
    await expect(page.get_by_role("alert")).to_contain_text("as in tenant=acme")
    await page.get_by_label("Label").fill(f"tier=a,b, run={name}")
    await expect(listed(page)).to_have_text([good])
    await page.get_by_label("Label").fill(f"run={name}")
    await page.get_by_label("Agent or mission").fill("shopper")
    await page.keyboard.press("Enter")
    await link(page, "Failed").click()
    await page.reload()
    await expect(listed(page)).to_have_text([retry, bad])
    await expect(page.get_by_label("Label")).to_have_value(f"run={name}")
    await page.goto(f"/#/sessions?search={name}&waits_for=timer")
    await expect(listed(page)).to_have_text([behind])
    await page.get_by_role("link", name="Remove this filter").click()
    await expect(listed(page)).to_have_count(4)
    await api.abort(behind)
    await api.start_mission("stock", {"shop": name, "aisles": [1]})
    await search.fill("stock")
    await expect(rows.filter(has_text=f"shop: {name} · aisles: [1]")).to_be_visible()


async def test_a_slow_or_refused_list_loses_nothing_that_was_typed(open_page, api, name):
    await ended(api, "echo", name)
    page = await open_page()
    async with slow(page, "sessions.list"):
        await page.goto("/#/sessions")
        await expect(page.get_by_text("Loading")).to_be_visible()
        await page.get_by_label("Search").fill(name)
        await expect(page).to_have_url(re.compile(name))
    await expect(listed(page)).to_have_text([name])
    async with failing(page, "sessions.list", 403, "forbidden", "Only an operator may."):
        await link(page, "Completed").click()
        await expect(page.get_by_role("alert")).to_have_text("Only an operator may.")
        await expect(banner(page)).to_be_empty()
    await expect(listed(page)).to_have_text([name])


async def test_a_failed_task_shows_its_traceback_and_is_forked_once(page, api, name):
    await ended(api, "shopper", name, "cake")
    await page.goto(f"/#/sessions/{name}/tasks/3")
    panel = page.get_by_role("complementary")
    await expect(panel.locator(".logs > li")).to_contain_text(["No price list has <b>cake</b>", '{"tea": 3}[item]'])
    await panel.get_by_text("Fork from this task").press("Enter")
    await expect(panel.get_by_role("radio", name="Keeps the tasks before #3")).to_be_checked()
    await page.keyboard.press("Tab")
    await page.keyboard.press("ArrowDown")
    await expect(panel.get_by_role("radio", name="Redo price")).to_be_checked()
    assert await fits(page)
    async with losing_replies(page, "session.fork") as asked:
        await button(panel, "Start the fork").press("Enter")
        await expect(panel.get_by_text("it starts only once")).to_be_visible()
    assert asked[0].post_data_json["redo"] == "price"
    await page.reload()
    await panel.get_by_text("Fork from this task").click()
    await panel.get_by_role("radio", name="Redo price").check()
    await button(panel, "Start the fork").click()
    await expect(page.locator("dl", has_text="Fork of")).to_contain_text(name)
    [fork] = [one.session for one in (await api.sessions()).sessions if one.fork_of == name]
    assert page.url.endswith(fork)
    await expect(task(page, "look_up")).to_contain_text("reused")
    await link(page, "Receipt").click()
    await expect(page.locator(".receipt")).to_contain_text(f"This is a fork of {name}")
    await expect(page.get_by_role("row").filter(has_text="tool look_up #2")).to_contain_text("Its result")
    assert await fits(page)
    await link(page, "Logs").click()
    await expect(page.locator(".logs > li").first).to_contain_text("price #3")


async def test_a_retry_whose_reply_is_lost_starts_once(open_page, api, name):
    await ended(api, "shopper", name, "cake", labels={"run": name})
    page = await open_page(f"sessions/{name}")
    async with losing_replies(page, "session.retry") as asked:
        await button(page, "Retry").press("Enter")
        await expect(page.get_by_text("it starts only once")).to_be_visible()
    retry = asked[0].post_data_json["new_session"]
    await closed(api, retry)  # It has failed too, so the system would start another.
    await expect(page.locator("dl", has_text="Retried as")).to_contain_text(retry)
    await page.keyboard.press("Enter")
    await expect(page).to_have_url(re.compile(retry))
    assert len((await api.sessions(labels={"run": name})).sessions) == 2
    await page.go_back()
    await expect(link(page, "Open its retry")).to_be_visible()


async def test_each_wait_is_called_what_it_is(open_page, api, name):
    await api.delegate("held", "Go", session=name, thread=name)
    await api.delegate("held", "Next", session=f"{name}n", thread=name)
    page = await open_page(f"sessions/{name}", phone=True)
    for words in ("running", "over a limit", "awaiting a retry", "awaiting a signal"):
        await expect(page.locator(".tally")).to_contain_text(f"1 {words}")
        await expect(task(page, words)).to_have_count(1)
    lines = [re.compile("parcel.*gives up in (2d|1d 23h)"), "tries again in", "the concurrency of the tool scarce"]
    await expect(standing(page).get_by_role("listitem")).to_contain_text(lines)
    assert await fits(page)
    await page.goto(f"/#/sessions/{name}n")
    await expect(task(page, "held")).to_contain_text("awaiting its turn")
    await api.abort(name)
    await expect(task(page, "parcel")).to_be_visible()
    await api.abort(f"{name}n")

    for count, times in [(3, ["ends in 3h", "ends in 2h", "ends in 1h"]), (6, ["first ends in 1h .* last in 6h"])]:
        await api.delegate("sleeper", {"task": "Go", "data": count}, session=f"{name}{count}")
        await page.goto(f"/#/sessions/{name}{count}")
        await expect(standing(page).locator(".times")).to_have_text(list(map(re.compile, times)))
        await expect(page.locator(".tally")).to_contain_text(f"{count} sleeping")
        await api.abort(f"{name}{count}")


async def test_a_pause_and_an_abort_are_plain_and_say_who(open_page, api, name):
    await api.delegate("payer", name, session=name)
    page = await open_page("sessions")
    await page.get_by_role("link", name=name).click()
    await expect(standing(page)).to_contain_text("Nothing is held up")
    await button(page, "Pause").press("Enter")
    await expect(standing(page).get_by_role("heading")).to_have_text("It is paused")
    await expect(button(page, "Resume")).to_be_focused()

    await button(page, "Abort").click()
    await expect(page.get_by_role("dialog", name="payer").locator("code")).to_have_text(name)
    await page.go_back()
    await expect(page.get_by_role("dialog")).to_have_count(0)
    await page.go_forward()
    async with failing(page, "session.resume", 403, "forbidden", "Only an operator may."):
        await button(page, "Resume").click()
        await expect(page.get_by_role("alert")).to_have_text("Only an operator may.")
    assert (await api.summary(name)).status == "live"
    async with slow(page, "session.resume"):
        await button(page, "Resume").click()
        await button(page, "Abort").click()
        await button(page, "Abort session").click()
        await button(page, "Retry").wait_for()
    await link(page, "History").click()
    await expect(page.locator(".timeline > li")).to_contain_text(["pausedby owner", "abort requested#1by owner"])


async def test_a_receipt_and_a_transcript_stay_live_on_a_phone(open_page, api, system, name):
    await api.delegate("stepper", "Go", session=name)
    page = await open_page(f"sessions/{name}/tasks/1", phone=True)
    await expect(page.locator(".timeline")).to_contain_text("claimed")
    system.ledger.open_gate(f"{name}1")  # The task goes on running, so the graph does not change.
    await expect(page.locator(".transcript > li")).to_have_count(1)
    async with failing(page, "task.transcript"):
        await expect(banner(page)).to_contain_text("Not live since")
        system.ledger.open_gate(f"{name}2")
        await expect(page.get_by_role("complementary").locator("header")).to_contain_text("completed")
    await expect(page.locator(".transcript > li")).to_have_count(2)

    await api.delegate("payer", {"task": f"{name}1", "data": 5}, session=f"{name}p")
    await api.pause((await open_requests(api, f"{name}p"))[0].session)
    await page.goto(f"/#/sessions/{name}p/receipt")
    await expect(page.locator(".receipt")).to_contain_text("So far")
    await api.approve((await api.inbox(f"{name}p"))[0].id)
    await expect(page.get_by_role("row").filter(has_text="approval: pay")).to_contain_text("owner")
    await api.abort(f"{name}p")


async def test_a_task_is_found_under_a_fold_and_while_the_tree_loads(open_page, api, name):
    await ended(api, "wide", name)
    page = await open_page()
    async with slow(page, "task.describe"):
        await page.goto(f"/#/sessions/{name}")
        await page.get_by_label("Find a task").fill("price")
        await expect(page.get_by_text("Loading tasks: 0 of 204")).to_be_visible()
        await expect(page.get_by_text("No task matches")).to_be_hidden()
    await expect(page.get_by_role("treeitem")).to_contain_text(["wide", "shopper", "price"])
    await page.get_by_label("Find a task").fill("")
    await page.get_by_role("tree").press("ArrowLeft")
    await expect(page.get_by_role("treeitem")).to_have_count(1)
    await page.get_by_label("Find a task").fill("price")
    await expect(page.get_by_role("treeitem")).to_have_count(3)
    await page.get_by_label("Find a task").fill("nothing")
    await expect(page.get_by_text("No task matches")).to_be_visible()


async def test_refused_arguments_and_small_or_unpriced_spend_are_shown(open_page, api, system, name):
    system.ledger.open_gate(name)
    await ended(api, "payer", name, 9000, text=name)
    await ended(api, "thrifty", f"{name}t")
    await ended(api, "clerk", f"{name}c")
    page = await open_page(f"sessions/{name}/tasks/3")
    await expect(page.locator(".task section", has_text="Arguments")).to_contain_text("amount9000")
    for end, cost in [("t", "$0.000003"), ("c", "unpriced")]:
        await page.goto(f"/#/sessions?search={name}{end}")
        await expect(page.get_by_role("cell").last).to_have_text(cost)
        await page.goto(f"/#/sessions/{name}{end}/tasks/1")
        await expect(page.locator(".facts", has_text=cost)).to_have_count(2)
        await link(page, "Receipt").click()
        await expect(page.get_by_role("cell").last).to_have_text(cost)
    assert any("$0.000003" in one.detail for one in (await api.history(f"{name}t")).events)
    for command in (("receipt", f"{name}t"), ("spend",)):
        assert "$0.000003" in system.command(*command).stdout


async def test_with_no_worker_a_session_is_blocked_and_then_aborting(open_page, api, system, name):
    await api.delegate("stepper", "Go", session=name)
    page = await open_page(f"sessions/{name}")
    await expect(task(page, "stepper")).to_contain_text("running")
    with system.down("worker"):
        await expect(page.locator(".tally")).to_have_text("1 blocked")
        await expect(page.locator(".title .pill")).to_have_text(["blocked"])
        await page.goto("/#/sessions")
        await page.get_by_role("link", name=re.compile("(is|are) blocked")).click()
        await page.get_by_role("link", name=name).click()
        await button(page, "Abort").click()
        await button(page, "Abort session").click()
        await expect(page.locator(".title .pill")).to_have_text(["aborting"])
        await expect(standing(page).get_by_role("listitem")).to_contain_text("being aborted")
        await expect(page.locator(".tally")).to_have_text("1 aborting")
    await button(page, "Retry").wait_for()


async def test_every_view_says_so_while_the_projection_is_stopped(open_page, api, system, name):
    await ended(api, "echo", f"{name}e")
    await api.delegate("sleeper", "Go", session=name)
    views = {"sessions": name, f"sessions/{name}/receipt": "Definitions", f"sessions/{name}e": "Result"}
    pages = [await open_page(address) for address in views]
    for page, text in zip(pages, views.values(), strict=True):
        await expect(page.locator("main")).to_contain_text(text)
    # The result shows midway through the first poll, and only one that has ended gives a "since".
    await expect(pages[-1].get_by_role("treeitem")).to_contain_text("echo")
    with system.down("projection"):
        for page in pages:
            await expect(banner(page)).to_contain_text("Not live since")

    for page in pages:
        await expect(banner(page)).to_be_empty()
