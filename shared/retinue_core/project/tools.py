"""Tools: the functions of app.py, those of MCP servers, and the names that Retinue keeps for its own."""

import contextlib
import functools
import inspect
from typing import Annotated, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from retinue_core.errors.mistakes import Findings
from retinue_core.errors.suggestions import quoted
from retinue_core.formats.durations import format_duration
from retinue_core.parsing.approvals import Approval
from retinue_core.parsing.capacity import CapacityFields
from retinue_core.parsing.fields import Boolean, Duration, Name, PositiveCount, Timeout, between, requiring
from retinue_core.parsing.sections import Known, Section, validate, wrong
from retinue_core.project.registry import Function, Registry, ToolCode
from retinue_core.project.signatures import resource_of
from retinue_core.schemas.validation import schema_defect
from retinue_proto import limits
from retinue_proto.catalog import Effect, Schema, Tool, ToolRetry

BUILT_IN_TOOLS = ("ask_user", "ask_colleague", "board_post", "board_read", "delegate", "handoff")

ToolName = Annotated[
    Name, requiring(lambda name: name not in BUILT_IN_TOOLS, "A built-in tool has this name. Rename it.")
]


class _RetryFields(Section):
    attempts: Annotated[PositiveCount, Field(le=limits.TOOL_ATTEMPTS)]
    """Attempts in all, the first included."""
    backoff: Annotated[Duration, between(0, limits.SLEEP)] = limits.TOOL_BACKOFF
    """The first pause. Each later one is twice as long."""
    max_backoff: Annotated[Duration, between(0, limits.SLEEP)] | None = None
    """The longest pause. Unset means 5m, or `backoff` if that is longer."""

    @model_validator(mode="after")
    def _check_pauses(self) -> Self:
        if self.max_backoff is not None and self.max_backoff < self.backoff:
            raise wrong("max_backoff", f"This is shorter than `backoff` ({format_duration(self.backoff)}). Change one.")
        return self

    def policy(self) -> ToolRetry:
        longest = max(self.backoff, limits.TOOL_MAX_BACKOFF) if self.max_backoff is None else self.max_backoff
        return ToolRetry(self.attempts, self.backoff, longest)


class CallFields(CapacityFields):
    effect: Effect | None = None
    """A `read` or `idempotent` call may run again by itself. A `once` call that may have acted needs a person."""
    approval: Approval = None
    """Holds each call for a person: true, or who decides and by when."""
    timeout: Timeout | None = None
    """For one attempt."""
    retry: _RetryFields | None = None
    """Tries a call again when it fails."""

    def tool(self, name: str, parameters: Schema) -> Tool:
        return Tool(
            name,
            parameters,
            effect=self.effect or "once",
            declares_effect=self.effect is not None,
            approval=None if self.approval is None else self.approval.terms(),
            timeout=self.timeout,
            retry=self.retry.policy() if self.retry else None,
            capacity=self.capacity(f"the tool {name}"),
        )


class _FunctionFields(CallFields):
    name: ToolName
    description: str | None = None
    version: Name | None = None
    isolate: Boolean = False


def function_tool(code: ToolCode, known: Known, findings: Findings) -> Tool | None:
    fields = validate(_FunctionFields, {**code.fields, "name": code.name}, code.place, known, findings)
    try:
        parameters = code.parameters()
    except Exception as error:  # Evaluating an annotation runs the user's code, which may raise anything.
        reason = str(error).partition("\n")[0].partition(". ")[0][: limits.ERROR_CHARACTERS]
        fix = "Write a plain function with named parameters, of types that JSON can carry."
        findings.refuse(code.place, f"{quoted(code.name)} cannot be a tool: {reason}. {fix}")
        return None
    if defect := schema_defect(parameters):
        findings.refuse(code.place.at("parameters"), defect)
    if fields is None:
        return None
    documented = code.function
    while isinstance(documented, functools.partial) and "__doc__" not in vars(documented):
        documented = documented.func
    description = (inspect.getdoc(documented) or "") if fields.description is None else fields.description
    tool = fields.tool(fields.name, parameters)
    return replace(tool, description=description, version=fields.version, isolate=fields.isolate)


def check_resources(registry: Registry, findings: Findings) -> None:
    """A resource may use only those declared before it, so there is no cycle."""
    declared: set[Function] = set()
    for resource, place in registry.resources.items():
        try:
            parameters = inspect.signature(resource, eval_str=True).parameters.values()
        except Exception as error:  # Evaluating an annotation runs the user's code, which may raise anything.
            findings.refuse(place, f"This cannot be a resource: {error}. Write a plain function or generator.")
            parameters = {}.values()
        for each in parameters:
            if (used := resource_of(each)) not in declared and (used or each.default is each.empty):
                message = (
                    f"Nothing can be given for {quoted(each.name)}. Remove it, or `Use` a resource declared above."
                )
                findings.refuse(place, message)
        declared.add(resource)
    for code in registry.tools.values():
        with contextlib.suppress(Exception):  # `function_tool` has reported it.
            for name in (name for name, used in code.signature.resources.items() if used not in declared):
                findings.refuse(code.place, f"What {quoted(name)} uses is no resource. Decorate it with @app.resource.")
