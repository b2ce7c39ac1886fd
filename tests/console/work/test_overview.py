"""The overview, in a real browser."""

import pytest
from playwright.async_api import expect

from support.browser import IN_BROWSER, banner, button, failing, fits, losing_replies, slow
from support.waiting import until

pytestmark = [*IN_BROWSER, pytest.mark.slow]


def part(page, name):
    return page.get_by_role("region", name=name, exact=True)


async def test_each_count_leads_to_its_sessions(page, api, system, name):
    await api.run("echo", "fail", session=f"{name}-failed")
    await api.delegate("finder", name, session=f"{name}-running")
    await until(lambda: has(api, waits_for="tasks", text=name))
    await api.delegate("finder", name, session=f"{name}-held")
    try:
        await page.goto("/#/overview")
        await expect(part(page, "Limits with a queue")).to_contain_text("Concurrency of the tool look_up 1 at once")
        await expect(part(page, "Workers")).to_contain_text("It has all the deployed code.")
        await expect(part(page, "Workers")).to_contain_text("1 of")
        await expect(part(page, "Latest failures")).to_contain_text(f"{name}-failed")
        assert await fits(page)
        for link, session in (
            ("1 session waiting", "held"),
            ("At a limit 1", "held"),
            ("Running 1", "running"),
            ("Failed", "failed"),
        ):
            await page.get_by_role("link", name=link).first.press("Enter")
            await expect(page.get_by_role("heading", name="Sessions")).to_be_visible()
            await expect(page.get_by_role("link", name=name)).to_have_count(1)
            await expect(page.get_by_role("link", name=name)).to_contain_text(f"{name}-{session}")
            await page.go_back()
    finally:
        system.ledger.open_gate(name)
    await api.result(f"{name}-held")


async def has(api, **filters):
    return (await api.sessions(**filters)).sessions


async def test_without_a_worker_it_says_so_and_counts_what_is_blocked(open_page, api, system, name):
    page = await open_page("overview")
    with system.paused("worker"):
        await api.delegate("echo", "Go", session=name)
        await expect(part(page, "Workers")).to_contain_text("No worker is alive")
        await page.get_by_role("link", name="Blocked 1").click()
        await expect(page.get_by_role("link", name=name)).to_be_visible()
    await api.result(name)


async def test_spend_shows_tiny_costs_and_unpriced_usage_as_a_chart_and_as_a_table(page, api, name):
    await api.run("talker", "Hi", labels={name: "acme"})
    await api.run("local", "Hi", labels={name: "<b>free</b>"})
    await page.goto("/#/overview")
    spend = part(page, "Spend")
    await spend.get_by_role("combobox", name="By").select_option(f"label:{name}")
    await page.get_by_label("Period").select_option("7d")
    await page.reload()
    totals = spend.get_by_role("group", name="Totals")
    await expect(totals.get_by_role("row", name="acme")).to_contain_text("$0.000003")
    await expect(totals.get_by_role("row", name="<b>free</b>")).to_contain_text("unpriced")
    await expect(spend).to_contain_text("to priceless")
    await expect(spend.get_by_role("img").locator(".lane")).to_have_count(7)
    assert (await spend.get_by_role("img").locator("[fill*=series]").first.bounding_box())["height"] >= 2
    await spend.get_by_text("The chart as a table").press("Enter")
    await expect(spend.get_by_role("group", name="Cost over time")).to_contain_text("$0.000003")
    await spend.get_by_role("combobox", name="Show").select_option("tokens")
    await expect(spend.get_by_role("group", name="Tokens over time")).to_contain_text("101")
    assert await fits(page)


async def test_a_schedule_is_paused_resumed_and_run_once_through_a_lost_reply(open_page, api):
    page = await open_page("overview", phone=True)
    await button(page, "Pause nightly").press("Enter")
    await expect(button(page, "Resume nightly")).to_be_focused()
    assert (await api.schedules())[0].paused
    await page.keyboard.press("Enter")
    await expect(button(page, "Pause nightly")).to_be_focused()
    async with losing_replies(page, "schedule.trigger"):
        await button(page, "Run now: nightly").click()
        await expect(part(page, "Schedules")).to_contain_text("It may have taken effect")
    [run] = await until(lambda: has(api, labels={"schedule": "nightly"}, status="completed"))
    await button(page, "Run now: nightly").click()
    await expect(part(page, "Schedules")).to_contain_text(f"Started {run.session}")
    assert len(await has(api, labels={"schedule": "nightly"})) == 1
    assert await fits(page)


async def test_a_stuck_worker_and_a_refused_firing_are_told_in_words(open_page):
    async def worsen(route):
        reply = await (await route.fetch()).json()
        for worker in reply.get("workers", ()):
            worker |= {"state": "stuck", "slots": 0, "busy": 1, "tasks": [{"session": "hog", "task": 2}], "lacks": [0]}
        for schedule in reply.get("schedules", ()):
            schedule["problem"] = "stale: Revision 1 is gone."
        await route.fulfill(json=reply)

    page = await open_page()
    await page.route(lambda url: "overview.get" in url or "schedules.list" in url, worsen)
    await page.goto("/#/overview")
    await expect(part(page, "Workers").get_by_role("link", name="Task 2 of hog")).to_be_visible()
    await expect(part(page, "Workers")).to_contain_text("but for the agent echo")
    await expect(part(page, "Schedules")).to_contain_text("Its latest firing was refused. Revision 1 is gone.")
    await page.unroute_all(behavior="ignoreErrors")


async def test_a_part_that_is_slow_refused_or_failing_leaves_the_others(open_page):
    page = await open_page()
    async with slow(page, "spend.list"), failing(page, "schedules.list", 403, "forbidden", "Only an operator may."):
        await page.goto("/#/overview")
        await expect(part(page, "Workers")).to_be_visible()
        await expect(part(page, "Spend")).to_contain_text("Loading")
        await expect(part(page, "Schedules").get_by_role("alert")).to_contain_text("Only an operator may.")
    async with failing(page, "overview.get"):
        await expect(banner(page)).to_contain_text("Not live since")
    await expect(banner(page)).to_be_empty()
