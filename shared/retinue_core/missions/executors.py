"""The fields of each type of node. A plan's step has them itself, and an anchor has them under `executorConfig`."""

from abc import abstractmethod
from typing import Annotated, Any, Self

from msgspec.structs import replace
from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from retinue_core.errors.suggestions import quoted, suggestion
from retinue_core.missions.flow import SUBJECTS
from retinue_core.missions.node_options import NodeTimeout
from retinue_core.missions.policies import GuardrailNames
from retinue_core.missions.sections import MissionSection
from retinue_core.missions.templates import PLACEHOLDER
from retinue_core.parsing import fields
from retinue_core.parsing.approvals import ApprovalFields
from retinue_core.parsing.best_of import BestOfFields
from retinue_core.parsing.hints import or_written_as
from retinue_core.parsing.sections import wrong
from retinue_core.schemas.walks import field_names
from retinue_proto import limits
from retinue_proto import missions as compiled
from retinue_proto.base import RetinueError
from retinue_proto.subjects import check_signal_name, is_token

_ToolName = Annotated[fields.Text, fields.name_of("tool")]
_OfferedTool = Annotated[fields.Text, fields.name_of("tool", also=[compiled.WAIT_FOR_SIGNAL])]


class ExecutorFields(MissionSection):
    @abstractmethod
    def executor(self, text: str, mission: compiled.Mission) -> compiled.Executor:
        """`text` stands in for a task, prompt or instructions that the fields leave out."""


class ReasoningFields(ExecutorFields):
    instructions: fields.Text | None = None
    """What the model is to do. Unset means the step's description, then the goal."""
    model: fields.ModelName = compiled.DEFAULT_MODEL
    """A name under `models` in retinue.yaml."""
    tools: fields.OneOrMany[_OfferedTool] | None = None
    """The tools that it may call, which may include `wait_for_signal`. Unset means all of the project's."""
    parallel_tools: fields.Boolean | None = None
    """Whether it may call several tools in one turn."""
    temperature: Annotated[fields.Amount, Field(le=2)] | None = None
    """Replaces the model's setting."""
    max_tokens: fields.PositiveCount | None = None
    """Replaces the model's setting."""

    def executor(self, text: str, mission: compiled.Mission) -> compiled.ReasoningExecutor:
        return compiled.ReasoningExecutor(
            instructions=self.instructions or text,
            model=self.model,
            tools=None if self.tools is None else tuple(dict.fromkeys(self.tools)),
            parallel_tools=self.parallel_tools,
            temperature=self.temperature,
            max_tokens=self.max_tokens,
        )


class GmiFields(ReasoningFields):
    """An anchor's. A step has `maxIterations` instead."""

    max_internal_iterations: fields.Count = 0
    """Its model turns. 0 means unset, which allows 25."""

    def executor(self, text: str, mission: compiled.Mission) -> compiled.ReasoningExecutor:
        return replace(super().executor(text, mission), max_iterations=self.max_internal_iterations or None)


class ToolFields(ExecutorFields):
    tool_name: _ToolName
    """The tool to call."""
    args: dict[str, Any] = Field(default_factory=dict)
    """Its arguments, which may hold placeholders."""

    def executor(self, text: str, mission: compiled.Mission) -> compiled.Executor:
        return compiled.ToolExecutor(self.tool_name, self.args)


class HumanFields(ExecutorFields, ApprovalFields):
    prompt: fields.Text | None = None
    """What the person is asked to approve. A rejection fails the mission."""

    def executor(self, text: str, mission: compiled.Mission) -> compiled.Executor:
        return compiled.HumanExecutor(self.prompt or text, self.terms())


class CheckFields(ExecutorFields):
    guardrail_ids: GuardrailNames | None = None
    """The guardrails that check the work so far. Unset means the mission's."""
    on_violation: compiled.OnViolation | None = None
    """What an objection does. What cannot be sanitized is blocked."""

    def executor(self, text: str, mission: compiled.Mission) -> compiled.Executor:
        if self.guardrail_ids is not None:
            return compiled.GuardrailExecutor(tuple(self.guardrail_ids), self.on_violation or "warn")
        policy = mission.policies.guardrails or compiled.GuardrailPolicy()
        return compiled.GuardrailExecutor(policy.output, self.on_violation or policy.on_violation)


def _condition(when: dict[str, Any]) -> dict[str, Any]:
    """JSON Schema ignores what it does not know, so either slip would make a route that always matches."""
    if bare := [name for name in SUBJECTS if name in when]:
        raise ValueError(f"This is a JSON Schema. Write {{properties: {{{bare[0]}: ...}}}}.")
    if unknown := sorted(field_names(when) - set(SUBJECTS)):
        raise ValueError(f"A route cannot see {quoted(unknown[0])}. {suggestion(unknown[0], SUBJECTS)}")
    return when


class _RouteFields(MissionSection):
    when: Annotated[fields.Schema, AfterValidator(_condition)] = {}
    """A JSON Schema over `{input, steps, traits}`. Unset always matches."""
    to: fields.Text
    """The id of a later node, or `end`."""


class RouterFields(ExecutorFields):
    routes: Annotated[list[_RouteFields], Field(min_length=1, max_length=limits.ROUTES)]
    """The first that matches skips forward. With no match the mission goes on."""

    def executor(self, text: str, mission: compiled.Mission) -> compiled.Executor:
        return compiled.RouterExecutor(tuple(compiled.Route(route.when, route.to) for route in self.routes))


class SubgraphFields(ExecutorFields):
    graph_id: Annotated[fields.Text, fields.name_of("mission")]
    """The mission to run."""
    input_mapping: dict[str, Any] | None = None
    """Its input, which may hold placeholders. Unset means this mission's."""

    def executor(self, text: str, mission: compiled.Mission) -> compiled.Executor:
        return compiled.SubgraphExecutor(self.graph_id, self.input_mapping)


def _signal_name(template: str) -> str:
    try:
        check_signal_name(PLACEHOLDER.sub("_", template))
    except RetinueError as error:
        raise ValueError(error.message) from None
    return template


_SignalName = Annotated[str, AfterValidator(_signal_name)]


class ReceiveFields(ExecutorFields):
    name: _SignalName | None = None
    """The signal to wait for, which may hold placeholders. Its value is the result."""
    signal: _SignalName | None = None
    """The same as `name`."""
    timeout: NodeTimeout | None = None
    """How long it waits: a duration such as 1h, or milliseconds. Unset means no limit."""

    @model_validator(mode="after")
    def _check_name(self) -> Self:
        if self.name and self.signal:
            raise wrong("signal", "This is the same as `name`. Remove one.")
        if not (self.name or self.signal):
            raise wrong("name", "Say which signal to wait for, as in `name: paid`.")
        return self

    def executor(self, text: str, mission: compiled.Mission) -> compiled.Executor:
        return compiled.ReceiveExecutor(self.name or self.signal or "")


def _unless_placeholder(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, str) and PLACEHOLDER.fullmatch(value) else check(value)


# What a lone placeholder stands for is known only when the node runs, and is checked then.
_OR_PLACEHOLDER = WrapValidator(_unless_placeholder)
_PLACEHOLDER_HINT = or_written_as(type="string", pattern=f"^{PLACEHOLDER.pattern}$")
_BRIEF_LIST = Field(max_length=limits.BRIEF_ENTRIES)
_Sentences = Annotated[list[fields.Text], _BRIEF_LIST, fields.OR_LONE, _OR_PLACEHOLDER]


class _Citation(MissionSection):
    source_id: fields.Text
    """A source of the project."""
    revision: fields.Text
    """Its exact revision."""


_Cited = Annotated[_Citation, _OR_PLACEHOLDER, _PLACEHOLDER_HINT]
_Evidence = Annotated[list[_Cited], _BRIEF_LIST, _OR_PLACEHOLDER, _PLACEHOLDER_HINT]
_File = Annotated[dict[str, Any], _OR_PLACEHOLDER, _PLACEHOLDER_HINT]
_Files = Annotated[list[_File], _BRIEF_LIST, _OR_PLACEHOLDER, _PLACEHOLDER_HINT]


class AgentFields(ExecutorFields):
    agent: Annotated[
        fields.AgentName, fields.requiring(is_token, "No agent can have this name. Write the name of one.")
    ]
    """The agent to delegate to."""
    task: fields.Text | None = None
    """What it is to do. Unset means the step's description, then the goal."""
    constraints: _Sentences = []
    """What it must keep to."""
    evidence: _Evidence = []
    """The sources that it is given to read."""
    deliverable: fields.Text | None = None
    """What it is to hand back."""
    stop_conditions: _Sentences = []
    """When it is to stop."""
    data: Any = None
    """Structured input, which may hold placeholders."""
    files: _Files = []
    """The files that it is given, as placeholders for files of the input or of earlier results."""
    best_of: BestOfFields | None = None
    """Runs several candidates, and keeps the best result."""

    def executor(self, text: str, mission: compiled.Mission) -> compiled.Executor:
        evidence = self.evidence
        brief: dict[str, Any] = {
            "task": self.task or text,
            "constraints": self.constraints,
            "evidence": evidence
            if isinstance(evidence, str)
            else [e if isinstance(e, str) else dict(e) for e in evidence],
            "deliverable": self.deliverable,
            "stop_conditions": self.stop_conditions,
            "files": self.files,
        }
        brief = {field: value for field, value in brief.items() if value}
        if self.data is not None:  # 0 and false are data too.
            brief["data"] = self.data
        best_of = self.best_of.best_of() if self.best_of else None
        return compiled.AgentExecutor(self.agent, brief, best_of)
