"""Agents that were written for another library. Each library is imported only by a project that uses it."""

from retinue_core.errors.mistakes import Findings
from retinue_core.project.registry import Registry
from retinue_proto.catalog import Catalog


def check_library_agents(registry: Registry, catalog: Catalog, findings: Findings) -> None:
    if registry.uses_agents_sdk:
        from retinue_core.project.sdk_checks import check_sdk_agents

        check_sdk_agents(registry, catalog, findings)
