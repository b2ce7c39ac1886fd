"""The fields of each type of node. A plan's step has them itself, and an anchor has them under `executorConfig`."""

from abc import abstractmethod
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from retinue_core.definitions.agents import BestOfFields
from retinue_core.definitions.fields import (
    AgentName,
    Amount,
    Count,
    ModelName,
    OneOrMany,
    PositiveCount,
    Schema,
    Text,
    name_of,
    requiring,
)
from retinue_core.definitions.mistakes import quoted, suggestion
from retinue_core.definitions.terms import ApprovalFields
from retinue_core.missions.policies import GuardrailNames
from retinue_core.missions.routing import SUBJECTS, subjects_of
from retinue_core.missions.sections import MissionSection
from retinue_core.missions.templates import PLACEHOLDER
from retinue_proto import limits
from retinue_proto.missions import (
    DEFAULT_MODEL,
    AgentExecutor,
    Executor,
    GuardrailExecutor,
    GuardrailPolicy,
    HumanExecutor,
    Mission,
    OnViolation,
    ReasoningExecutor,
    Route,
    RouterExecutor,
    SubgraphExecutor,
    ToolExecutor,
)
from retinue_proto.subjects import is_token

_ToolName = Annotated[Text, name_of("tool")]


class ExecutorFields(MissionSection):
    @abstractmethod
    def executor(self, text: str, mission: Mission) -> Executor:
        """`text` stands in for a task, prompt or instructions that the fields leave out."""


class ReasoningFields(ExecutorFields):
    instructions: Text | None = None
    model: ModelName = DEFAULT_MODEL
    tools: OneOrMany[_ToolName] | None = None
    max_internal_iterations: Count = 0
    parallel_tools: bool | None = None
    temperature: Annotated[Amount, Field(le=2)] | None = None
    max_tokens: PositiveCount | None = None

    def executor(self, text: str, mission: Mission) -> ReasoningExecutor:
        return ReasoningExecutor(
            instructions=self.instructions or text,
            model=self.model,
            tools=None if self.tools is None else tuple(dict.fromkeys(self.tools)),
            max_iterations=self.max_internal_iterations or None,
            parallel_tools=self.parallel_tools,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
        )


class ToolFields(ExecutorFields):
    tool_name: _ToolName
    args: dict[str, Any] = Field(default_factory=dict)

    def executor(self, text: str, mission: Mission) -> Executor:
        return ToolExecutor(self.tool_name, self.args)


class HumanFields(ExecutorFields, ApprovalFields):
    prompt: Text | None = None

    def executor(self, text: str, mission: Mission) -> Executor:
        return HumanExecutor(self.prompt or text, self.terms())


class CheckFields(ExecutorFields):
    guardrail_ids: GuardrailNames | None = None
    on_violation: OnViolation | None = None

    def executor(self, text: str, mission: Mission) -> Executor:
        if self.guardrail_ids is not None:
            return GuardrailExecutor(tuple(self.guardrail_ids), self.on_violation or "warn")
        policy = mission.policies.guardrails or GuardrailPolicy()
        return GuardrailExecutor(policy.output, self.on_violation or policy.on_violation)


def _condition(when: dict[str, Any]) -> dict[str, Any]:
    """JSON Schema ignores what it does not know, so either slip would make a route that always matches."""
    if bare := [name for name in SUBJECTS if name in when]:
        raise ValueError(f"This is a JSON Schema. Write {{properties: {{{bare[0]}: ...}}}}.")
    if unknown := sorted(subjects_of(when) - set(SUBJECTS)):
        raise ValueError(f"A route cannot see {quoted(unknown[0])}. {suggestion(unknown[0], SUBJECTS)}")
    return when


class _RouteFields(MissionSection):
    when: Annotated[Schema, AfterValidator(_condition)] = {}
    to: Text


class RouterFields(ExecutorFields):
    routes: Annotated[list[_RouteFields], Field(min_length=1, max_length=limits.ROUTES)]

    def executor(self, text: str, mission: Mission) -> Executor:
        return RouterExecutor(tuple(Route(route.when, route.to) for route in self.routes))


class SubgraphFields(ExecutorFields):
    graph_id: Annotated[Text, name_of("mission")]
    input_mapping: dict[str, Any] | None = None

    def executor(self, text: str, mission: Mission) -> Executor:
        return SubgraphExecutor(self.graph_id, self.input_mapping)


def _unless_placeholder(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, str) and PLACEHOLDER.fullmatch(value) else check(value)


# What a lone placeholder stands for is known only when the node runs, and is checked then.
_OR_PLACEHOLDER = WrapValidator(_unless_placeholder)
_BRIEF_LIST = Field(max_length=limits.BRIEF_ENTRIES)
_Sentences = Annotated[
    list[Text],
    _BRIEF_LIST,
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    _OR_PLACEHOLDER,
]


class _Citation(MissionSection):
    source_id: Text
    revision: Text


class AgentFields(ExecutorFields):
    agent: Annotated[AgentName, requiring(is_token, "No agent can have this name. Write the name of one.")]
    task: Text | None = None
    constraints: _Sentences = []
    evidence: Annotated[list[Annotated[_Citation, _OR_PLACEHOLDER]], _BRIEF_LIST, _OR_PLACEHOLDER] = []
    deliverable: Text | None = None
    stop_conditions: _Sentences = []
    best_of: BestOfFields | None = None

    def executor(self, text: str, mission: Mission) -> Executor:
        evidence = self.evidence
        brief = {
            "task": self.task or text,
            "constraints": self.constraints,
            "evidence": evidence
            if isinstance(evidence, str)
            else [e if isinstance(e, str) else dict(e) for e in evidence],
            "deliverable": self.deliverable,
            "stop_conditions": self.stop_conditions,
        }
        best_of = self.best_of.best_of() if self.best_of else None
        return AgentExecutor(self.agent, {field: value for field, value in brief.items() if value}, best_of)
