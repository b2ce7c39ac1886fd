"""What each role may do. Every route, stream and protocol makes its calls through `admit` and `shown`.

A caller can name only its own sessions and threads, because each name that it gives is put below its own prefix. So
another's id is to it exactly as one that does not exist, and no reply or refusal needs to hide the difference.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_core.auth.roles import own_prefix
from retinue_core.formats.values import to_json
from retinue_proto import api, verbs
from retinue_proto.api import Identity
from retinue_proto.base import RetinueError, Role
from retinue_proto.files import file_ids_in, no_such_file
from retinue_proto.verbs import Request, Verb

Call = Callable[[Verb[Any, Any], Any], Awaitable[bytes]]  # Calls a verb with no check of the role.

_READING_A_SESSION = (
    verbs.SESSION_GET,
    verbs.SESSION_DESCRIBE,
    verbs.SESSION_WHY,
    verbs.SESSION_HISTORY,
    verbs.SESSION_RECEIPT,
    verbs.SESSION_LOGS,
    verbs.SESSION_TEXT,
    verbs.TASK_DESCRIBE,
    verbs.TASK_TRANSCRIPT,
    verbs.GRAPH_GET,
    verbs.GRAPH_WATCH,
)
# The approvals service itself shows a person only the requests that they may decide.
_DECIDING = (verbs.TOKEN_CHECK, verbs.INBOX_LIST, verbs.INBOX_GET, verbs.INBOX_DECIDE)
_FILES = (verbs.FILES_PUT, verbs.FILES_GET)
_CALLING = (
    verbs.DELEGATE,
    verbs.MISSION_START,
    verbs.AGENTS_LIST,
    verbs.SESSIONS_LIST,
    verbs.SESSION_SEND,
    verbs.SESSION_ABORT,
    verbs.THREAD_GET,
    verbs.THREAD_DESCRIBE,
    verbs.THREADS_LIST,
)
# An operator may call every verb, and a verb that is not here is an operator's alone.
VERBS_OF: dict[Role, tuple[Verb[Any, Any], ...]] = {
    "approver": (*_READING_A_SESSION, *_DECIDING, *_FILES, verbs.AUDIT_LIST),
    "caller": (*_READING_A_SESSION, *_DECIDING, *_FILES, *_CALLING),
}
_RAW_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def check_verb(who: Identity, verb: Verb[Any, Any]) -> None:
    if who.role != "operator" and verb not in VERBS_OF[who.role]:
        raise RetinueError("forbidden", f"{who.person} has the role {who.role}, and only an operator may do this.")


async def admit(who: Identity, token: str, verb: Verb[Request, Any], request: Request, call: Call) -> Request:
    """The request as it may be sent. Raises `forbidden`, or `missing` for a file."""
    check_verb(who, verb)
    if who.role == "caller":
        return await _as_caller(who, verb, request, call)  # type: ignore[no-any-return]
    if who.role == "approver":
        await _check_approver(who, token, verb, request, call)
    return request


def shown(who: Identity, verb: Verb[Any, Any], reply: bytes) -> bytes:
    """The reply as this person may see it."""
    if who.role != "caller":
        return reply
    if verb is verbs.TOKEN_CHECK:
        return to_json(replace(who, context={}))
    if verb is verbs.AGENTS_LIST:
        kinds = msgspec.json.decode(reply).items()
        return to_json({kind: [each for each in listed if each["name"] in who.agents] for kind, listed in kinds})
    if verb in _NAMES_THREADS:
        return _with_own_thread_names(reply, own_prefix(who.person), _NAMES_THREADS[verb])
    return reply


def own_session(who: Identity, session: str) -> str:
    """An id that the caller has chosen, or one that it was given, which has the prefix already."""
    prefix = own_prefix(who.person) if who.role == "caller" else ""
    return session if session.startswith(prefix) or not session else prefix + session


async def _as_caller(who: Identity, verb: Verb[Any, Any], request: Any, call: Call) -> Any:
    prefix, changes = own_prefix(who.person), dict[str, Any]()
    for field in ("session", "id"):  # A request's id begins with its session's.
        if given := getattr(request, field, None):
            changes[field] = own_session(who, given)
    if thread := getattr(request, "thread", None):
        changes["thread"] = prefix + thread
    if isinstance(request, api.DelegateRequest | api.MissionRequest):
        name = request.agent if isinstance(request, api.DelegateRequest) else request.mission
        if not isinstance(name, str) or name not in who.agents:
            raise RetinueError("forbidden", f"{who.person} may start only: {', '.join(who.agents) or 'nothing'}.")
        assert request.session is not None, "the services would choose an id with no prefix"
        changes["context"] = (request.context or {}) | who.context or None
    elif verb is verbs.SESSIONS_LIST:
        changes["started_by"] = who.person
    elif verb is verbs.THREADS_LIST:
        changes["prefix"] = prefix + request.prefix
    _refuse_parts(request)
    for file_id in file_ids_in(to_json(request, "The request")):
        if not await _has_stored(who, file_id, call):
            raise no_such_file(file_id)
    return replace(request, **changes)


async def _check_approver(who: Identity, token: str, verb: Verb[Any, Any], request: Any, call: Call) -> None:
    _refuse_parts(request)
    if verb in _READING_A_SESSION and not await _any_page(call, verbs.AUDIT_LIST, token, request.session, '"id"'):
        raise RetinueError("forbidden", f"{who.person} may read only the sessions of requests that are theirs.")
    if verb is verbs.FILES_GET and not (
        await _has_stored(who, request.file_id, call)
        or await _any_page(call, verbs.INBOX_LIST, token, None, f'"{request.file_id}"')
    ):
        raise no_such_file(request.file_id)


async def _any_page(call: Call, verb: Verb[Any, Any], token: str, session: str | None, has: str) -> bool:
    """Whether any page of that list, as the token's person sees it, has this text in its JSON."""
    after = None
    while has.encode() not in (page := await call(verb, verb.request(token, session, after))):
        if not (after := msgspec.json.decode(_RAW_FIELDS.decode(page).get("cursor", b"null"))):
            return False
    return True


async def _has_stored(who: Identity, file_id: str, call: Call) -> bool:
    try:
        reply = await call(verbs.FILES_DESCRIBE, api.FileRequest(file_id))
    except RetinueError as error:
        if error.code != "missing":
            raise
        return False
    return who.person in msgspec.json.decode(reply, type=api.FileDetails).stored_by


def _refuse_parts(request: object) -> None:
    """Whoever joined another's parts would have stored the file."""
    if isinstance(request, api.PutFileRequest) and (request.part or request.parts is not None):
        raise RetinueError("forbidden", "Only an operator may store a file in parts. Send it whole.")


# Where in each reply a thread is named: in the reply itself, or under a field.
_NAMES_THREADS: dict[Verb[Any, Any], str | None] = {
    verbs.THREAD_GET: None,
    verbs.THREAD_DESCRIBE: None,
    verbs.SESSION_DESCRIBE: None,
    verbs.THREADS_LIST: "threads",
    verbs.SESSIONS_LIST: "sessions",
    verbs.SESSION_RECEIPT: "summary",
}


def _with_own_thread_names(reply: bytes, prefix: str, under: str | None) -> bytes:
    """Take the caller's prefix off each thread's name. All other bytes of the reply's values stay as they are."""
    if reply.startswith(b"["):
        items = msgspec.json.decode(reply, type=list[msgspec.Raw])
        return b"[%b]" % b",".join(_with_own_thread_names(bytes(each), prefix, None) for each in items)
    fields: dict[str, Any] = _RAW_FIELDS.decode(reply)
    if under:
        fields[under] = msgspec.Raw(_with_own_thread_names(bytes(fields[under]), prefix, None))
    elif thread := msgspec.json.decode(fields["thread"]):
        fields["thread"] = thread.removeprefix(prefix)
    return msgspec.json.encode(fields)
