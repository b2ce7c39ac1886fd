"""What follows an attempt of a tool call that did not complete. There is no I/O here."""

from typing import NamedTuple

from retinue_proto import limits
from retinue_proto.base import Outcome
from retinue_proto.catalog import ToolRetry
from retinue_proto.doubts import may_have_taken_effect
from retinue_proto.tasks import TaskSpec

# The same attempt would end in the same way.
_FINAL_CODES = ("invalid", "oversized", "not_allowed", "not_durable", "unknown_tool", "unknown_agent")
# For a tool with no `retry`, whose server is busy or gave no answer.
WHILE_IT_PASSES = ToolRetry(attempts=6, backoff=0.5)


class Failed(NamedTuple):
    outcome: Outcome
    was_cut_off: bool = False  # By a timeout, or by the loss of its process or its server.
    is_passing: bool = False  # Its server was busy, or gave no answer.
    retry_after: float | None = None


def needs_person(call: TaskSpec, failed: Failed) -> bool:
    """A call that raised has failed, whatever it did. Of one that was cut off, only a person can find out."""
    return failed.was_cut_off and call.once and may_have_taken_effect(call, failed.outcome)


def pause_before_retry(
    call: TaskSpec, policy: ToolRetry | None, outcome: Outcome, failures: int, jitter: float, retry_after: float = 0.0
) -> float | None:
    """The seconds until another try, or None if none follows. `failures` counts this one. `jitter` is from 0 to 1."""
    assert outcome.error
    if policy is None or failures >= policy.attempts or outcome.error.code in _FINAL_CODES:
        return None
    if may_have_taken_effect(call, outcome) or retry_after > limits.LONGEST_RETRY_AFTER:
        return None
    pause = min(policy.backoff * 2.0 ** (failures - 1) * (1 + jitter / 4), policy.max_backoff)
    asked = retry_after * (1 + jitter / 4)
    return asked if asked and policy is WHILE_IT_PASSES else max(asked, pause)
