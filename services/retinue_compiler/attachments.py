"""What a request carries beside its input: a context for its tools, labels to find it by, a priority, a thread."""

from collections.abc import Mapping
from typing import Any, get_args

import msgspec

from retinue_core.formats.values import to_json
from retinue_proto import limits, subjects
from retinue_proto.base import Priority, RetinueError
from retinue_proto.lines import WhenBusy, thread_key


class Attachments(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its JSON is part of a request's fingerprint, so its names and defaults are fixed."""

    context: dict[str, Any] = {}
    labels: dict[str, str] = {}
    priority: Priority = "normal"
    line: str = ""

    @property
    def context_json(self) -> bytes:
        return to_json(self.context, "The context") if self.context else b""


NO_ATTACHMENTS = Attachments()


def attach(context: dict[str, Any] | None, labels: dict[str, str] | None, priority: Priority | None) -> Attachments:
    """No refusal quotes the context, since anyone can read a refusal."""
    given = Attachments(context or {}, labels or {}, priority or "normal")
    if (size := len(given.context_json)) > limits.CONTEXT_BYTES:
        raise RetinueError(
            "oversized",
            f"The context is {size} bytes as JSON, and the limit is {limits.CONTEXT_BYTES}. "
            "Send an id, and let the tools look the rest up.",
        )
    if len(given.labels) > limits.LABELS:
        raise RetinueError(
            "invalid", f"There are {len(given.labels)} labels, and the limit is {limits.LABELS}. Send fewer."
        )
    for key, value in given.labels.items():
        if not key.strip() or len(key.encode()) > limits.LABEL_KEY_BYTES:
            rule = f"1 to {limits.LABEL_KEY_BYTES} bytes, and not blank"
            raise RetinueError("invalid", f"A label's key must be {rule}; got {key[:80]!r}.")
        if (size := len(value.encode())) > limits.LABEL_VALUE_BYTES:
            raise RetinueError(
                "invalid",
                f"The label {key[:80]!r} has {size} bytes, and the limit is {limits.LABEL_VALUE_BYTES}. Shorten it.",
            )
    return given


def line_of(thread: str | None, when_busy: WhenBusy | None) -> str:
    if thread is None and when_busy is not None:
        raise RetinueError("invalid", "`when_busy` says what to do while a thread is busy. Name a `thread` too.")
    if thread is not None:
        subjects.check_thread(thread)
    return "" if thread is None else thread_key(thread)


def thread_from_headers(headers: Mapping[str, str] | None) -> tuple[str, WhenBusy]:
    """The key of its line, if it has one, and what to do while that is busy."""
    thread = _text(headers, subjects.THREAD_HEADER)
    when_busy: WhenBusy | None = _choice(headers, subjects.WHEN_BUSY_HEADER, WhenBusy)
    return line_of(thread, when_busy), when_busy or "queue"


def from_headers(headers: Mapping[str, str] | None) -> Attachments:
    context = _read(headers, subjects.CONTEXT_HEADER, dict[str, Any], "a JSON object")
    labels = _read(headers, subjects.LABELS_HEADER, dict[str, str], "a JSON object of texts")
    return attach(context, labels, _choice(headers, subjects.PRIORITY_HEADER, Priority))


def _choice(headers: Mapping[str, str] | None, name: str, choices: Any) -> Any:
    *others, last = get_args(choices)
    if (chosen := subjects.header(headers, name)) is not None and chosen not in get_args(choices):
        raise RetinueError("invalid", f"The header {name} must be {', '.join(others)} or {last}; got {chosen[:80]!r}.")
    return chosen


def _text(headers: Mapping[str, str] | None, name: str, fix: str = "Send it as UTF-8.") -> str | None:
    text = subjects.header(headers, name)
    if text and "\ufffd" in text:  # What nats-py puts for a byte that it cannot decode.
        raise RetinueError("invalid", f"The header {name} is not UTF-8 text. {fix}")
    return text


def _read(headers: Mapping[str, str] | None, name: str, shape: Any, what: str) -> Any:
    text = _text(headers, name, "Write other characters as \\u escapes.")
    try:
        return None if text is None else msgspec.json.decode(text, type=shape)
    except (ValueError, RecursionError) as error:
        example = '{"tenant": "acme"}'
        raise RetinueError(
            "invalid", f"The header {name} must be {what} on one line, as in {example} ({error})."
        ) from None
