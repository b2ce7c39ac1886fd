"""Tools: the functions of app.py, those of MCP servers, and the names that Retinue keeps for its own."""

import inspect
from typing import Annotated

from retinue_core.errors.mistakes import Findings
from retinue_core.errors.suggestions import quoted
from retinue_core.parsing.approvals import Approval
from retinue_core.parsing.fields import Name, requiring
from retinue_core.parsing.sections import Known, Section, validate
from retinue_core.project.registry import ToolCode
from retinue_core.schemas.validation import schema_defect
from retinue_proto import limits
from retinue_proto.catalog import Effect, Tool
from retinue_proto.tasks import ApprovalPolicy

BUILT_IN_TOOLS = ("ask_user", "ask_colleague", "board_post", "board_read", "delegate", "handoff")

ToolName = Annotated[
    Name, requiring(lambda name: name not in BUILT_IN_TOOLS, "A built-in tool has this name. Rename it.")
]


class EffectFields(Section):
    effect: Effect = "once"
    """After a crash, a `read` or `idempotent` call runs again. A `once` call that was cut off goes to a person."""
    approval: Approval = None
    """Holds each call for a person: true, or who decides and by when."""

    def terms(self) -> ApprovalPolicy | None:
        return None if self.approval is None else self.approval.terms()


class _FunctionFields(EffectFields):
    name: ToolName
    description: str | None = None
    version: Name | None = None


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
    description = (inspect.getdoc(code.function) or "") if fields.description is None else fields.description
    return Tool(fields.name, parameters, description, fields.effect, fields.version, fields.terms())
