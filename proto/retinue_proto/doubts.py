"""Whether a tool call that did not complete may have taken effect. This is the one place that says so.

The kernel keeps a Doubt for each such call, and holds any later call with the same tool and arguments for a person.
A retry's session starts with the doubts that the session before it left.
"""

import contextlib
import hashlib

import msgspec

from retinue_proto.base import Blob, Message, Outcome, Value
from retinue_proto.tasks import TaskSpec

# In these phases a call's function has not been entered, and will not be until a step has set the phase to CALL.
PREPARE, BACK_OFF = "prepare", "back-off"
BEFORE_CALL = (PREPARE, BACK_OFF)
CALL = "call"


class Doubt(Message, frozen=True):
    session: str
    keys: tuple[bytes, ...]  # Of the call as it was asked for and, if a person edited it, as it ran.
    edited_args: Value | None = None


def may_have_taken_effect(call: TaskSpec, outcome: Outcome) -> bool:
    """Whether `call` needs a person's consent to run, given that it has ended so before."""
    if not call.once or outcome.status == "completed":
        return False
    # Format 1 did not record how far a call got, and its error is all there is to go by.
    end = outcome.call_end or _BY_CODE.get(outcome.error.code if outcome.error else "", "not_done")
    return end == "unknown" or (end == "raised" and call.declared_once)


_BY_CODE = {"unknown_outcome": "unknown", "timeout": "unknown", "exception": "raised", "tool_error": "raised"}


def _number(text: str) -> float:
    """A model may write 900 one time and 900.0 the next."""
    return int(number) if (number := float(text)).is_integer() else number


_decode = msgspec.json.Decoder(float_hook=_number).decode


def key_of(tool: str, args: Value) -> bytes:
    """Equal for the same call, however its JSON was written. Stored ones must be the same bytes."""
    content = args.digest.encode() if isinstance(args, Blob) else args
    with contextlib.suppress(ValueError, RecursionError):
        content = msgspec.json.encode(_decode(content), order="sorted")
    return hashlib.sha256(msgspec.msgpack.encode((tool, content))).digest()[:16]
