"""A plan's steps: one class for each action, which knows the node that it becomes."""

from abc import abstractmethod
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from retinue_core.definitions.fields import (
    NOT_SUPPORTED,
    AgentName,
    Count,
    Known,
    Text,
    name_of,
    requiring,
    validate,
)
from retinue_core.definitions.mistakes import Findings, Place, suggestion
from retinue_core.definitions.terms import ApprovalFields
from retinue_core.missions.config import MissionSection
from retinue_core.missions.templates import PLACEHOLDER
from retinue_proto import limits
from retinue_proto.missions import AgentExecutor, Executor, HumanExecutor, Phase, ToolExecutor
from retinue_proto.subjects import is_token

StepId = Annotated[
    str,
    requiring(
        lambda name: is_token(name) and PLACEHOLDER.fullmatch("{{" + name + "}}"),
        f"An id must fit in a placeholder. Use 1 to {limits.NAME_BYTES} letters, digits, '-' and '_'.",
    ),
]


def _unless_placeholder(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, str) and PLACEHOLDER.fullmatch(value) else check(value)


# What a lone placeholder stands for is known only when the step runs, and is checked then.
_OR_PLACEHOLDER = WrapValidator(_unless_placeholder)
_BRIEF_LIST = Field(max_length=limits.BRIEF_ENTRIES)
_Sentences = Annotated[
    list[Text],
    _BRIEF_LIST,
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    _OR_PLACEHOLDER,
]


class Step(MissionSection):
    refused_keys = {"needs": NOT_SUPPORTED}

    id: StepId
    action: str
    phase: Phase
    description: str = ""
    max_iterations: Count = 0

    @abstractmethod
    def executor(self, goal: str) -> Executor: ...

    def _text(self, own: str | None, goal: str) -> str:
        return own or (self.description if self.description.strip() else goal)


class ToolCall(Step):
    tool_name: Annotated[Text, name_of("tool")]
    args: dict[str, Any] = {}

    def executor(self, goal: str) -> Executor:
        return ToolExecutor(self.tool_name, self.args)


class HumanInput(Step, ApprovalFields):
    prompt: Text | None = None

    def executor(self, goal: str) -> Executor:
        return HumanExecutor(self._text(self.prompt, goal), self.terms())


class _Citation(MissionSection):
    source_id: Text
    revision: Text


class Delegate(Step):
    refused_keys = {**Step.refused_keys, "best_of": NOT_SUPPORTED}

    agent: Annotated[AgentName, requiring(is_token, "No agent can have this name. Write the name of one.")]
    task: Text | None = None
    constraints: _Sentences = []
    evidence: Annotated[list[Annotated[_Citation, _OR_PLACEHOLDER]], _BRIEF_LIST, _OR_PLACEHOLDER] = []
    deliverable: Text | None = None
    stop_conditions: _Sentences = []

    def executor(self, goal: str) -> Executor:
        evidence = self.evidence
        brief = {
            "task": self._text(self.task, goal),
            "constraints": self.constraints,
            "evidence": evidence
            if isinstance(evidence, str)
            else [e if isinstance(e, str) else dict(e) for e in evidence],
            "deliverable": self.deliverable,
            "stop_conditions": self.stop_conditions,
        }
        return AgentExecutor(self.agent, {field: value for field, value in brief.items() if value})


_ACTIONS: dict[str, type[Step]] = {"tool_call": ToolCall, "human_input": HumanInput, "delegate": Delegate}
_ACTIONS_TO_COME = ("reasoning", "validation")


def read_step(data: object, place: Place, known: Known, findings: Findings) -> Step | None:
    if not isinstance(data, dict):
        findings.refuse(place, "A step is a mapping. Write {id: ..., action: ..., phase: ...}.")
        return None
    action = str(data.get("action") or "")
    if action in _ACTIONS:
        return validate(_ACTIONS[action], data, place, known, findings)
    if action in _ACTIONS_TO_COME:
        problem = f"The action {action!r} is not supported yet."
    else:
        problem = "There is no such action." if action else "A step needs an action."
    findings.refuse(place.at("action"), f"{problem} {suggestion(action, _ACTIONS)}")
    return None
