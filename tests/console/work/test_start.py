"""Starting an agent or a mission, in a real browser."""

import re

import pytest
from playwright.async_api import expect

from support.browser import IN_BROWSER, button, failing, fits, losing_replies, slow
from support.waiting import until

pytestmark = [*IN_BROWSER, pytest.mark.slow]


async def started(page):
    await expect(page).to_have_url(re.compile("#/sessions/"))
    return page.url.rpartition("/")[2]


async def test_a_whole_brief_survives_a_reload_and_leads_to_its_session(page, api, name):
    await page.goto("/#/start")
    await page.get_by_role("link", name="echo Gives its brief back.").press("Enter")
    await page.get_by_label("Task").fill("Two\nlines")
    await page.get_by_label("Data", exact=True).select_option(label="JSON")
    await page.get_by_label("Data (json)").fill('{"z": 9223372036854775807, "a": []}')
    await page.locator("[type=file]").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b"1,2"})
    await expect(page.locator(".files li")).to_have_text("a.csv")
    await page.get_by_text("Constraints, evidence and more").press("Enter")
    await button(page, "Add to Constraints").press("Enter")
    await page.keyboard.type("Be brief")
    await page.get_by_text("Labels, priority and context").press("Enter")
    await button(page, "Add to Labels").press("Enter")
    await page.keyboard.type("tenant")
    await page.get_by_label("Value", exact=True).fill(name)
    await page.get_by_label("Priority").select_option(label="high")
    await page.reload()
    await expect(page.get_by_label("Value", exact=True)).to_have_value(name)
    assert await fits(page)
    await page.get_by_label("Task").press("Control+Enter")
    receipt = await api.receipt(await started(page))
    assert await api.read_file(receipt.input.pop("files")[0]) == b"1,2"
    assert receipt.input == {"task": "Two\nlines", "constraints": ["Be brief"], "data": {"z": 2**63 - 1, "a": []}}
    assert (receipt.summary.labels, receipt.summary.priority) == ({"tenant": name}, "high")
    await page.go_back()
    await expect(page.get_by_label("Task")).to_be_empty()


async def test_a_missions_refusal_is_shown_by_its_field(open_page, api):
    page = await open_page("start/mission/order", phone=True)
    order = page.get_by_label("Order")
    await order.fill("B-7")
    await button(page, "Start order").click()
    await expect(page.get_by_label("Account")).to_be_focused()
    await page.keyboard.type("9223372036854775807\n")
    await expect(order).to_be_focused()
    await expect(order).to_have_accessible_description(re.compile("does not match"))
    await order.fill("A-7")
    await page.get_by_label("Scan", exact=True).select_option(label="A file")
    await page.locator("[type=file]").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"})
    await expect(button(page, "Remove")).to_be_visible()
    await button(page, "Start order").click()
    given = (await api.receipt(await started(page))).input
    assert await api.read_file(given.pop("scan")) == b"a"
    assert given == {"order": "A-7", "account": 2**63 - 1}


async def test_a_refusal_opens_the_folded_field_that_it_is_about(open_page):
    page = await open_page("start/agent/echo")
    await page.get_by_label("Task").fill("Go")
    await page.get_by_text("Constraints, evidence and more").click()
    await button(page, "Add to Evidence").click()
    await page.keyboard.type("policy")
    await page.get_by_label("Revision").fill("1")
    await page.get_by_text("Constraints, evidence and more").click()
    await button(page, "Start echo").click()
    await expect(page.get_by_role("group", name="Evidence").first).to_contain_text("There is no source 'policy'")
    await expect(page.get_by_label("Source id")).to_be_focused()


@pytest.mark.parametrize("is_changed", [False, True], ids=["same", "changed"])
async def test_pressing_again_after_a_lost_reply_starts_no_second_session(open_page, api, name, is_changed):
    page = await open_page("start/agent/echo")
    await page.get_by_label("Task").fill(name)
    async with losing_replies(page, "delegate"):
        await button(page, "Start echo").click()
        await expect(page.get_by_role("alert")).to_contain_text("It may have started")
    await page.reload()
    if is_changed:
        await page.get_by_label("Task").fill(f"{name} please")
    await button(page, "Start echo").click()
    if is_changed:
        await page.get_by_role("link", name="Open that session").click()
    session = await started(page)
    assert [each.session for each in (await api.sessions(text=name)).sessions] == [session]


async def test_a_hanging_start_or_a_failed_upload_locks_and_loses_nothing(open_page, api, name):
    page = await open_page("start/agent/echo", clock=True)
    await page.get_by_label("Task").fill(name)
    async with failing(page, "files.put"):
        await page.locator("[type=file]").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"})
        await expect(page.locator(".files")).to_contain_text("a.txt was not stored")
    await button(page, "Start echo").click()
    await expect(page.get_by_role("alert")).to_contain_text("Remove a.txt")
    await button(page, "Try again").click()
    await expect(page.locator(".files li")).to_have_text("a.txt")
    async with slow(page, "delegate") as calls:
        await button(page, "Start echo").dblclick()
        await until(lambda: calls)
        await page.clock.fast_forward(16_000)
        await expect(page.get_by_role("alert")).to_contain_text("No answer came")
        assert len(calls) == 1
    await button(page, "Start echo").click()
    assert (await api.result(await started(page))).result["files"][0]["name"] == "a.txt"
