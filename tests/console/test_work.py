"""One quick pass through starting, chat and the overview. The folder `work` has the rest."""

from playwright.async_api import expect

from support.browser import IN_BROWSER, button

pytestmark = IN_BROWSER


async def test_work_is_started_talked_to_and_counted(open_page, name):
    page = await open_page("start/agent/wide")
    await page.get_by_label("Task").fill("1")
    await button(page, "Start wide").click()
    await expect(page.get_by_role("region", name="Result")).to_be_visible()
    await page.goto(f"/#/chat/{name}")
    await page.get_by_label("Talk to").select_option("clerk")
    await page.get_by_role("textbox", name="Message").fill("Where is it?")
    await page.keyboard.press("Enter")
    await expect(page.locator(".answer")).to_contain_text("It is on the shelf.")
    await page.get_by_role("link", name="Overview").click()
    await expect(page.get_by_role("group", name="Totals").first).to_contain_text("clerk")
