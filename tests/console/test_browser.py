"""The page, in a real Chromium."""

import json
import re
from urllib.parse import quote

import pytest
import pytest_asyncio
from playwright.async_api import expect

from retinue_core.auth.tokens import issue_token, revoke_token
from support.browser import IN_BROWSER, PHONE, button, fits
from support.waiting import open_requests

MARKUP = "<img src=x onerror=alert(1)><marquee>hi</marquee>"

pytestmark = IN_BROWSER


@pytest.fixture
def client(api):
    return api


@pytest_asyncio.fixture(loop_scope="module")
async def page(open_page):
    return await open_page(token=None)


async def sign_in(page, token, fragment):
    await page.goto(f"/#/{fragment}")
    await page.get_by_label("Your token").fill(token)
    await page.keyboard.press("Enter")


def row(page, text):
    return page.get_by_role("treeitem").filter(has_text=text)


async def shows_as_text(locator):
    await expect(locator).to_contain_text(MARKUP)
    assert await locator.page.locator("main :is(img, marquee)").count() == 0


async def test_a_run_is_followed_edited_approved_and_answered(page, client, system, name):
    await client.delegate("desk", MARKUP, session=name)
    await page.goto(system.command("console").stdout.strip())
    await page.get_by_role("link", name=name).click()
    await expect(row(page, "look_up")).to_contain_text("running")
    await expect(page.get_by_role("treeitem")).to_have_count(2)
    system.ledger.open_gate(name)
    await expect(row(page, "look_up")).to_contain_text("completed")
    await expect(row(page, "approval #4")).to_contain_text("needs a person")
    await expect(page.get_by_role("region", name="waiting for")).to_contain_text("Escalates to leads in")

    await page.get_by_role("link", name="Review").click()
    card = page.get_by_role("article")
    await shows_as_text(card)
    await expect(card).to_contain_text(re.compile(r"to leads in .*Expiresin"))
    await button(card, "Edit").click()
    await card.get_by_label("amount").fill("50")
    await button(card, "Approve with edits").click()
    await expect(card).to_contain_text("Approved with edits by owner")

    await page.get_by_role("link", name="Open the session").click()
    await row(page, "question #5").click()
    await page.get_by_role("complementary").get_by_role("link", name="Review").click()
    await shows_as_text(card)
    await card.get_by_label("Your answer").fill(f"Say {MARKUP}")
    await button(card, "Send answer").click()
    await shows_as_text(card.locator(".decide").filter(has_text="Answered by owner"))
    await page.get_by_role("link", name="Open the session").click()
    await expect(page.get_by_role("region", name="Result")).to_contain_text(f"Say {MARKUP}")
    await expect(page.get_by_role("treeitem").filter(has_text="completed")).to_have_count(5)
    assert (await client.get(name)).result == {
        "account": 2**63 - 1,
        "amount": 50,
        "memo": MARKUP,
        "said": f"Say {MARKUP}",
    }

    await row(page, "desk").click()
    await shows_as_text(page.get_by_role("complementary").locator("section", has_text="Input"))
    await page.get_by_role("link", name="Receipt").click()
    await expect(page.get_by_role("row").filter(has_text="approval: refund")).to_contain_text("approve, editedowner")
    history = await (await page.context.new_cdp_session(page)).send("Page.getNavigationHistory")
    assert not [entry for entry in history["entries"] if "sign-in" in entry["url"]]


async def test_a_notices_link_survives_the_sign_in_on_a_phone_until_the_token_is_revoked(page, client, system, name):
    session = f"{name}/<ü?#%"
    await client.delegate("payer", "pay \u202eevil", session=session)
    [request] = await open_requests(client, session)
    await page.set_viewport_size(PHONE)
    async with system.stores() as stores:
        intern, support = [await issue_token(stores, person) for person in ("intern", "support")]
        for token, told in [("rt_guess", "retinue token"), (intern, "for support to decide, not you")]:
            await sign_in(page, token, f"requests/{quote(request.id, safe='')}")
            await expect(page.get_by_role("alert")).to_contain_text(told)
        await button(page, "Sign out").click()
        await sign_in(page, support, f"requests/{quote(request.id, safe='')}")
        await expect(page.get_by_role("article")).to_contain_text(r"pay \u202eevil")
        assert await page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
        await button(page, "Reject").click()
        await expect(page.get_by_role("article")).to_contain_text("Rejected by support")
        await page.get_by_role("link", name="Open the session").click()
        await expect(row(page, "payer")).to_contain_text("rejected")
        await revoke_token(stores, support)
    await page.goto("/#/sessions")
    await expect(page.get_by_label("Your token")).to_be_visible()


@pytest.mark.slow
async def test_a_session_is_paused_aborted_and_retried_across_a_restart(page, client, system, owner_token, name):
    await client.delegate("desk", "Go", session=name)
    await sign_in(page, owner_token, f"sessions/{name}")
    await expect(row(page, "look_up")).to_contain_text("running")
    await button(page, "Pause").click()
    await button(page, "Resume").wait_for()
    await system.kill("console")
    await system.ready()
    system.ledger.open_gate(name)
    await expect(row(page, "desk")).to_contain_text("paused")
    await button(page, "Resume").click()
    await expect(row(page, "approval")).to_contain_text("needs a person")
    await client.approve((await open_requests(client, name))[0].id)
    await expect(row(page, "question")).to_contain_text("needs a person")
    await button(page, "Abort").click()
    await button(page, "Abort session").click()
    await button(page, "Retry").click()
    await expect(page.locator("dl", has_text="Retry of")).to_contain_text(name)
    retry = page.url.rpartition("/")[2]
    system.ledger.open_gate(retry)
    await open_requests(client, retry)
    await page.get_by_role("link", name="Receipt").click()
    await page.get_by_role("row").filter(has_text="reused from").get_by_role("link", name=name, exact=True).click()
    await expect(page.locator("dl", has_text="Retried as")).to_contain_text(retry)
    await client.abort(retry)
    await page.goto("/#/sessions?status=aborted")
    await expect(page.get_by_role("row").filter(has_text=f"Retried as {retry}")).to_contain_text("aborted")


@pytest.mark.slow
async def test_a_large_tree_and_a_transcript_are_read_from_the_keyboard(page, client, owner_token, name):
    await client.delegate("clerk", "Where is it?", session=f"{name}c")
    await sign_in(page, owner_token, f"sessions/{name}")
    await expect(page.get_by_text("No such session yet")).to_be_visible()
    await client.delegate("wide", "299", session=name)
    await expect(page.get_by_text("300 completed")).to_be_visible()
    assert await page.get_by_role("treeitem").count() < 100
    await page.get_by_role("tree").press("End")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("complementary", name="Task 300")).to_contain_text("found")
    await page.keyboard.press("Escape")
    await expect(page.get_by_role("tree")).to_be_focused()
    await page.keyboard.press("ArrowLeft")
    await page.keyboard.press("ArrowLeft")
    await expect(page.get_by_role("treeitem")).to_have_count(1)

    await page.goto(f"/#/sessions/{name}c/tasks/1")
    turns = ["Where is it?", "Calls look_up", "Result of look_upfound", "It is on the shelf."]
    await expect(page.locator(".transcript > li")).to_contain_text(turns)
    await expect(page.locator(".timeline > li").last).to_contain_text("completed")


async def test_a_result_is_shown_whole(open_page, api, name):
    result = {"b_c": None, "10": [], "2": "", "__proto__": {"length": 0}, "id": 2**63 + 1, "f": 1.0, "": " ", "n": "1"}
    await api.delegate("echo", {"task": "Go", "data": result}, session=name)
    page = await open_page(f"sessions/{name}", phone=True)
    shown = page.get_by_role("region", name="Result")
    await expect(shown.locator("dt")).to_have_text(["b_c", "10", "2", "__proto__", "id", "f", '""', "n"])
    values = ["null", "[]", '""', '{ "length": 0 }', str(2**63 + 1), "1.0", '" "', "1"]
    await expect(shown.locator("dd")).to_have_text(values)
    await button(shown, "JSON").press("Enter")
    assert await shown.locator("pre").inner_text() == json.dumps(result, indent=2)
    assert await fits(page)
