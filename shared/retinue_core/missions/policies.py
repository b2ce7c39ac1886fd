"""The four policies as people write them, for a whole mission or for one node."""

from typing import Annotated, Any, Literal

import msgspec
from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, ValidatorFunctionWrapHandler, WrapValidator

from retinue_core.missions.guardrails import BUILT_IN_GUARDRAILS, built_in_guardrail
from retinue_core.missions.sections import MissionSection
from retinue_core.parsing.fields import Amount, Boolean, Count, Name, OneOrMany, Text, or_switch, switch, unknown_name
from retinue_core.parsing.hints import narrowed, or_written_as
from retinue_proto import limits
from retinue_proto.missions import Consistency, GuardrailPolicy, MemoryPolicy, MemoryScope, OnViolation, Policies


def _known_guardrail(name: str, info: ValidationInfo) -> str:
    if built_in_guardrail(name) is None:
        if name.startswith("length:"):
            raise ValueError("Write the most characters to allow as a whole number, as in length:2000.")
        declared = (info.context or {}).get("guardrail")
        if declared is not None and name not in declared:
            raise ValueError(unknown_name("guardrail", name, [*declared, *BUILT_IN_GUARDRAILS]))
    return name


GuardrailNames = OneOrMany[Annotated[Name, AfterValidator(_known_guardrail), narrowed(examples=[*BUILT_IN_GUARDRAILS])]]


class GuardrailFields(MissionSection):
    input: GuardrailNames = []
    """The guardrails that check what a node or an agent is given, in order."""
    output: GuardrailNames = []
    """The guardrails that check its result, in order."""
    on_violation: OnViolation = "warn"
    """What an objection does. What cannot be sanitized is blocked."""

    def policy(self) -> GuardrailPolicy | None:
        policy = GuardrailPolicy(tuple(self.input), tuple(self.output), self.on_violation)
        return policy if self.input or self.output else None


class _Read(MissionSection):
    max_traces: Annotated[Count, Field(le=limits.MOST_RECALLED_NOTES)] = limits.RECALLED_NOTES
    """How many notes a node recalls."""
    scope: MemoryScope | None = None
    """Whose notes it recalls."""


class _Write(MissionSection):
    auto_encode: Boolean = True
    """Whether results become notes."""
    scope: MemoryScope | None = None
    """Who can recall its notes."""


class MemoryFields(MissionSection):
    consistency: Consistency = "live"
    """`live` acts at each node. The others read as of the start and write at the end, `journaled` only on success."""
    scope: MemoryScope | None = None
    """How far notes are shared. Unset means `mission`."""
    read: Annotated[_Read, switch(off={"max_traces": 0}), or_switch(True, False)] = _Read()
    """How notes are recalled, or false for not at all."""
    write: Annotated[_Write, switch(off={"auto_encode": False}), or_switch(True, False)] = _Write()
    """How notes are written, or false for not at all."""

    def policy(self) -> MemoryPolicy:
        # A scope that is set on one side only holds for both, or the node would never find its own notes.
        scope = self.scope or self.write.scope or self.read.scope or "mission"
        read, write = self.read, self.write
        return MemoryPolicy(
            self.consistency, read.max_traces, read.scope or scope, write.auto_encode, write.scope or scope
        )


class DiscoveryFields(MissionSection):
    kind: Literal["tool", "agent", "any"] = "tool"
    """What is searched."""
    fallback: Literal["all", "error"] = "all"
    """With no match, offer everything or fail."""


class PersonalityFields(MissionSection):
    mood: Text | None = None
    """Sets the tone of the instructions."""
    adapt_style: Boolean = False
    """Follow the language and register of the input, and the traits."""
    trait_routing: Boolean = False
    """Whether a router may branch on `traits`."""
    traits: Annotated[dict[Name, Annotated[Amount, Field(le=1)]], Field(max_length=limits.DEFINITION_NAMES)] = {}
    """Names, each with a strength from 0 to 1."""


def _list_is_output(value: object, check: ValidatorFunctionWrapHandler) -> Any:
    """A plain list names the guardrails of the output. A mistake in it is reported where it was written."""
    if not isinstance(value, list | tuple | str):
        return check(value)
    try:
        return check({"output": value})
    except ValidationError as failure:
        errors: list[Any] = [{**error, "loc": error["loc"][1:]} for error in failure.errors()]
        raise ValidationError.from_exception_data(failure.title, errors) from None


Guardrails = Annotated[
    GuardrailFields, WrapValidator(_list_is_output), or_written_as(type=["array", "string"], items={"type": "string"})
]


def policies_of(
    guardrails: GuardrailFields | None,
    memory: MemoryFields | None,
    discovery: DiscoveryFields | None,
    personality: PersonalityFields | None,
) -> Policies:
    """All but memory are stored with the fields that they are written with."""
    alike = {"guardrails": guardrails, "discovery": discovery, "personality": personality}
    return msgspec.convert(alike | {"memory": memory and memory.policy()}, Policies, from_attributes=True)


class PolicyConfig(MissionSection):
    refused_keys = {"on_violation": "This goes with the names. Write `guardrails: {output: [...], onViolation: ...}`."}

    guardrails: Guardrails | None = None
    """Named checks of what nodes are given and give. A plain list stands for `output`."""
    memory: MemoryFields | None = None
    """Durable notes that reasoning nodes recall."""
    discovery: DiscoveryFields | None = None
    """Offers a reasoning node only the five tools or agents that best match its text."""
    personality: PersonalityFields | None = None
    """Shapes the instructions of reasoning nodes."""

    def policies(self) -> Policies:
        guardrails = self.guardrails if self.guardrails and self.guardrails.policy() else None
        return policies_of(guardrails, self.memory, self.discovery, self.personality)
