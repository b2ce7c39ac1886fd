"""The shared limits that a new job comes under."""

from msgspec.structs import replace

from retinue_proto.capacity import Limit
from retinue_proto.catalog import Agent, Catalog


def capacity_of(catalog: Catalog, agent: Agent, leads: tuple[str, ...]) -> tuple[Limit, ...]:
    """`leads` are the agents above the job.

    A lead holds its permit while it waits for this job. If jobs of this agent can wait for that lead's agent in turn,
    as when the two are the same, every permit could be held by a job that waits for another.
    """
    if not agent.capacity:
        return ()
    holders = {name for name in leads if any(map(_is_held, catalog.agents.get(name, _NOBODY).capacity))}
    if not holders or holders.isdisjoint(_reach(catalog, agent.name)):
        return agent.capacity
    return tuple(replace(limit, is_nested=_is_held(limit)) for limit in agent.capacity)


_NOBODY = Agent("", "model")


def _is_held(limit: Limit) -> bool:
    return limit.setting == "concurrency"


def _reach(catalog: Catalog, name: str) -> set[str]:
    """That agent, and all that its jobs can have below them."""
    found, frontier = {name}, [name]
    while frontier:
        agent = catalog.agents.get(frontier.pop(), _NOBODY)
        judges = [agent.best_of.judge] if agent.best_of and agent.best_of.judge else []
        frontier += (more := {*agent.delegation.allow, *judges} - found)
        found |= more
    return found
