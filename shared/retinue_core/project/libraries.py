"""Agents that were written for another library. Each library is imported only by a project that uses it."""

from retinue_core.errors.mistakes import Findings, InvalidDefinitions, Place
from retinue_core.project.registry import Registry
from retinue_proto.catalog import Catalog


def adopt_library_agents(registry: Registry, app: Place) -> None:
    """Call it once app.py has ended, since such an agent may get tools and hand-offs after it was declared."""
    if registry.uses("openai-agents"):
        try:
            from retinue_core.project import sdk_agents
        except ImportError:
            message = "app.openai_agent needs the OpenAI Agents SDK. Install retinue[openai-agents]."
            raise InvalidDefinitions([app.mistake(message)]) from None
        sdk_agents.adopt(registry)
    if registry.uses("pydantic-ai"):
        from retinue_core.project import pydantic_agents

        pydantic_agents.adopt(registry)


def check_library_agents(registry: Registry, catalog: Catalog, findings: Findings) -> None:
    if registry.uses("openai-agents"):
        from retinue_core.project.sdk_checks import check_sdk_agents

        check_sdk_agents(registry, catalog, findings)
    if registry.uses("pydantic-ai"):
        from retinue_core.project.pydantic_checks import check_pydantic_agents

        check_pydantic_agents(registry, catalog, findings)
