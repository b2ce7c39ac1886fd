"""What a request carries beside its input: a context for its tools, labels to find it by, and a priority."""

from collections.abc import Mapping
from typing import Any, get_args

import msgspec

from retinue_core.formats.values import to_json
from retinue_proto import limits, subjects
from retinue_proto.base import Priority, RetinueError


class Attachments(msgspec.Struct, frozen=True, omit_defaults=True):
    """Its JSON is part of a request's fingerprint, so its names and defaults are fixed."""

    context: dict[str, Any] = {}
    labels: dict[str, str] = {}
    priority: Priority = "normal"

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


def from_headers(headers: Mapping[str, str] | None) -> Attachments:
    context = _read(headers, subjects.CONTEXT_HEADER, dict[str, Any], "a JSON object")
    labels = _read(headers, subjects.LABELS_HEADER, dict[str, str], "a JSON object of texts")
    priority: Any = subjects.header(headers, subjects.PRIORITY_HEADER)
    if priority not in (None, *get_args(Priority)):
        raise RetinueError(
            "invalid", f"The header {subjects.PRIORITY_HEADER} must be low, normal or high; got {priority[:80]!r}."
        )
    return attach(context, labels, priority)


def _read(headers: Mapping[str, str] | None, name: str, shape: Any, what: str) -> Any:
    text = subjects.header(headers, name)
    if text and "\ufffd" in text:  # What nats-py puts for a byte that it cannot decode.
        raise RetinueError("invalid", f"The header {name} is not UTF-8 text. Write other characters as \\u escapes.")
    try:
        return None if text is None else msgspec.json.decode(text, type=shape)
    except (ValueError, RecursionError) as error:
        example = '{"tenant": "acme"}'
        raise RetinueError(
            "invalid", f"The header {name} must be {what} on one line, as in {example} ({error})."
        ) from None
