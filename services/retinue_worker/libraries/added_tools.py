"""The tools that a definition adds to those of a library's agent: the project's, MCP servers' and built-in ones."""

from collections.abc import Collection

from msgspec.structs import replace

from retinue_proto.catalog import Agent
from retinue_proto.conversation import ToolOffer
from retinue_worker.libraries.steps import Steps
from retinue_worker.tools import toolbox


async def added_tools(steps: Steps, speaker: Agent, own: Collection[str]) -> list[ToolOffer]:
    """The list is recorded if an MCP server gives any of the tools, since a server may change them at any time."""
    job, others = steps.replay.job, tuple(name for name in speaker.tools if name not in own)
    rest = replace(speaker, tools=others, handoffs=())
    if not any(tool.server for name in others if (tool := job.catalog.tools.get(name))):
        return await toolbox.offers(job, rest)
    offers = await steps.once(f"tools of {speaker.name}", lambda: toolbox.offers(steps.replay.job, rest))
    return [ToolOffer(**offer) for offer in offers]
