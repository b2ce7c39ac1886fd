"""The four policies as people write them, for a whole mission or for one node."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from retinue_core.definitions.fields import Amount, Count, Name, OneOrMany, Text, unknown_name
from retinue_core.missions.guardrails import BUILT_IN_GUARDRAILS, built_in_guardrail
from retinue_core.missions.sections import MissionSection
from retinue_proto import limits
from retinue_proto.missions import (
    Consistency,
    DiscoveryPolicy,
    GuardrailPolicy,
    MemoryPolicy,
    MemoryScope,
    OnViolation,
    Personality,
    Policies,
)


def _known_guardrail(name: str, info: ValidationInfo) -> str:
    if built_in_guardrail(name) is None:
        if name.startswith("length:"):
            raise ValueError("Write the most characters to allow as a whole number, as in length:2000.")
        declared = (info.context or {}).get("guardrail")
        if declared is not None and name not in declared:
            raise ValueError(unknown_name("guardrail", name, [*declared, *BUILT_IN_GUARDRAILS]))
    return name


GuardrailNames = OneOrMany[Annotated[Name, AfterValidator(_known_guardrail)]]


class GuardrailFields(MissionSection):
    input: GuardrailNames = []
    output: GuardrailNames = []
    on_violation: OnViolation = "warn"

    def policy(self) -> GuardrailPolicy:
        return GuardrailPolicy(tuple(self.input), tuple(self.output), self.on_violation)


def _switch(off: dict[str, Any]) -> BeforeValidator:
    """True stands for a section's defaults, and false for `off`."""
    sections: dict[str, Any] = {"true": {}, "on": {}, "yes": {}, "false": off, "off": off, "no": off}
    return BeforeValidator(lambda v: sections.get(str(v).lower(), v) if isinstance(v, bool | str) else v)


class _Read(MissionSection):
    max_traces: Annotated[Count, Field(le=limits.MOST_RECALLED_NOTES)] = limits.RECALLED_NOTES
    scope: MemoryScope | None = None


class _Write(MissionSection):
    auto_encode: bool = True
    scope: MemoryScope | None = None


class MemoryFields(MissionSection):
    consistency: Consistency = "live"
    scope: MemoryScope | None = None
    read: Annotated[_Read, _switch({"max_traces": 0})] = _Read()
    write: Annotated[_Write, _switch({"auto_encode": False})] = _Write()

    def policy(self) -> MemoryPolicy:
        # A scope that is set on one side only holds for both, or the node would never find its own notes.
        scope = self.scope or self.write.scope or self.read.scope or "mission"
        read, write = self.read, self.write
        return MemoryPolicy(
            self.consistency, read.max_traces, read.scope or scope, write.auto_encode, write.scope or scope
        )


class DiscoveryFields(MissionSection):
    kind: Literal["tool", "agent", "any"] = "tool"
    fallback: Literal["all", "error"] = "all"

    def policy(self) -> DiscoveryPolicy:
        return DiscoveryPolicy(self.kind, self.fallback)


class PersonalityFields(MissionSection):
    mood: Text | None = None
    adapt_style: bool = False
    trait_routing: bool = False
    traits: Annotated[dict[Name, Annotated[Amount, Field(le=1)]], Field(max_length=limits.DEFINITION_NAMES)] = {}

    def policy(self) -> Personality:
        return Personality(self.mood, self.adapt_style, self.trait_routing, dict(self.traits))


def _list_is_output(value: object, check: ValidatorFunctionWrapHandler) -> Any:
    """A plain list names the guardrails of the output. A mistake in it is reported where it was written."""
    if not isinstance(value, list | tuple | str):
        return check(value)
    try:
        return check({"output": value})
    except ValidationError as failure:
        errors: list[Any] = [{**error, "loc": error["loc"][1:]} for error in failure.errors()]
        raise ValidationError.from_exception_data(failure.title, errors) from None


Guardrails = Annotated[GuardrailFields, WrapValidator(_list_is_output)]


def policies_of(
    guardrails: GuardrailFields | None,
    memory: MemoryFields | None,
    discovery: DiscoveryFields | None,
    personality: PersonalityFields | None,
) -> Policies:
    return Policies(
        guardrails.policy() if guardrails else None,
        memory.policy() if memory else None,
        discovery.policy() if discovery else None,
        personality.policy() if personality else None,
    )


class PolicyConfig(MissionSection):
    refused_keys = {"on_violation": "This goes with the names. Write `guardrails: {output: [...], onViolation: ...}`."}

    guardrails: Guardrails | None = None
    memory: MemoryFields | None = None
    discovery: DiscoveryFields | None = None
    personality: PersonalityFields | None = None

    def policies(self) -> Policies:
        guardrails = self.guardrails if self.guardrails and (self.guardrails.input or self.guardrails.output) else None
        return policies_of(guardrails, self.memory, self.discovery, self.personality)
