"""Each recipe, followed to the letter."""

import json
import threading
import uuid

import pytest

from docs.manual import PAGES
from docs.terminal import WEB_SERVER, Terminal
from retinue.testing import ScriptedReply

pytestmark = [pytest.mark.slow, pytest.mark.timeout(300)]

RECIPES = PAGES["docs/recipes.md"]


def recipe(chapter):
    return [block for block in RECIPES.blocks if block.chapter == chapter]


def test_the_web_back_end_streams_remembers_and_keeps_customers_apart(tmp_path, scripted_model):
    is_open, go_on = threading.Event(), threading.Event()
    scripted_model.script = [
        ScriptedReply(calls=[("refund", {"order": "A-1"})]),
        "Your refund is on its way.",
        ScriptedReply(calls=[("refund", {})]),  # It is refused, and gives the stream its first event.
        ScriptedReply(pieces=[is_open, "You are", go_on, " welcome."]),
        "Hello.",
    ]
    model = {"OPENAI_BASE_URL": f"{scripted_model.url}/v1", "OPENAI_API_KEY": "sk-scripted"}
    with Terminal(tmp_path, console=True, **model) as terminal:
        terminal.follow(recipe("a-web-back-end"))
        assert scripted_model.requests[-1].tool_results[0].content == "Refunded 40 on A-1"

        message = f"{WEB_SERVER}/messages/{uuid.uuid4()}"

        def say(customer, text):
            curl = f"curl -sfN -H 'X-Customer: {customer}' {message}"
            assert terminal.run(f"{curl} -X PUT --json '{json.dumps({'text': text})}'")[0] == 0
            lines = terminal.start(f"{curl}/events").stdout
            return (json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:"))

        events = say("ada", "Thanks.")
        assert next(events)["type"] == "tool_call"  # So the stream is open, and the reply will reach it live.
        is_open.set()
        assert next(event for event in events if event["type"] == "text")["text"] == "You are"
        go_on.set()
        assert list(events)[-1]["result"]["result"] == "You are welcome."
        assert scripted_model.requests[-1].user_text == "Order A-1 never came.\n\nThanks."

        assert list(say("ada", "Thanks."))[-1]["result"]["result"] == "You are welcome."
        assert list(say("bob", "Hi."))[-1]["result"]["result"] == "Hello."
        assert scripted_model.requests[-1].user_text == "Hi."


@pytest.mark.parametrize("chapter", sorted({block.chapter for block in RECIPES.blocks} - {"a-web-back-end"}))
def test_a_recipe_prints_what_it_shows(chapter, tmp_path):
    with Terminal(tmp_path) as terminal:
        terminal.follow(recipe(chapter))
