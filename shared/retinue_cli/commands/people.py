"""The commands for what waits on a person, and for the tokens that say who they are, and for the audit trail."""

import codecs
import csv
import re
import sys
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from msgspec.structs import asdict

from retinue import Client
from retinue_cli.commands.inputs import json_option
from retinue_cli.connect import Destination
from retinue_cli.follow.requests import in_words, ways_to_decide
from retinue_cli.output import as_json, inert, report, report_json
from retinue_core.auth import tokens
from retinue_core.auth.tokens import IssuedToken
from retinue_proto.api import AuditEntry
from retinue_proto.tasks import Choice

_JSON_COLUMNS = ("args", "edited_args", "answer")
# Where a spreadsheet would see a formula begin. In many locales it starts a new cell at a semicolon or a tab,
# and a new row at a line end, whatever the quotes say.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\n]))(?=[\s\"]*[=+\-@＝＋－＠])")


def inbox(target: Destination, session: str | None, json: bool) -> None:
    requests = target.call(lambda client: client.inbox(session))
    if json:
        report_json({"requests": requests})
    else:
        line = target.command_line
        shown = (f"{in_words(r, line)}\n{ways_to_decide(r.kind, r.id, line)}" for r in requests)
        report("\n\n".join(shown) or "Nothing waits for you.")


def decide(
    target: Destination,
    id: str,
    choice: Choice,
    note: str | None,
    json: bool,
    edit: str | None = None,
    answer: Any = None,
) -> None:
    args = json_option(edit, "--edit", dict[str, Any])
    decision = target.call(lambda client: client.decide(id, choice, args=args, answer=answer, note=note))
    if json:
        report_json(decision)
    else:
        report(f"Recorded for {decision.id}: {decision.decision}, by {decision.by}.")


def token(target: Destination, person: str, json: bool) -> None:
    issued = target.call_as_service(lambda stores: tokens.issue_token(stores, person))
    if json:
        report_json({"token": issued})
    else:
        report(issued)


def list_tokens(target: Destination, person: str | None, json: bool) -> None:
    _report_tokens(target.call_as_service(lambda stores: tokens.list_tokens(stores, person)), json)


def revoke_token(target: Destination, which: str, json: bool) -> None:
    _report_tokens(target.call_as_service(lambda stores: tokens.revoke_token(stores, which)), json)


def revoke_tokens_of(target: Destination, person: str, json: bool) -> None:
    _report_tokens(target.call_as_service(lambda stores: tokens.revoke_tokens_of(stores, person)), json)


def _report_tokens(issued: list[IssuedToken], json: bool) -> None:
    if json:
        report_json({"tokens": issued})
        return
    width = max((len(token.person) for token in issued), default=0)
    lines = (
        f"{t.id}  {t.person:{width}}  issued {t.issued}" + (f"  revoked {t.revoked}" if t.revoked else "")
        for t in issued
    )
    report("\n".join(lines) or "There are no tokens.")


def audit(target: Destination, session: str | None, since: datetime | None, after: str | None, as_csv: bool) -> None:
    async def export(client: Client) -> None:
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

    target.call(export)
    sys.stdout.flush()  # At exit it would be too late to report a full disk.


def _write_csv_row(cells: Iterable[str]) -> None:
    """In UTF-8 whatever the locale, as an export must lose nothing."""
    csv.writer(codecs.getwriter("utf-8")(sys.stdout.buffer), quoting=csv.QUOTE_ALL).writerow(cells)


def _cell(field: str, value: object) -> str:
    if value is None:
        return ""
    is_text = isinstance(value, str) and field not in _JSON_COLUMNS
    # With its semicolons escaped, JSON needs no mark inside it and so stays exact.
    text = inert(str(value)) if is_text else as_json(value).replace(";", "\\u003b")
    return _FORMULA.sub("'", text)
