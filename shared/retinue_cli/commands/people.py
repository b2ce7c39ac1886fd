"""The commands for people: their inbox and decisions, their tokens, and the audit trail."""

import codecs
import csv
import re
import sys
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from msgspec.structs import asdict
from typer import Argument, Option

from retinue_cli.commands.inputs import json_option
from retinue_cli.commands.options import Data, Json, moment, target
from retinue_cli.output import as_json, escape_controls, report_either, report_json

if TYPE_CHECKING:
    from retinue import Client
    from retinue_proto.tasks import Choice

Request = Annotated[str, Argument(metavar="ID", help="The request, as `retinue inbox` lists it.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="A remark, recorded with the decision.")]

_JSON_COLUMNS = ("args", "edited_args", "answer")
# Where a spreadsheet would see a formula begin. In many locales it starts a new cell at a semicolon or a tab,
# and a new row at a line end, whatever the quotes say.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\n]))(?=[\s\"]*[=+\-@＝＋－＠])")


def inbox(
    session: Annotated[str | None, Option(metavar="ID", help="Only this session's.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List the open requests that you may decide."""
    from retinue_cli.follow.requests import in_words, ways_to_decide

    system = target(data)
    requests, line = system.call(lambda client: client.inbox(session)), system.command_line
    shown = (f"{in_words(r, line)}\n{ways_to_decide(r.kind, r.id, line)}" for r in requests)
    report_either(json, {"requests": requests}, "\n\n".join(shown) or "Nothing waits for you.")


def approve(
    id: Request,
    edit: Annotated[str | None, Option(metavar="JSON", help="New arguments for the call, or a budget's grant.")] = None,
    pass_on: Annotated[
        bool, Option("--pass-on", help="Send the edited call to the approvers that a rule names.")
    ] = False,
    note: Note = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Approve a request."""
    _decide(id, "approve", note, data, json, args=json_option(edit, "--edit", dict[str, Any]), pass_on=pass_on)


def reject(id: Request, note: Note = None, data: Data = None, json: Json = False) -> None:
    """Reject a request."""
    _decide(id, "reject", note, data, json)


def answer(
    id: Request,
    text: Annotated[str, Argument(metavar="TEXT", help="The answer.")],
    note: Note = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Answer a question."""
    _decide(id, "answer", note, data, json, answer=text)


def decide(
    id: Request,
    choice: Annotated[
        Literal["done", "retry", "fail"],
        Argument(metavar="CHOICE", help="done if it took effect, retry to run it again, or fail."),
    ],
    answer: Annotated[str | None, Option(metavar="JSON", help="The result of a call that is done.")] = None,
    note: Note = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Settle a call whose outcome is unknown."""
    _decide(id, choice, note, data, json, answer=json_option(answer, "--answer"))


def _decide(id: str, choice: "Choice", note: Note, data: Data, json: bool, **details: Any) -> None:
    decision = target(data).call(lambda client: client.decide(id, choice, note=note, **details))
    what = f"passed on to {', '.join(decision.passed_to)} as {decision.next_request}" if decision.passed_to else None
    report_either(json, decision, f"Recorded for {decision.id}: {what or decision.decision}, by {decision.by}.")


def token(
    person: Annotated[str | None, Argument(metavar="PERSON", help="One of the `people` in retinue.yaml.")] = None,
    listing: Annotated[bool, Option("--list", help="List everyone's tokens, or PERSON's.")] = False,
    revoke: Annotated[str | None, Option(metavar="ID", help="Revoke one token, given whole or by its id.")] = None,
    revoke_all: Annotated[bool, Option("--revoke-all", help="Revoke every token of PERSON.")] = False,
    data: Data = None,
    json: Json = False,
) -> None:
    """Issue a person's RETINUE_TOKEN, or list or revoke tokens."""
    from retinue_core.auth import tokens

    match person, listing, revoke, revoke_all:
        case str(name), False, None, False:
            new = target(data).call_as_service(lambda stores: tokens.issue_token(stores, name))
            return report_either(json, {"token": new}, new)
        case _, True, None, False:
            issued = target(data).call_as_service(lambda stores: tokens.list_tokens(stores, person))
        case None, False, str(which), False:
            issued = target(data).call_as_service(lambda stores: tokens.revoke_token(stores, which))
        case str(name), False, None, True:
            issued = target(data).call_as_service(lambda stores: tokens.revoke_tokens_of(stores, name))
        case _:
            raise typer.BadParameter("Give one of: PERSON, --list [PERSON], --revoke ID, PERSON --revoke-all.")
    width = max((len(token.person) for token in issued), default=0)
    lines = (
        f"{t.id}  {t.person:{width}}  issued {t.issued}" + (f"  revoked {t.revoked}" if t.revoked else "")
        for t in issued
    )
    return report_either(json, {"tokens": issued}, "\n".join(lines) or "There are no tokens.")


def audit(
    session: Annotated[str | None, Option(metavar="ID", help="Only this session's.")] = None,
    since: Annotated[
        datetime | None,
        Option(parser=moment, metavar="TIME", help="As in 24h (ago), 2031-05-01 or 2031-05-01T09:00Z."),
    ] = None,
    after: Annotated[str | None, Option(metavar="POSITION", help="Go on from an earlier export's last entry.")] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")] = False,
    data: Data = None,
    json: Annotated[bool, Option("--json", help="Print a JSON object a line, which is the default.")] = False,
) -> None:
    """Export what was asked of people, and who decided what."""
    from retinue_proto.api import AuditEntry

    if json and as_csv:
        raise typer.BadParameter("Choose either --json or --csv.")

    async def export(client: "Client") -> None:
        page = await client.audit(session, since=since, after=after)
        if as_csv:
            _write_csv_row(AuditEntry.__struct_fields__)
        while True:
            for entry in page.entries:
                if as_csv:
                    _write_csv_row(_cell(field, value) for field, value in asdict(entry).items())
                else:
                    report_json(entry)
            if page.cursor is None:
                return
            page = await client.audit(session, since=since, after=page.cursor)

    target(data).call(export)
    sys.stdout.flush()  # At exit it would be too late to report a full disk.


def _write_csv_row(cells: Iterable[str]) -> None:
    """In UTF-8 whatever the locale, as an export must lose nothing."""
    csv.writer(codecs.getwriter("utf-8")(sys.stdout.buffer), quoting=csv.QUOTE_ALL).writerow(cells)


def _cell(field: str, value: object) -> str:
    if value is None:
        return ""
    is_text = isinstance(value, str) and field not in _JSON_COLUMNS
    # With its semicolons escaped, JSON needs no mark inside it and so stays exact.
    text = escape_controls(str(value)) if is_text else as_json(value).replace(";", "\\u003b")
    return _FORMULA.sub("'", text)
