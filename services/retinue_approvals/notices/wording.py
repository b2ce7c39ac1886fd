"""What a notice says. It never holds a call's arguments, a question, an answer or a note."""

import html
import shlex
from typing import Any
from urllib.parse import quote

from msgspec.structs import asdict

from retinue_approvals.inbox import InboxItem, TrailEntry
from retinue_proto.api import Notice

# Slack refuses a text of over 3,000 characters, and escaping makes up to five of one.
SLACK_CHARACTERS = 600

_NOUNS = {
    "approval": "Approval",
    "question": "Question",
    "unknown_outcome": "Unknown outcome",
    "budget": "Budget request",
}
_COMMANDS = {
    "approval": ("approve",),
    "question": ("answer", "TEXT"),
    "unknown_outcome": ("decide", "CHOICE"),
    "budget": ("approve",),
}


def notice_of(entry: TrailEntry, console_url: str | None) -> Notice:
    request, decision = entry.request, entry.decision
    return Notice(
        event=entry.event,
        **asdict(entry.facts),
        closure=entry.closure,
        decision=decision.choice if decision else None,
        by=decision.by if decision else None,
        url=f"{console_url.rstrip('/')}/#/requests/{quote(request.id, safe='')}" if console_url else None,
        command=None if entry.closure else _command(request),
        passed_by=request.opening.passed_by,
        passed_to=entry.passed_to,
    )


def _command(request: InboxItem) -> str:
    verb, *rest = _COMMANDS[request.opening.kind]
    return shlex.join(["retinue", verb, *(["--"] if request.id.startswith("-") else []), request.id, *rest])


def slack_message(notice: Notice) -> dict[str, Any]:
    """Names are users' text, so they go only where Slack reads no markup, mention, link or emoji."""
    summary = _slack_text(_summary(notice))
    blocks = [_plain_block(summary)]
    way = ""
    if notice.url:
        way = html.escape(quote(notice.url, safe=":/#%[]"), quote=False)
        link = {"type": "mrkdwn", "text": f"<{way}|Open the request>", "verbatim": True}
        blocks.append({"type": "section", "text": link})
    elif notice.command:
        way = _slack_text(f"Decide it with: {notice.command}")
        blocks.append(_plain_block(way))
    return {
        "text": f"{summary}\n{way}".rstrip(),  # For notifications, and for receivers that have no blocks.
        "blocks": blocks,
        "mrkdwn": False,
        "link_names": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _summary(notice: Notice) -> str:
    subject = f"{_NOUNS[notice.kind]} {notice.id}" + (f" ({notice.tool})" if notice.tool else "")
    match notice.closure:
        case "decided" if notice.passed_to:
            return f"{subject} was passed on by {notice.by} to {', '.join(notice.passed_to)}."
        case "decided":
            return f"{subject} was decided by {notice.by}: {notice.decision}."
        case "expired":
            return f"{subject} has expired."
        case "withdrawn":
            return f"{subject} was withdrawn."
    state = "is escalated, and waits" if notice.event == "escalated" else "waits"
    deadline = f"{notice.deadline[:16].replace('T', ' ')} UTC"
    deciders = f" for {', '.join(notice.to)}" if notice.to else ""
    asker = f" It comes from {' > '.join(notice.path)}." if notice.path else ""
    passer = f" {notice.passed_by} passed it on." if notice.passed_by else ""
    return f"{subject} {state} until {deadline}{deciders}.{asker}{passer}"


def _slack_text(text: str) -> str:
    return html.escape(text if len(text) <= SLACK_CHARACTERS else f"{text[: SLACK_CHARACTERS - 1]}…", quote=False)


def _plain_block(text: str) -> dict[str, Any]:
    return {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
