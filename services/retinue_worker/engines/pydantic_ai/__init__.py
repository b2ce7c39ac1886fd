"""Run agents of pydantic-ai durably. That library is slow to import, so it is imported only once it is needed.

`run` is the job. It hands each model call to `conversation`, and each tool call to `tool_calls`.

conversation    records a model call; `checks` are its guardrails, and `failures` its errors as they are stored
sending         sends it, as `model_input` has compacted it, to `own_model` or to a model of retinue.yaml
metering        lies under the agent's model, and under the model of any agent that it runs
tool_calls      starts a call's task, in `batches`; `tool_task` is that task
messages        translates between the library's messages and turns
"""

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
