"""What the call that is being served says of its caller."""

import re
import secrets
from contextvars import ContextVar

import msgspec
from nats.aio.msg import Msg

from retinue_proto.subjects import CALL_HEADER, FORMAT_HEADER, TOKEN_HEADER

CALL: ContextVar[Msg] = ContextVar("call")
# The reply subject of the first release's client, or one that the broker has put in its place between two accounts.
_MAY_BE_ITS_INBOX = re.compile(r"_INBOX\.\w{22}\.\d+|_R_\..*")


class _RequestInfo(msgspec.Struct):
    """What the broker says of a caller from another account. Only an import with `share` has these."""

    lang: str = ""
    name: str = ""


def nonce_of_call() -> str:
    """The same for each repeat of a call, if its caller says which call it is."""
    return (CALL.get().headers or {}).get(CALL_HEADER, "")[:64] or secrets.token_hex(8)


def token_of_call() -> str:
    return (CALL.get().headers or {}).get(TOKEN_HEADER, "")[:256]


def may_be_first_release() -> bool:
    """Whether the caller may be the first release's `retinue.Client`, which cannot decode a newer Literal value."""
    call = CALL.get()
    headers = call.headers or {}
    if FORMAT_HEADER in headers:
        return False
    try:
        caller = msgspec.json.decode(headers.get("Nats-Request-Info", "{}"), type=_RequestInfo)
    except msgspec.DecodeError:
        return True
    return caller.name == "retinue-client" if caller.lang else bool(_MAY_BE_ITS_INBOX.fullmatch(call.reply))
