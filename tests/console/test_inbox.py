"""The inbox, a request's card and signing in, in a real Chromium."""

import re
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import expect

from retinue.testing import ScriptedModelServer, ScriptedReply
from retinue_core.auth.tokens import issue_token
from support.browser import IN_BROWSER, button, failing, fits, losing_replies, slow
from support.scripts import by_agent, repeat_results
from support.system import BreakableSystem
from support.waiting import open_requests

pytestmark = [*IN_BROWSER, pytest.mark.slow]  # They have a system of their own, for an inbox that holds nothing else.

PROJECT = Path(__file__).parent / "inbox_project"
BRIEF = "The chair of order A-1002 came with a broken leg. Put it right."
WORDS = "The photos show the damage, so I will refund it in full."
LETTER = 'Dear customer,\n\nWe are sorry that your "Fjord" chair arrived broken. Your money is on its way.'
LABELS = {"customer": "C-7731"}
REFUND = {"order": "A-1002", "amount": 700, "letter": LETTER}
SCRIPT = by_agent(cashier=[ScriptedReply(WORDS, [("refund", REFUND)]), repeat_results])
REVIEW = {
    "name": "Publish",
    "goalTemplate": "Publish",
    "plannerConfig": {
        "plan": {"steps": [{"id": "sign_off", "action": "human_input", "phase": "deliver", "prompt": "Publish it?"}]}
    },
}
SYNTAX = re.compile(r"[{}`]|max_|already_decided|unknown_outcome|forbidden|JSON")


@pytest.fixture(scope="module")
def system():
    with (
        ScriptedModelServer(SCRIPT) as models,
        BreakableSystem(PROJECT, model_server=models, console=True) as running,
    ):
        yield running


@pytest_asyncio.fixture(loop_scope="module")
async def ask(api, name):
    """Starts an agent, and gives its request. Each test leaves the inbox empty."""

    async def start(agent="cashier", brief=BRIEF, count=1):
        return (
            await open_requests(api, await api.delegate(agent, brief, session=f"{name}{agent}", labels=LABELS), count)
        )[0]

    yield start
    for session in {request.session for request in await api.inbox()}:
        await api.abort(session)
        await api.result(session)


async def token_of(system, person):
    async with system.stores() as stores:
        return await issue_token(stores, person)


async def link_for(page, token):
    made = await page.request.post("/api/link.create", headers={"Authorization": f"Bearer {token}"})
    return f"/#/sign-in/{(await made.json())['code']}"


def card(page):
    return page.get_by_role("article")


def field(page, label):
    return page.get_by_label(label, exact=True)


def rows(page):
    return page.locator(".waiting-list li")


async def visit(page, request):
    await page.goto(f"/#/requests/{request.id}")
    await field(page, "Note (optional)").wait_for()


async def test_a_refund_is_explained_edited_and_shown_as_it_ran(open_page, ask, api):
    request = await ask()
    page = await open_page("inbox", phone=True)
    await rows(page).get_by_role("link", name="cashier asks to run refund").click()
    for said in (BRIEF, WORDS, "It cannot be undone.", 'your "Fjord" chair', "leads", "C-7731"):
        await expect(card(page)).to_contain_text(said)
    await button(page, "Edit").click()
    await expect(field(page, "letter")).to_have_value(LETTER)
    for amount, refusal in [("six", "Check amount."), ("9000", "denies refund with these arguments")]:
        await field(page, "amount").fill(amount)
        await button(page, "Approve with edits").click()
        await expect(page.get_by_role("alert")).to_contain_text(refusal)
    assert await fits(page)
    await field(page, "amount").fill("650")
    await button(page, "Approve with edits").click()
    assert '"amount":650' in (await api.result(request.session)).result
    await page.reload()
    for said in ("650Asked for: 700", "Approved with edits by owner", WORDS):
        await expect(card(page)).to_contain_text(said)
    await expect(card(page).locator("section", has_text="refund ran with")).to_contain_text("650")


async def test_a_manager_passes_a_lowered_refund_on(system, open_page, ask, api):
    request = await ask()
    page = await open_page(token=await token_of(system, "manager"))
    await visit(page, request)
    await page.keyboard.press("e")
    await field(page, "amount").fill("300")
    await field(page, "Note (optional)").fill("Only the leg")
    await button(page, "Approve with edits").click()
    await expect(page.get_by_role("alert")).to_contain_text("the call is for support to approve")
    await button(page, "Pass it on").click()
    await expect(card(page)).to_contain_text("Passed on to support by manager")
    await page.get_by_role("link", name="See their request").click()
    await expect(page.get_by_role("alert")).to_have_text("This request is for support to decide, not you.")

    page = await open_page("inbox", token=await token_of(system, "support"))
    for said in ("manager changed this call and passed it on.Only the leg", "300Asked for: 700", WORDS):
        await expect(card(page)).to_contain_text(said)
    await page.keyboard.press("a")
    assert '"amount":300' in (await api.result(request.session)).result


async def test_the_form_says_that_the_agent_reads_a_rejections_note(page, ask, api):
    request = await ask()
    await visit(page, request)
    await expect(field(page, "Note (optional)")).to_have_accessible_description(re.compile("the agent reads this"))
    await field(page, "Note (optional)").press_sequentially("a rare error")  # In a field, no key decides.
    await page.keyboard.press("Escape")
    await page.keyboard.press("r")
    await expect(card(page)).to_contain_text("The call did not run.")
    assert "a rare error" in (await api.result(request.session)).result


async def test_a_long_queue_is_sorted_searched_paged_and_worked_from_the_keyboard(system, open_page, ask, api):
    await ask("stocker", count=120)
    page = await open_page("", token=None)
    await field(page, "Your token").fill(await token_of(system, "intern"))
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("120 requests for you")).to_be_visible()
    await expect(rows(page).first).to_contain_text("crate-097")
    for item, key, outcome in [("crate-097", "a", "Approved by intern"), ("crate-001", "r", "Rejected by intern")]:
        await expect(card(page)).to_contain_text(item)
        await page.keyboard.press(key)
        await page.keyboard.press(key)
        await expect(card(page)).to_contain_text(outcome)
        await page.keyboard.press("j")
    await expect(page.get_by_text("118 requests for you")).to_be_visible()
    assert len(await api.inbox()) == 118

    await expect(rows(page)).to_have_count(50)
    for turn, first in [("Later", "crate-052"), ("Later", "crate-103"), ("Sooner", "crate-052")]:
        await page.get_by_role("link", name=turn).click()
        await expect(rows(page).first).to_contain_text(first)
    await page.keyboard.press("/")
    await page.keyboard.type("CRATE-120")
    await expect(rows(page)).to_have_count(1)
    await expect(card(page)).to_contain_text("crate-120")
    await page.keyboard.type(" recall")
    await expect(page.get_by_text("No request matches")).to_be_visible()


async def test_budget_and_time_are_granted_in_plain_fields(page, ask, api):
    for agent, limit, label, granted in [
        ("frugal", "1 tool call", "How many more tool calls", "Granted 2 tool calls more"),
        ("hurried", "1s", "How much more time", "Granted 2m more"),
    ]:
        await visit(page, request := await ask(agent))
        await expect(card(page)).to_contain_text(f"Its limit is {limit}.")
        await expect(card(page)).not_to_contain_text(SYNTAX)
        await field(page, label).fill("2")
        if agent == "hurried":
            await field(page, "Unit").select_option(label="minutes")
        assert await fits(page)
        await button(page, "Grant").click()
        await expect(card(page)).to_contain_text(granted)
        assert (await api.result(request.session)).status == "completed"


async def test_an_unknown_outcome_a_repeat_and_a_step_are_settled_in_plain_words(page, ask, api, name):
    await visit(page, first := await ask("sender"))
    await expect(card(page)).to_contain_text("Did send take effect?")
    await expect(card(page)).not_to_contain_text(SYNTAX)
    await button(page, "Fail the call").click()
    await expect(card(page)).to_contain_text("Marked as failed")
    await visit(page, (await open_requests(api, first.session))[0])
    await expect(card(page)).to_contain_text(re.compile("asks to run send again.*may have taken effect"))
    await button(page, "Run it again").click()
    await expect(card(page)).to_contain_text("Approved by owner")
    await visit(page, (await open_requests(api, first.session))[0])
    await field(page, "Its result (text)").fill('Sent by hand, "twice"')
    await button(page, "It took effect").click()
    assert (await api.result(first.session)).result == 'Sent by hand, "twice"'

    await visit(page, (await open_requests(api, await api.start_mission(REVIEW, session=name)))[0])
    await expect(card(page)).to_contain_text(re.compile(r"The step sign_off needs approval.*Publish it\?"))
    await button(page, "Approve").click()
    assert (await api.result(name)).status == "completed"


async def test_words_that_miss_the_field_decide_nothing(open_page, ask):
    await visit(page := await open_page(), await ask())
    async with failing(page, "inbox.decide") as sent:
        # In one go, since the pause after a stray letter is measured by the clock.
        await page.evaluate("""() => [..."fair"].forEach((key) =>
            document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true })))""")
        await button(page, "Reject").click()
        await expect(page.get_by_role("alert")).to_be_visible()
    assert [one.post_data_json["decision"] for one in sent] == ["reject"]


async def test_a_draft_outlasts_a_link_a_reload_and_anothers_decision(system, page, ask):
    await visit(page, request := await ask())
    await button(page, "Edit").click()
    await field(page, "amount").fill("6x")
    await field(page, "Note (optional)").fill("Half written")
    await page.get_by_role("link", name="Open the session").click()
    await page.get_by_role("tree").wait_for()
    for back in (page.go_back, page.reload):
        await back()
        await expect(field(page, "amount")).to_have_value("6x")
        await expect(field(page, "Note (optional)")).to_have_value("Half written")
    async with system.client(await token_of(system, "manager")) as manager:
        await manager.reject(request.id)
    await expect(card(page)).to_contain_text(re.compile("Rejected by manager.*not sent6x\nHalf written"))


async def test_a_save_that_hangs_or_loses_its_reply_is_pressed_again_and_counts_once(open_page, ask, api):
    page = await open_page(clock=True)
    await visit(page, request := await ask("asker", "Which colour?"))
    # Or the jump of the clock would time out the read of the brief too.
    await expect(card(page)).to_contain_text("What asker was asked to do")
    await field(page, "Your answer").fill("Green")
    async with failing(page, "inbox.get"):  # Or the card would learn of the decision by itself.
        async with slow(page, "inbox.decide") as hung:
            async with page.expect_request(re.compile("inbox.decide")):
                await button(page, "Send answer").click()
            await page.clock.fast_forward(16_000)
            await expect(page.get_by_role("alert")).to_contain_text("Press the button again")
        async with losing_replies(page, "inbox.decide") as lost:
            await button(page, "Send answer").click()
            await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        assert (await api.result(request.session)).result == "Green"
        await field(page, "Your answer").press("Control+Enter")
        await expect(card(page)).to_contain_text(re.compile("Answered by owner.*Green"))
    assert len({sent.post_data_json["key"] for sent in hung + lost}) == 1


async def test_a_failing_read_is_shown_and_blocks_no_decision(page, ask):
    await ask()
    async with failing(page, "inbox.list"):
        await page.goto("/#/inbox")
        await expect(page.get_by_role("alert")).to_contain_text("The service is away.")
    async with failing(page, "task.transcript"):
        await rows(page).get_by_role("link").click()
        await expect(card(page).get_by_role("alert")).to_contain_text("The brief could not be read.")
        await button(page, "Approve").click()
        await expect(card(page)).to_contain_text("Approved by owner")
    await button(card(page), "Try again").click()
    await expect(card(page)).to_contain_text(WORDS)
    await page.goto("/#/inbox")
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    await page.goto("/#/requests/nothing-1")
    await expect(page.get_by_text("No such request")).to_be_visible()


async def test_a_used_link_never_carries_on_as_the_first_person(system, open_page, ask):
    await ask()
    first, second = await open_page("sessions"), await open_page(token=None)
    link = await link_for(first, await token_of(system, "manager"))
    await second.goto(link)
    await expect(second).to_have_url(re.compile("#/inbox$"))
    await first.goto(link)
    await expect(first.get_by_role("alert")).to_contain_text("That link did not sign you in.")
    await first.reload()
    await expect(first.get_by_role("navigation")).to_be_hidden()
    await button(first, "Stay signed in as owner").click()
    await expect(first.locator("#person")).to_have_text("owner")


@pytest.mark.parametrize("before", [None, "intern", "support"])
async def test_a_sign_in_link_in_another_tab_lands_on_the_notices_request(system, open_page, ask, before):
    request = await ask()
    page = await open_page(f"requests/{request.id}", token=before and await token_of(system, before))
    await (page.get_by_text("to decide, not") if before else field(page, "Your token")).wait_for()
    tab = await page.context.new_page()
    await tab.goto(await link_for(page, await token_of(system, "manager")))
    await expect(tab).to_have_url(re.compile(f"#/requests/{request.id}$"))
    await button(tab, "Approve").wait_for()


async def test_an_approver_is_offered_only_what_they_may_do(open_page, system, ask, owner_token):
    request = await ask("stocker", count=120)
    page = await open_page("", token=await token_of(system, "intern"))
    await expect(page).to_have_url(re.compile("#/inbox$"))
    await expect(page.get_by_role("navigation", name="Console").get_by_role("link")).to_have_text([re.compile("Inbox")])
    await page.goto(f"/#/sessions/{request.session}")
    await expect(page.get_by_role("link", name="Review").first).to_be_visible()
    await expect(page.get_by_role("group", name="Controls").get_by_role("button")).to_have_count(0)

    await button(page, "Sign out").click()
    await field(page, "Your token").fill(owner_token)
    await button(page, "Sign in").click()
    await expect(button(page, "Sign out")).to_be_visible()  # Signing in ends by going to a page of its own choice.
    await page.goto(f"/#/sessions/{request.session}")
    await expect(page.get_by_role("group", name="Controls").get_by_role("button")).to_have_text(["Pause", "Abort"])
