"""How a node runs, whatever its type: its timeout, retries, model, effect and policies."""

from typing import Annotated, Any, Literal

from msgspec.structs import replace
from pydantic import BeforeValidator, Field

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.formats.durations import DURATION_PATTERN, parse_duration
from retinue_core.missions.policies import DiscoveryFields, Guardrails, MemoryFields, PersonalityFields, policies_of
from retinue_core.missions.sections import MissionSection, written
from retinue_core.parsing.fields import Amount, ModelName, PositiveCount
from retinue_core.parsing.hints import or_written_as
from retinue_proto import limits
from retinue_proto.missions import (
    AgentExecutor,
    Backoff,
    EffectClass,
    Executor,
    GuardrailExecutor,
    HumanExecutor,
    MissionNode,
    Phase,
    ReasoningExecutor,
    RetryPolicy,
    RouterExecutor,
)

_NATURAL_EFFECTS: dict[type, EffectClass] = {HumanExecutor: "human", GuardrailExecutor: "pure", RouterExecutor: "pure"}


def _milliseconds(value: Any) -> Any:
    return parse_duration(value) * 1000 if isinstance(value, str) and not value.strip().isdecimal() else value


_Milliseconds = Annotated[Amount, BeforeValidator(_milliseconds)]
_OR_DURATION = or_written_as(type="string", pattern=DURATION_PATTERN)
NodeTimeout = Annotated[_Milliseconds, Field(ge=1, le=round(limits.SLEEP * 1000)), _OR_DURATION]


class _RetryFields(MissionSection):
    max_attempts: Annotated[PositiveCount, Field(le=limits.NODE_ATTEMPTS)]
    """Attempts in all, the first included."""
    backoff: Backoff = "exponential"
    """How the pause grows from one attempt to the next."""
    backoff_ms: Annotated[_Milliseconds, Field(le=round(limits.RETRY_PAUSE * 1000)), _OR_DURATION] = 1000
    """The first pause: milliseconds, or a duration such as 30s."""


class _LlmFields(MissionSection):
    refused_keys = dict.fromkeys(
        ("provider", "provider_id"), "A model's provider is set under `models` in retinue.yaml. Remove this."
    )

    model: ModelName
    """A name under `models` in retinue.yaml."""


_Llm = Annotated[
    _LlmFields,
    BeforeValidator(lambda value: {"model": value} if isinstance(value, str) else value),
    or_written_as(type="string"),
]


class NodeOptions(MissionSection):
    timeout: NodeTimeout | None = None
    """For one attempt, waits included: milliseconds, or a duration such as 30s."""
    retry_policy: _RetryFields | None = None
    """Tries the node again when it fails."""
    llm: _Llm | None = None
    """The model of a reasoning or agent node."""
    effect_class: EffectClass | None = None
    """`pure` or `read` lets the node run again after a crash. The others leave that to the tool's `effect`."""
    execution_mode: Literal["single_turn", "react_bounded", "planner_controlled"] | None = None
    """`single_turn` allows one model turn. The others leave the limit as it is."""
    checkpoint: Literal["before", "after", "both", "none"] | None = None
    """Every node's start and result are recorded, which meets each of these."""
    guardrail_policy: Guardrails | None = None
    """Replaces the mission's guardrails. `{}` exempts the node."""
    memory_policy: MemoryFields | None = None
    """Replaces the mission's memory policy."""
    discovery_policy: DiscoveryFields | None = None
    """Replaces the mission's discovery policy."""
    persona_policy: PersonalityFields | None = None
    """Replaces the mission's personality."""

    def node(self, id: str, phase: Phase, executor: Executor, text: str) -> MissionNode:
        if self.llm and isinstance(executor, ReasoningExecutor | AgentExecutor):
            executor = replace(executor, model=self.llm.model)
        if isinstance(executor, ReasoningExecutor):
            text = executor.instructions
            if self.execution_mode == "single_turn":
                executor = replace(executor, max_iterations=1)
        retry = None if isinstance(executor, HumanExecutor | RouterExecutor) else self.retry_policy
        return MissionNode(
            id,
            phase,
            executor,
            policies=policies_of(self.guardrail_policy, self.memory_policy, self.discovery_policy, self.persona_policy),
            topic=text,
            timeout=None if self.timeout is None else self.timeout / 1000,
            retry=RetryPolicy(retry.max_attempts, retry.backoff, retry.backoff_ms / 1000) if retry else RetryPolicy(),
            effect_class=self.effect_class or _NATURAL_EFFECTS.get(type(executor), "external"),
        )

    def warn_of_unread(self, executor: Executor, data: object, place: Place, findings: Findings) -> None:
        def warn(field: str, reason: str) -> None:
            findings.warn(written(data, place, field)[1], f"{reason}, so this is not read. Remove it.")

        if self.llm and not isinstance(executor, ReasoningExecutor | AgentExecutor):
            warn("llm", "This node calls no model")
        if self.retry_policy and isinstance(executor, HumanExecutor | RouterExecutor):
            warn("retry_policy", "A decision is final")
        if self.discovery_policy and not isinstance(executor, ReasoningExecutor):
            warn("discovery_policy", "Only a reasoning node is offered tools")
        if self.execution_mode == "single_turn" and isinstance(executor, ReasoningExecutor) and executor.tools:
            message = "One turn leaves none in which to read a tool's result. Remove this, or the node's `tools`."
            findings.warn(written(data, place, "execution_mode")[1], message)
