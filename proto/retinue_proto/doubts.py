"""Whether a tool call that did not complete may have taken effect. This is the one place that says so.

The kernel keeps a Doubt for each such call, and holds any later call with the same tool and arguments for a person.
A retry's session starts with the doubts that the session before it left.
"""

import contextlib
import hashlib

import msgspec
from msgspec.structs import replace

from retinue_proto.base import Blob, CallEnd, Message, Outcome, Problem, Value
from retinue_proto.tasks import TaskSpec

# In these phases a call's function has not been entered, and will not be until a step has set the phase to CALL.
PREPARE, BACK_OFF = "prepare", "back-off"
BEFORE_CALL = (PREPARE, BACK_OFF)
CALL = "call"


class Doubt(Message, frozen=True):
    session: str
    keys: tuple[bytes, ...]  # `key_of` the call as it was asked for and, if a person edited it, as it ran.
    edited_args: Value | None = None
    # It raised under format 1, which did not record declarations. So it holds back only a call of a declared tool.
    if_declared: bool = False


def may_have_taken_effect(call: TaskSpec, outcome: Outcome) -> bool:
    """Whether `call` needs a person's consent to run, given that it has ended with `outcome` before."""
    if not is_guarded(call) or outcome.status == "completed":
        return False
    end = outcome.call_end or (_format_1_end(outcome.error) if outcome.error else "not_done")
    return end == "unknown" or (end == "raised" and call.declared_once)


def doubt_of(session: str, call: TaskSpec, asked: Value, edited: Value | None) -> Doubt:
    return Doubt(session, keys_of(call, asked, edited or asked), edited)


def format_1_doubt(session: str, call: TaskSpec, outcome: Outcome) -> Doubt | None:
    """The doubt that a call would have left, had format 1 kept any."""
    if outcome.call_end or not call.once or not may_have_taken_effect(replace(call, declared_once=True), outcome):
        return None
    doubt = doubt_of(session, call, call.input, outcome.edited_args)
    return replace(doubt, if_declared=not may_have_taken_effect(call, outcome))


def is_guarded(call: TaskSpec) -> bool:
    """A mission's `effectClass` can clear `once`, which lets the call run again after a crash and at no other time."""
    return call.once or call.declared_once


def _format_1_end(error: Problem) -> CallEnd:
    """Format 1 did not record how far a call got, and its error is all there is to go by."""
    could_not_record = error.code in ("invalid", "oversized") and error.message.startswith(("The result", "The value"))
    if could_not_record or error.code in ("unknown_outcome", "timeout"):
        return "unknown"
    return "raised" if error.code in ("exception", "tool_error") else "not_done"


def _number(text: str) -> float:
    """A model may write 900 one time and 900.0 the next."""
    return int(number) if (number := float(text)).is_integer() else number


_decode = msgspec.json.Decoder(float_hook=_number).decode


def keys_of(call: TaskSpec, *arguments: Value) -> tuple[bytes, ...]:
    return tuple(dict.fromkeys(filter(None, (call.call_key, *(key_of(call.name, each) for each in arguments)))))


def key_of(tool: str, args: Value) -> bytes:
    """Equal for the same call, however its JSON was written. A Blob is known only by its bytes."""
    content = args.digest.encode() if isinstance(args, Blob) else args
    with contextlib.suppress(ValueError, RecursionError):
        content = msgspec.json.encode(_decode(content), order="sorted")
    return hashlib.sha256(msgspec.msgpack.encode((tool, content))).digest()[:16]
