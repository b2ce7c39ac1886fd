"""The commands for what waits on a person, and for the tokens that say who they are."""

from typing import Any

from retinue_cli.commands.inputs import json_option
from retinue_cli.connect import Target
from retinue_cli.follow.requests import in_words, ways_to_decide
from retinue_cli.output import report, report_json
from retinue_core import admin
from retinue_proto.tasks import Choice


def inbox(target: Target, session: str | None, json: bool) -> None:
    requests = target.call(lambda client: client.inbox(session))
    if json:
        report_json({"requests": requests})
    else:
        shown = (f"{in_words(r)}\n{ways_to_decide(r.kind, r.id, target.command_line)}" for r in requests)
        report("\n\n".join(shown) or "Nothing waits for you.")


def decide(
    target: Target, id: str, choice: Choice, note: str | None, json: bool, edit: str | None = None, answer: Any = None
) -> None:
    args = json_option(edit, "--edit", dict[str, Any])
    decision = target.call(lambda client: client.decide(id, choice, args=args, answer=answer, note=note))
    if json:
        report_json(decision)
    else:
        report(f"Recorded for {decision.id}: {decision.decision}, by {decision.by}.")


def token(target: Target, person: str, json: bool) -> None:
    issued = target.call_as_service(lambda stores: admin.issue_token(stores, person))
    if json:
        report_json({"token": issued})
    else:
        report(issued)
