"""What notices say, and how targets read their settings."""

import shlex
import time
from email.utils import formatdate
from typing import get_args

import pytest

from retinue_approvals.inbox import REQUEST_TAG, InboxItem, RequestEvent, TrailEntry
from retinue_approvals.notices.targets import Poster, Unusable, make_target, retry_after
from retinue_approvals.notices.wording import notice_of, slack_message
from retinue_proto.catalog import Slack, Webhook
from retinue_proto.events import RequestOpened


def opening(session, kind="approval", path=("lead",)):
    return TrailEntry(1, 0, "opened", 0, InboxItem(session, RequestOpened(3, kind, "", path, ("@here",), 60), 0, 1))


@pytest.mark.parametrize(
    ("session", "kind", "words"),
    [
        ("a", "approval", ["approve", "a-3"]),
        ("$(a);'", "question", ["answer", "$(a);'-3", "TEXT"]),
        ("--edit", "budget", ["approve", "--", "--edit-3"]),
    ],
)
def test_with_no_console_a_notice_gives_the_command(session, kind, words):
    notice = notice_of(opening(session, kind), None)
    assert (notice.url, shlex.split(notice.command)) == (None, ["retinue", *words])
    assert slack_message(notice)["blocks"][1]["text"]["text"] == f"Decide it with: {notice.command}"


def test_slack_gets_plain_text_within_its_limit():
    message = slack_message(notice_of(opening("<@U1|*a*:b:", path=("&" * 128,) * 30), None))
    texts = [block["text"] for block in message["blocks"]]
    assert {(text["type"], text["emoji"]) for text in texts} == {("plain_text", False)}
    assert max(len(text["text"]) for text in texts) <= 3000
    assert not message["mrkdwn"] and not message["link_names"] and not {"<", ">"} & set(message["text"])


def test_retry_after_is_seconds_or_a_date_and_is_bounded():
    assert [retry_after(header) for header in ("7", "", "soon", "-1", "nan", "9" * 400)] == [7, 0, 0, 0, 0, 3600]
    assert retry_after(formatdate(time.time() + 600, usegmt=True)) == pytest.approx(600, abs=60)


@pytest.mark.parametrize(
    ("definition", "value", "said"),
    [
        (Slack("GIVEN"), " ", "GIVEN is not set"),
        (Slack("GIVEN"), "T0/B0/secret", "GIVEN does not hold an http or https address"),
        (Webhook("http://127.0.0.1/", "GIVEN"), "whsec_!", "GIVEN starts with whsec_, but no base64 follows"),
    ],
)
def test_a_variable_that_cannot_be_used_is_named_and_not_quoted(monkeypatch, definition, value, said):
    monkeypatch.setenv("GIVEN", value)
    with pytest.raises(Unusable) as caught:
        make_target(definition, Poster())
    assert str(caught.value) == said


def test_the_reader_skips_no_event_of_a_request():
    assert all(kind.__struct_config__.tag.encode().startswith(REQUEST_TAG) for kind in get_args(RequestEvent))
