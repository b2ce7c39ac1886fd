"""The arguments of the commands for requests to people, their tokens and the audit trail."""

from datetime import datetime
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from retinue_cli.arguments.common import Data, Json, target

Request = Annotated[str, Argument(metavar="ID", help="The request, as `retinue inbox` lists it.")]
Note = Annotated[str | None, Option(metavar="TEXT", help="A remark, recorded with the decision.")]


def inbox(
    session: Annotated[str | None, Option(metavar="ID", help="Only this session's.")] = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """List the open requests that you may decide."""
    from retinue_cli.commands import people

    people.inbox(target(data), session, json)


def approve(
    id: Request,
    edit: Annotated[str | None, Option(metavar="JSON", help="New arguments for the call, or a budget's grant.")] = None,
    note: Note = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Approve a request."""
    from retinue_cli.commands import people

    people.decide(target(data), id, "approve", note, json, edit=edit)


def reject(id: Request, note: Note = None, data: Data = None, json: Json = False) -> None:
    """Reject a request."""
    from retinue_cli.commands import people

    people.decide(target(data), id, "reject", note, json)


def answer(
    id: Request,
    text: Annotated[str, Argument(metavar="TEXT", help="The answer.")],
    note: Note = None,
    data: Data = None,
    json: Json = False,
) -> None:
    """Answer a question."""
    from retinue_cli.commands import people

    people.decide(target(data), id, "answer", note, json, answer=text)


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
    from retinue_cli.commands import inputs, people

    people.decide(target(data), id, choice, note, json, answer=inputs.json_option(answer, "--answer"))


def token(
    person: Annotated[str | None, Argument(metavar="PERSON", help="One of the `people` in retinue.yaml.")] = None,
    listing: Annotated[bool, Option("--list", help="List everyone's tokens, or PERSON's.")] = False,
    revoke: Annotated[str | None, Option(metavar="ID", help="Revoke the token with this id, or this token.")] = None,
    revoke_all: Annotated[bool, Option("--revoke-all", help="Revoke every token of PERSON.")] = False,
    data: Data = None,
    json: Json = False,
) -> None:
    """Issue a person's RETINUE_TOKEN, or list or revoke tokens."""
    from retinue_cli.commands import people

    match person, listing, revoke, revoke_all:
        case str(name), False, None, False:
            people.token(target(data), name, json)
        case _, True, None, False:
            people.list_tokens(target(data), person, json)
        case None, False, str(which), False:
            people.revoke_token(target(data), which, json)
        case str(name), False, None, True:
            people.revoke_tokens_of(target(data), name, json)
        case _:
            raise typer.BadParameter("Give one of: PERSON, --list [PERSON], --revoke ID, PERSON --revoke-all.")


def audit(
    session: Annotated[str | None, Option(metavar="ID", help="Only this session's.")] = None,
    since: Annotated[
        datetime | None,
        Option(parser=datetime.fromisoformat, metavar="TIME", help="As in 2031-05-01 or 2031-05-01T09:00Z."),
    ] = None,
    after: Annotated[str | None, Option(metavar="POSITION", help="Go on from an earlier export's last entry.")] = None,
    csv: Annotated[bool, Option("--csv", help="Print CSV that is safe to open in a spreadsheet.")] = False,
    data: Data = None,
    json: Annotated[bool, Option("--json", help="Print a JSON object a line, which is the default.")] = False,
) -> None:
    """Export what was asked of people, and who decided what."""
    from retinue_cli.commands import people

    if json and csv:
        raise typer.BadParameter("Choose either --json or --csv.")
    people.audit(target(data), session, since, after, csv)
