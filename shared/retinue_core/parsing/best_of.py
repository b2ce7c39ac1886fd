"""A best-of, of an agent's delegations or of a mission's step."""

from typing import Annotated, Self

from pydantic import model_validator

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.errors.suggestions import quoted
from retinue_core.parsing.fields import Count, ModelName, OneOrMany, Text, name_of, requiring
from retinue_core.parsing.hints import narrowed
from retinue_core.parsing.sections import Section, wrong
from retinue_proto import limits
from retinue_proto.catalog import Agent, BestOf, Catalog, Tool

_CANDIDATES = range(limits.MIN_CANDIDATES, limits.MAX_CANDIDATES + 1)


class BestOfFields(Section):
    n: Annotated[
        Count,
        requiring(_CANDIDATES.__contains__, f"Write from {_CANDIDATES[0]} to {_CANDIDATES[-1]}."),
        narrowed(minimum=_CANDIDATES[0], maximum=_CANDIDATES[-1]),
    ]
    """The number of candidates."""
    models: OneOrMany[ModelName] = []
    """Up to `n` models, which the candidates take in turn. Unset means the agent's own."""
    judge: Annotated[str, name_of("agent or model")] | None = None
    """The agent or model that picks the best, by `rubric`."""
    rubric: Text | None = None
    """What the judge looks for."""
    grader: Annotated[str, name_of("grader")] | None = None
    """An `@app.grader` function that scores each candidate, in place of a judge."""

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        if (self.judge is None) == (self.grader is None):
            raise ValueError("Something must pick the best. Set either `judge` with `rubric`, or `grader`.")
        if self.judge is not None and self.rubric is None:
            raise wrong("rubric", "A judge needs a rubric. Add one that says what makes a result good.")
        if self.grader is not None and self.rubric is not None:
            raise wrong("rubric", "A grader does not read a rubric. Remove it.")
        if len(self.models) > self.n:
            raise wrong("models", f"Only {self.n} of these models would run. Raise `n`, or list fewer.")
        return self

    def best_of(self) -> BestOf:
        return BestOf(self.n, tuple(self.models), self.judge, self.rubric or "", self.grader)


def warn_of_candidate(candidate: Agent, best_of: BestOf, catalog: Catalog, place: Place, findings: Findings) -> None:
    callable_tools = (tool for tool in catalog.tools.values() if may_call(candidate, tool))
    if acting := ", ".join(quoted(tool.name) for tool in callable_tools if tool.effect != "read"):
        findings.warn(
            place,
            f"All {best_of.n} candidates of {quoted(candidate.name)} can call {acting}, and what the "
            "losers do is not undone. Keep its `tools` to those with the effect `read`.",
        )
    if best_of.models and candidate.runtime == "python":
        message = f"{quoted(candidate.name)} is a Python agent, so its candidates use none of these. Remove them."
        findings.warn(place.at("models"), message)


def may_call(agent: Agent, tool: Tool) -> bool:
    return tool.name in agent.tools or (agent.runtime == "python" and not agent.tools)
