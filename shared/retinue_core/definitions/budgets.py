"""The `limits` of an agent or a project."""

from typing import Annotated, Literal

from retinue_core.definitions.fields import Amount, Count, PositiveCount, Section, Timeout, requiring
from retinue_proto import limits
from retinue_proto.tasks import Budget

DelegationBytes = Annotated[
    PositiveCount, requiring(lambda size: size <= limits.VALUE_BYTES, f"Write at most {limits.VALUE_BYTES} bytes.")
]


class LimitsFields(Section):
    max_requests: Count | None = None
    max_tool_calls: Count | None = None
    max_input_tokens: Count | None = None
    max_output_tokens: Count | None = None
    max_total_tokens: Count | None = None
    max_cost_usd: Amount | None = None
    timeout: Timeout | None = None
    on_exceed: Literal["stop", "ask"] = "stop"
    delegation_max_bytes: DelegationBytes | None = None

    def budget(self) -> Budget:
        return Budget(**self.model_dump(exclude={"delegation_max_bytes"}))
