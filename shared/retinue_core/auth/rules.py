"""Whether a tool call is denied or must wait for a person, and on what terms."""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from retinue_core.schemas.validation import schema_problems
from retinue_proto.base import RetinueError
from retinue_proto.catalog import OWNER, Catalog, Rule, Tool
from retinue_proto.tasks import ApprovalPolicy

_NO_TERMS = ApprovalPolicy()


class Clearance(NamedTuple):
    needs_approval: bool
    terms: ApprovalPolicy


def judge_call(catalog: Catalog, tool: Tool, args: dict[str, Any], path: tuple[str, ...]) -> Clearance:
    """Raises `invalid` or `denied`. `path` is the calling agent, and the agents above it."""
    if problems := schema_problems(tool.parameters, args):
        raise RetinueError("invalid", f"The arguments do not fit {tool.name}: {'; '.join(problems)}.")
    rules = [rule for rule in catalog.rules if _matches(rule, tool.name, args, path)]
    _obey_denials(rules, tool.name)
    sources = [rule.terms for rule in rules]
    if tool.approval:
        sources.append(tool.approval)
    return Clearance(bool(sources), merge_policies(sources))


def judge_built_in(catalog: Catalog, tool: str, args: Callable[[], dict[str, Any]], path: tuple[str, ...]) -> None:
    """Raises `denied`. A rule covers a built-in tool only by its very name, so that `*` leaves agents their teams."""
    if tool in catalog.tools:
        return  # The project has its own of this name, and the rules are about that.
    _obey_denials([rule for rule in catalog.rules if rule.tool == tool and _matches(rule, tool, args(), path)], tool)


def _obey_denials(rules: list[Rule], tool: str) -> None:
    if any(rule.action == "deny" for rule in rules):
        raise RetinueError("denied", f"A rule of this project denies this call of {tool}. Do without it.")


def merge_policies(sources: list[ApprovalPolicy]) -> ApprovalPolicy:
    """Each field comes from the first that sets it."""
    if len(sources := [terms for terms in sources if terms != _NO_TERMS]) < 2:
        return sources[0] if sources else _NO_TERMS
    return ApprovalPolicy(
        next((terms.to for terms in sources if terms.to), ()),
        next((terms.deadline for terms in sources if terms.deadline is not None), None),
        next((terms.escalation for terms in sources if terms.escalation is not None), None),
    )


def is_addressed(catalog: Catalog, person: str, to: Iterable[str]) -> bool:
    return person == OWNER or any(person == name or person in catalog.groups.get(name, ()) for name in to)


def _matches(rule: Rule, tool: str, args: dict[str, Any], path: tuple[str, ...]) -> bool:
    # A rule for an agent covers everything below that agent, or delegating would be a way round it.
    return (
        fnmatchcase(tool, rule.tool)
        and any(fnmatchcase(agent, rule.agent) for agent in path or ("",))
        and (rule.when is None or not schema_problems(rule.when, args))
    )
