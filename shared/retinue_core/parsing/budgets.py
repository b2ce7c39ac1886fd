"""The `limits` of an agent or a project."""

from typing import Annotated, Literal

from retinue_core.parsing.fields import Amount, Count, PositiveCount, Timeout, requiring
from retinue_core.parsing.hints import narrowed
from retinue_core.parsing.sections import Section
from retinue_proto import limits
from retinue_proto.tasks import Budget

DelegationBytes = Annotated[
    PositiveCount,
    requiring(lambda size: size <= limits.VALUE_BYTES, f"Write at most {limits.VALUE_BYTES} bytes."),
    narrowed(maximum=limits.VALUE_BYTES),
]


class LimitsFields(Section):
    max_requests: Count | None = None
    """Model requests, retries included. Unset, a job makes at most 25 of its own and a session 500."""
    max_tool_calls: Count | None = None
    """Tool calls."""
    max_input_tokens: Count | None = None
    """Tokens sent to models."""
    max_output_tokens: Count | None = None
    """Tokens that models write."""
    max_total_tokens: Count | None = None
    """Input and output tokens together."""
    max_cost_usd: Amount | None = None
    """Spend on models, in US dollars. A model whose price is not known needs a `price`."""
    timeout: Timeout | None = None
    """How long the work may take, as in 90s, 1h30m or 2d."""
    on_exceed: Literal["stop", "ask"] = "stop"
    """At a limit, stop or ask a person for more."""
    delegation_max_bytes: DelegationBytes | None = None
    """The size of a brief with its evidence. Unset means 64 KiB."""

    def budget(self) -> Budget:
        return Budget(**self.model_dump(exclude={"delegation_max_bytes"}))
