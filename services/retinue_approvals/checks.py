"""Who may decide a request, and which decisions make sense for it."""

import math
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_approvals.inbox import Audience, InboxItem
from retinue_core.auth.roles import own_prefix
from retinue_core.auth.rules import is_addressed, judge_call, merge_policies
from retinue_core.catalog.catalogs import PinnedCatalogs
from retinue_core.formats.durations import parse_duration
from retinue_core.formats.fields import rfc3339
from retinue_core.formats.values import from_json, to_json
from retinue_core.schemas.validation import checking
from retinue_proto import limits
from retinue_proto.api import DecideRequest
from retinue_proto.base import RetinueError, Value
from retinue_proto.catalog import OWNER, Catalog
from retinue_proto.tasks import CHOICES, ApprovalPolicy, Budget, Decision

_GRANTABLE = [field for field in Budget.__struct_fields__ if field != "on_exceed"]


def may_decide(catalog: Catalog, person: str, request: InboxItem) -> bool:
    if (access := catalog.access.get(person)) and access.role == "caller":
        return request.opening.kind == "question" and request.session.startswith(own_prefix(person))
    return not request.opening.to or is_addressed(catalog, person, request.to)


def audience_of(catalog: Catalog, person: str) -> Audience:
    """What `may_decide` allows, as a database can search for it."""
    if (access := catalog.access.get(person)) and access.role == "caller":
        return Audience(questions_of=own_prefix(person))
    groups = (group for group, members in catalog.groups.items() if person in members)
    return Audience() if person == OWNER else Audience((person, *groups))


def why_closed(request: InboxItem) -> RetinueError:
    closing = request.closing
    if closing and closing.decision:
        decision = closing.decision
        what = f"passed on to {', '.join(decision.passed_to)}" if decision.passed_to else decision.choice
        return RetinueError("already_decided", f"{decision.by} has already decided {request.id}: {what}.")
    if closing and closing.closure == "withdrawn":
        return RetinueError("withdrawn", f"{request.id} was withdrawn: the work no longer waits for it.")
    return RetinueError("expired", f"{request.id} expired at {rfc3339(request.opening.deadline)}.")


async def decision_of(
    asked: DecideRequest, person: str, request: InboxItem, current: Catalog, catalogs: PinnedCatalogs
) -> Decision:
    """Raises `invalid` or `forbidden`."""

    async def stored(value: object) -> Value | None:
        return None if value is None else await catalogs.blobs.value(to_json(value))

    check_shape(request, asked)
    decision = Decision(asked.key or "", asked.decision, person, note=asked.note)
    opening, args = request.opening, asked.args
    if args is not None and opening.kind == "budget":
        grant = read_grant(args)
        check_grant(request, args)
        return replace(decision, grant=grant)
    # A repeat keeps an earlier edit, yet opens for the people of the call as it was first asked for.
    if args is None and asked.decision == "approve" and opening.asked_args and opening.args:
        args = from_json(await catalogs.blobs.read(opening.args))
    if args is None:
        return replace(decision, answer=await stored(asked.answer))
    terms = await checking(check_edit, await catalogs.pinned(opening.catalog), request, args)
    check_deciders(current, person, request, terms.to, asked.pass_on)
    return replace(decision, args=await stored(asked.args), passed_on=terms if asked.pass_on else None)


def check_shape(request: InboxItem, asked: DecideRequest) -> None:
    kind, choice = request.opening.kind, asked.decision
    takes_args = choice == "approve" and (kind == "budget" or request.opening.tool is not None)
    is_edited = asked.args is not None or request.opening.asked_args is not None
    if choice not in CHOICES[kind]:
        mistake = f"{request.id} is of the kind {kind}, so its decision is one of: {', '.join(CHOICES[kind])}."
    elif asked.args is not None and not takes_args:
        mistake = "`args` goes only with approving a tool call or a budget. Leave it out."
    elif asked.pass_on and not (choice == "approve" and request.opening.tool and is_edited):
        mistake = "`pass_on` goes only with approving a tool call with edited arguments. Give `args`, or leave it out."
    elif asked.answer is not None and choice not in ("answer", "done"):
        mistake = "`answer` goes only with the decisions answer and done. Put a remark in `note`."
    elif asked.answer is None and choice == "answer":
        mistake = "The decision answer needs an `answer`. Reject the question to give none."
    elif asked.note and len(asked.note.encode()) > limits.NOTE_BYTES:
        mistake = f"`note` can be {limits.NOTE_BYTES} bytes at most."
    else:
        return
    raise RetinueError("invalid", mistake)


def check_edit(pinned: Catalog, request: InboxItem, args: dict[str, Any]) -> ApprovalPolicy:
    """An edit is a new call, and meets the schema and the rules as one. Gives the terms that such a call has."""
    opening = request.opening
    assert opening.tool
    try:
        terms = judge_call(pinned, pinned.tools[opening.tool], args, opening.path).terms
    except RetinueError as error:
        why = f"A rule of this project denies {opening.tool} with these arguments." if error.code == "denied" else None
        raise RetinueError("invalid", f"{why or error.message} The request is still open.") from None
    agent = pinned.agents.get(opening.path[-1]) if opening.path else None
    return merge_policies([terms, agent.approvals]) if agent else terms


def check_deciders(current: Catalog, person: str, request: InboxItem, to: tuple[str, ...], pass_on: bool) -> None:
    is_for_others = bool(to) and to != request.opening.to
    if pass_on and not is_for_others:
        raise RetinueError("invalid", "No rule gives this call to other people. Approve it without passing it on.")
    if is_for_others and not pass_on and not is_addressed(current, person, to):
        whose = f"With these arguments, the call is for {', '.join(to)} to approve."
        raise RetinueError("forbidden", f"{whose} You can pass it on to them.")


def limit_of(request: InboxItem) -> str:
    # The default cap on a job's own requests has no name in a definition, and is raised like `max_requests`.
    return request.limit if request.limit in _GRANTABLE else "max_requests"


def check_grant(request: InboxItem, args: dict[str, Any]) -> None:
    if (reached := limit_of(request)) not in args:
        raise RetinueError(
            "invalid", f"{request.id} is for more of {reached}. Name that, or give no amount to double it."
        )


def read_grant(args: dict[str, Any]) -> Budget:
    try:
        if "timeout" in args:
            args = args | {"timeout": parse_duration(str(args["timeout"]))}
        if args.keys() <= set(_GRANTABLE) and args.get("timeout", 0) <= limits.SLEEP:
            grant = msgspec.convert(args, Budget)
            if all(amount is not None and 0 < amount < 2**53 and math.isfinite(amount) for amount in args.values()):
                return grant
    except ValueError:
        pass
    raise RetinueError(
        "invalid",
        'A grant says how much more, as in {"max_requests": 10} or {"timeout": "10m"}, '
        f"for any of: {', '.join(_GRANTABLE)}.",
    )
