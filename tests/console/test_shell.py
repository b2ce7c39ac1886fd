"""What every view has around it: the top bar, the banner and the timeout of calls."""

import pytest
from playwright.async_api import expect

from support.browser import IN_BROWSER, banner, button, failing, fits, slow
from support.waiting import until

pytestmark = IN_BROWSER


@pytest.mark.slow
async def test_a_failing_or_hanging_call_raises_the_banner_until_one_is_answered(open_page, api, name):
    await api.delegate("wide", "1", session=name)
    page = await open_page("sessions", phone=True, clock=True)
    await expect(page.get_by_role("link", name=name)).to_be_visible()
    async with failing(page, "sessions.list"):
        await expect(banner(page)).to_contain_text("Not live since")
        assert await fits(page)
    await expect(banner(page)).to_be_empty()
    async with slow(page, "sessions.list") as calls:
        await until(lambda: calls)
        await page.clock.fast_forward(5_000)
        await expect(banner(page)).to_contain_text("slow to answer")
        await page.clock.fast_forward(11_000)
        await expect(banner(page)).to_contain_text("No answer came in 15 s")
    await expect(banner(page)).to_be_empty()


@pytest.mark.slow
async def test_a_click_counts_although_its_control_is_painted_again_under_the_pointer(open_page):
    page = await open_page("sessions")
    await page.evaluate("""async () => {
        const { h, paint } = await import("./lib/dom.js");
        const place = document.body.appendChild(h("div"));
        window.show = (text) => paint(place, text, () => h("button", { onclick: () => (window.clicked = text) }, text));
        show("Before");
    }""")
    await button(page, "Before").hover()
    await page.mouse.down()
    await page.evaluate("show('After')")
    await page.mouse.up()
    await expect(button(page, "After")).to_be_visible()
    assert await page.evaluate("window.clicked") == "Before"
