"""Chat, in a real browser, with the scripted model server."""

import re
import threading

import pytest
from playwright.async_api import expect

from retinue.testing import ScriptedFailure, ScriptedReply
from retinue_core.auth.tokens import issue_token
from support.browser import IN_BROWSER, banner, button, failing, fits, losing_replies
from support.scripts import calls
from support.waiting import until

pytestmark = [*IN_BROWSER, pytest.mark.slow]


@pytest.fixture
def pause():
    """Gives a new event at which a reply pauses. None is left unset."""
    events = []
    yield lambda: events.append(threading.Event()) or events[-1]
    for event in events:
        event.set()


async def say(page, text, agent=None):
    if agent:
        await page.get_by_label("Talk to").select_option(agent)
    box = page.get_by_role("textbox", name="Message")
    await box.fill(text)
    await box.press("Control+Enter")
    await expect(box).to_be_empty()


def replies(page):
    return page.locator(".answer .prose")


def messages(page):
    return page.locator(".said .prose")


async def test_a_new_chat_streams_calls_and_text_and_reads_the_same_after_a_reload(page, system, script, pause, name):
    rest = pause()
    script += [
        ScriptedReply("Let me look.", calls=[("look_up", {"gate": name})]),
        ScriptedReply(pieces=["🔥 It is", rest, " <b>here</b>\u202e"]),
    ]
    await page.goto("/#/chat")
    await say(page, "Où est my order?", "talker")
    await expect(page).to_have_url(re.compile("#/chat/o%C3%B9-est-my-order-"))
    await expect(page.get_by_role("textbox", name="Message")).to_be_focused()
    await expect(page.get_by_role("link", name="look_up searching the shelves")).to_be_visible()
    system.ledger.open_gate(name)
    await expect(replies(page)).to_have_text(["Let me look.", "🔥 It is"])
    rest.set()
    for _ in range(2):
        await expect(replies(page)).to_have_text(["Let me look.", "🔥 It is <b>here</b>\\u202e"])
        await expect(page.get_by_role("link", name="look_up done")).to_be_visible()
        await expect(button(page, "Stop")).to_be_hidden()
        assert await fits(page)
        await page.reload()
    await page.goto("/#/chat")
    await page.get_by_role("link", name="où-est-my-order").first.press("Enter")
    await expect(messages(page)).to_have_text(["Où est my order?"])


@pytest.mark.parametrize("mishap", ["reload", "broken stream"])
async def test_a_mishap_in_the_middle_of_a_reply_misses_and_repeats_nothing(
    open_page, system, script, pause, name, mishap
):
    begin, middle, end = pause(), pause(), pause()
    script += [
        ScriptedReply("First.", calls=[("look_up", {})]),
        ScriptedReply(pieces=[begin, "one", middle, " two", end, " three"]),
    ]
    page = await open_page(f"chat/{name}")
    await say(page, "Count", "talker")
    await expect(page.get_by_role("link", name="look_up done")).to_be_visible()
    begin.set()
    await expect(replies(page)).to_have_text(["First.", "one"])
    async with page.expect_response(lambda response: "session.stream" in response.url and response.ok):
        if mishap == "reload":
            await page.reload()
        else:
            async with failing(page, "session.stream"):
                await page.evaluate("stop()")  # As the browser's Stop button does, this cuts every open call.
                await expect(banner(page)).to_contain_text("Not live")
        middle.set()
    await expect(replies(page)).to_have_text(["First."] if mishap == "reload" else ["First.", "one"])
    end.set()
    await expect(replies(page)).to_have_text(["First.", "one two three"])
    await expect(page.locator(".call")).to_have_count(1)
    await expect(banner(page)).to_be_empty()


async def test_a_reset_withdraws_text_and_a_failed_turn_is_told_and_tried_again(open_page, script, pause, name):
    begin, cut = pause(), pause()
    script += [
        ScriptedReply("Well.", calls=[("look_up", {})]),
        ScriptedReply(pieces=[begin, "Wrong", cut], fault="break"),
    ]
    script += [ScriptedReply(pieces=["Right", pause()])]
    page = await open_page(f"chat/{name}")
    await say(page, "Go", "talker")
    await expect(page.get_by_role("link", name="look_up done")).to_be_visible()
    begin.set()
    await expect(replies(page)).to_have_text(["Well.", "Wrong"])
    cut.set()
    await expect(replies(page)).to_have_text(["Well.", "Right"])
    await button(page, "Stop").press("Enter")
    await expect(page.locator(".answer")).to_contain_text("This turn was stopped.")
    await expect(page.get_by_role("textbox", name="Message")).to_be_focused()
    script.append(ScriptedFailure(401))
    await say(page, "Again")
    await expect(page.get_by_role("alert")).to_contain_text("The model's provider did not accept the key.")
    await button(page, "Try again").click()
    await expect(replies(page)).to_have_text(["Well.", "Done."])
    await expect(messages(page)).to_have_text(["Go", "Again"])


async def test_messages_sent_during_a_turn_wait_join_it_or_are_withdrawn(open_page, system, script, name):
    script += [calls(("look_up", {"gate": name})), "Both heard."]
    page = await open_page(f"chat/{name}", phone=True)
    await say(page, "One", "talker")
    await expect(page.get_by_role("link", name="look_up")).to_be_visible()
    await page.get_by_role("textbox", name="Message").fill("Two")
    await page.get_by_label("While a turn is live").select_option("steer")
    await say(page, "Two")
    await say(page, "Three")
    await say(page, "Four")
    await expect(button(page, "Withdraw")).to_have_count(3)
    assert await fits(page)
    await button(page, "Withdraw").last.click()
    await expect(page.locator(".turn").last).to_contain_text("stopped")
    system.ledger.open_gate(name)
    await expect(replies(page)).to_have_text(["Both heard.", "Done."])
    await expect(page.locator(".turn").first.locator(".said .prose")).to_have_text(["One", "Two"])


async def test_a_message_can_stop_the_live_turn(open_page, api, name):
    await api.delegate("finder", name, thread=name)
    page = await open_page(f"chat/{name}")
    await page.get_by_label("While a turn is live").select_option("interrupt")
    await say(page, "Never mind")
    await expect(page.locator(".answer").first).to_contain_text("This turn was stopped.")
    await expect(page.get_by_role("link", name="look_up searching")).to_be_visible()
    await button(page, "Stop").click()
    await expect(page.locator(".answer").last).to_contain_text("This turn was stopped.")


async def test_questions_and_approvals_are_decided_in_line_and_a_tools_file_is_downloaded(open_page, script, name):
    script += [calls(("ask_user", {"question": "How much?"})), calls(("refund", {"amount": 5})), calls(("draw", {}))]
    page = await open_page(f"chat/{name}", phone=True)
    await say(page, "Refund me", "talker")
    await page.get_by_role("article").get_by_role("textbox").first.fill("Five")
    await page.get_by_role("article").get_by_role("button", name=re.compile("answer", re.I)).click()
    await page.get_by_role("button", name=re.compile("^Approve")).first.click()
    await expect(page.locator(".answer")).to_contain_text("Done.")
    assert await fits(page)
    await page.reload()
    await expect(page.locator(".answer")).to_contain_text(re.compile("Answered.*refund.*Approved.*draw.*Done", re.S))
    async with page.expect_download() as download:
        await page.get_by_role("button", name="Download label.html").click()
    assert (await (await download.value).path()).read_bytes().startswith(b"<script>")
    assert await page.title() != "ran"


async def test_a_python_agents_results_files_and_earlier_messages(open_page, api, name):
    await api.run("echo", "of the deleted thread", thread=name)
    await api.delete_thread(name)
    for number in range(11):
        await api.run("echo", str(number), thread=name)
    page = await open_page(f"chat/{name}")
    await expect(replies(page)).to_have_count(10)
    await button(page, "Show earlier messages").click()
    await expect(replies(page)).to_have_text([f"Heard {number}" for number in range(11)])
    await page.locator("[type=file]").set_input_files(
        {"name": "a.svg", "mimeType": "image/svg+xml", "buffer": b"<svg/>"}
    )
    await expect(page.locator(".files li")).to_have_text("a.svg")
    await say(page, "Read it")
    await expect(page.get_by_role("button", name="Download a.svg")).to_have_count(2)
    await expect(page.locator(".files li")).to_have_count(0)
    await expect(page.get_by_role("status").filter(has_text="The reply is ready.")).to_be_attached()


async def test_a_message_is_kept_through_failures_and_counts_once(open_page, api, name):
    await api.run("echo", "Hi", thread=name)
    page = await open_page(f"chat/{name}")
    box = page.get_by_role("textbox", name="Message")
    await expect(replies(page)).to_have_text(["Heard Hi"])
    await page.keyboard.type("Once")
    async with failing(page, "delegate", 403, "forbidden", "Only an operator may."):
        await box.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("Only an operator may.")
    await page.reload()
    await expect(replies(page)).to_have_text(["Heard Hi"])
    async with failing(page, "sessions.list"):
        await expect(banner(page)).to_contain_text("Not live since")
        async with losing_replies(page, "delegate"):
            await box.press("Enter")
            await expect(page.get_by_role("alert")).to_contain_text("may have arrived")
        await expect(box).to_have_value("Once")
        await box.press("Enter")
        await expect(box).to_be_empty()
    await expect(replies(page)).to_have_text(["Heard Hi", "Heard Once"])
    assert len((await api.sessions(thread=name)).sessions) == 2


async def test_a_caller_chats_and_is_told_who_must_decide(open_page, api, system, script):
    script.append(calls(("refund", {"amount": 5})))
    async with system.stores() as stores:
        page = await open_page("chat", token=await issue_token(stores, "shop"))
    await say(page, "Refund me", "talker")
    await expect(page.locator(".answer")).to_contain_text("It waits for support to approve or reject refund.")
    await api.approve((await until(api.inbox))[0].id)
    await expect(replies(page)).to_have_text(["Done."])
