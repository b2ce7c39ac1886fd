"""Run agents of the OpenAI Agents SDK durably. The SDK is an extra, so it is imported only once it is needed."""

from retinue_proto.catalog import Tool
from retinue_worker.durable.job import Job
from retinue_worker.durable.named_replay import NamedReplay
from retinue_worker.tools.invocation import Invocation


async def run_sdk_agent(job: Job) -> None:
    from retinue_worker.engines.openai_agents.run import start

    await (await job.cached(NamedReplay, start)).drive(job)


async def prepare_sdk_call(job: Job, tool: Tool) -> Invocation:
    from retinue_worker.engines.openai_agents.tool_task import prepare

    return await prepare(job, tool)
