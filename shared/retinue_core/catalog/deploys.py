"""Put a project's definitions in force, in place of those deployed or beside them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.sources import ProjectSource, deploy_sources
from retinue_proto.catalog import Catalog
from retinue_proto.subjects import code_route

# The fields of a catalog, grouped by how two catalogs are merged. `_BY_NAME` also has what messages call each kind.
_BY_NAME = {
    "agents": "agent",
    "tools": "tool",
    "missions": "mission",
    "models": "model",
    "mcp_servers": "MCP server",
    "groups": "group",
    "schedules": "schedule",
    "access": "role of",
}
_LISTS = ("people", "rules", "guardrails", "graders", "notify", "expose")
_SETTINGS = ("limits", "delegation_max_bytes", "inline_missions")
NOTHING = Catalog()
assert {*_BY_NAME, *_LISTS, *_SETTINGS} == set(Catalog.__struct_fields__)


class Changes(NamedTuple):
    removed: list[str]  # Such as "agent clerk".
    replaced: list[str]

    @classmethod
    def between(cls, before: Catalog, after: Catalog) -> "Changes":
        old, new = _definitions(before), _definitions(after)
        return cls([name for name in old if name not in new], [n for n in old if new.get(n, old[n]) != old[n]])


async def deploy(
    stores: Stores,
    catalog: Catalog,
    sources: Sequence[ProjectSource],
    warn: Callable[[str], None] | None = None,
    in_place_of: Catalog | None = None,
) -> tuple[str, Changes]:
    """Gives the digest that new sessions pin. `warn` is as for `deploy_sources`.

    `catalog` takes the place of all that is deployed, or only of the definitions `in_place_of`, which may be NOTHING.
    """

    def after(deployed: Catalog) -> Catalog:
        return catalog if in_place_of is None else merged(_without(deployed, in_place_of), catalog)

    await deploy_sources(stores, sources, warn)
    digest, before = await Catalogs(stores).change(after)
    return digest, Changes.between(before, after(before))


def merged(deployed: Catalog, added: Catalog) -> Catalog:
    fields: dict[str, Any] = {field: getattr(deployed, field) | getattr(added, field) for field in _BY_NAME}
    for field in _LISTS:
        kept = getattr(deployed, field)
        fields[field] = (*kept, *(each for each in getattr(added, field) if each not in kept))
    fields |= {field: getattr(added, field) for field in _SETTINGS if _is_set(added, field)}
    return replace(deployed, **fields)


def code_of(catalog: Catalog) -> dict[str, str]:
    """What only the project's own code can run, by route."""
    code = [
        *(("agent", name, agent.version) for name, agent in catalog.agents.items() if agent.runtime != "model"),
        *(("tool", name, tool.version) for name, tool in catalog.tools.items() if not tool.server),
        *(("grader", name, None) for name in catalog.graders),
        *(("guardrail", name, None) for name in catalog.guardrails),
    ]
    return {
        code_route(kind, name, version): f"the {kind} {name}" + (f" at version {version}" if version else "")
        for kind, name, version in code
    }


def _without(deployed: Catalog, own: Catalog) -> Catalog:
    fields: dict[str, Any] = {field: getattr(NOTHING, field) for field in _SETTINGS if _is_set(own, field)}
    for field in _BY_NAME:
        fields[field] = {
            name: each for name, each in getattr(deployed, field).items() if name not in getattr(own, field)
        }
    for field in _LISTS:
        fields[field] = tuple(each for each in getattr(deployed, field) if each not in getattr(own, field))
    return replace(deployed, **fields)


def _is_set(catalog: Catalog, setting: str) -> bool:
    return bool(getattr(catalog, setting) != getattr(NOTHING, setting))


def _definitions(catalog: Catalog) -> dict[str, object]:
    named: dict[str, object] = {
        f"{kind} {name}": each for field, kind in _BY_NAME.items() for name, each in getattr(catalog, field).items()
    }
    for kind, names in (("person", catalog.people), ("guardrail", catalog.guardrails), ("grader", catalog.graders)):
        named |= {f"{kind} {name}": None for name in names}
    named |= {f"rule to {rule.action} {rule.tool}": None for rule in catalog.rules}
    named |= {"the targets of notices": None} if catalog.notify else {}
    return named | {f"the setting {field}": getattr(catalog, field) for field in _SETTINGS if _is_set(catalog, field)}
