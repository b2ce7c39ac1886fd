"""A guardrail's objection. It stands apart, so that importing `retinue` compiles none of the built-in patterns."""

from dataclasses import dataclass
from typing import Any

from msgspec import UNSET


@dataclass(frozen=True)
class Violation:
    """What a guardrail returns for a value that it objects to."""

    reason: str  # What is wrong with the value.
    sanitized: Any = UNSET  # The value made acceptable. Without it, `onViolation: sanitize` blocks.
