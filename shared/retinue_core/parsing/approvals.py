"""The fields that say who decides a request, and by when."""

from typing import Annotated, Self

from msgspec.structs import replace
from pydantic import BeforeValidator, Field, model_validator

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.formats.durations import format_duration
from retinue_core.parsing import fields
from retinue_core.parsing.sections import Section, wrong
from retinue_proto import limits
from retinue_proto.tasks import ApprovalPolicy, Escalation

Deciders = fields.OneOrMany[Annotated[str, fields.name_of("person or group"), fields.NO_CALLER]]


class EscalationStep(Section):
    at: fields.Timeout
    """How long after the request was opened. Each step is later than the one before."""
    to: Annotated[Deciders, fields.requiring(bool, "Name at least one person or group.")]
    """The people and groups who are told, and may then decide too."""


def _off_is_empty(value: object) -> object:
    if fields.truth(value) is False:
        return []
    if not isinstance(value, list | tuple):
        raise ValueError("Write `off`, or a list of steps such as [{at: 1h, to: [manager]}].")
    return value


Ladder = Annotated[
    list[EscalationStep], Field(max_length=limits.LADDER_STEPS), BeforeValidator(_off_is_empty), fields.or_switch(False)
]


class LadderFields(Section):
    deadline: Annotated[fields.Duration, fields.between(limits.MIN_DEADLINE, limits.MAX_DEADLINE)] | None = None
    """When the request expires, from 1m to 720h. With none set anywhere, 24h."""
    escalation: Ladder | None = None
    """The steps that bring in more people as time passes, or `off`."""
    escalation_reason: fields.Text | None = None
    """Why escalation is off. Required with `escalation: off`."""

    @model_validator(mode="after")
    def _check_ladder(self) -> Self:
        if self.escalation == [] and self.escalation_reason is None:
            raise wrong("escalation", "Switching escalation off needs a reason. Add `escalation_reason`.")
        if self.escalation != [] and self.escalation_reason is not None:
            raise wrong("escalation_reason", "A reason goes with `escalation: off`. Add that, or remove the reason.")
        steps = self.escalation or []
        for index in range(1, len(steps)):
            if steps[index].at <= (earlier := steps[index - 1].at):
                message = (
                    f"Each `at` counts from the opening and must rise. Write more than {format_duration(earlier)}."
                )
                raise wrong(("escalation", index, "at"), message)
        return self

    def terms(self) -> ApprovalPolicy:
        ladder = tuple(Escalation(step.at, tuple(step.to)) for step in self.escalation or ())
        return ApprovalPolicy(deadline=self.deadline, escalation=None if self.escalation is None else ladder)


class ApprovalFields(LadderFields):
    to: Deciders = []
    """The people and groups who may decide. Unset means anyone with a token. `owner` always may."""

    def terms(self) -> ApprovalPolicy:
        return replace(super().terms(), to=tuple(self.to))


def _switch(value: object) -> object:
    if not isinstance(value, bool | str):
        return value
    if (wanted := fields.truth(value)) is None:
        raise ValueError("Write true, false or a mapping such as {to: [manager], deadline: 4h}.")
    return {} if wanted else None


# A tool's `approval`: true stands for the defaults.
Approval = Annotated[ApprovalFields | None, BeforeValidator(_switch), fields.or_switch(True, False)]


def warn_of_late_steps(terms: ApprovalPolicy, deadline: float, place: Place, findings: Findings, of: str = "") -> None:
    """`deadline` is the one in force, which may come from elsewhere: `of` then says for which requests."""
    for index, step in enumerate(terms.escalation or ()):
        if step.at >= deadline:
            findings.warn(
                place.at("escalation", index, "at"),
                f"This step is dropped, as the deadline{of} is {format_duration(deadline)}. "
                "Make the step earlier or the deadline longer.",
            )
