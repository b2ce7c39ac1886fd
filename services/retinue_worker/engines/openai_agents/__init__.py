"""Run agents of the OpenAI Agents SDK durably. The SDK is an extra, so it is imported only once it is needed.

`run` is the job. It hands each model call to `conversation`, and each tool call to `tool_calls`.

conversation    records a model call, with the `steering` messages in it, as `model_input` has compacted it
backends        sends it to the agent's own model, read by `own_replies`, or to a model of retinue.yaml
metering        stands in for the agent's model, and for the model of any agent that it runs
callbacks       records guardrails and hooks
tool_calls      starts a call's task; `tool_task` is that task
items, media    translate between the SDK's items and turns
"""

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
