"""Run agents of pydantic-ai durably. That library is slow to import, so it is imported only once it is needed."""

from retinue_proto.catalog import Tool
from retinue_worker.durable.job import Job
from retinue_worker.durable.named_replay import NamedReplay
from retinue_worker.tools.invocation import Invocation


async def run_pydantic_agent(job: Job) -> None:
    from retinue_worker.engines.pydantic_ai.run import start

    await (await job.cached(NamedReplay, start)).drive(job)


async def prepare_pydantic_call(job: Job, tool: Tool) -> Invocation:
    from retinue_worker.engines.pydantic_ai.tool_task import prepare

    return await prepare(job, tool)
