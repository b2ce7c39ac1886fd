"""A test's function in place of a tool of any kind. All else about the call is real."""

from retinue_core.formats.values import from_json
from retinue_core.project.calls import ToolCall
from retinue_proto.base import Outcome
from retinue_proto.catalog import Tool
from retinue_worker.durable import outcomes
from retinue_worker.durable.files import load_arguments
from retinue_worker.durable.job import Job
from retinue_worker.tools.invocation import Invocation


async def prepare_stand_in(job: Job, tool: Tool) -> Invocation:
    await load_arguments(job, tool, arguments := await job.blobs.read(job.spec.input))
    code, kwargs = job.registry.tools.get(tool.name), from_json(arguments)
    if code and code.runtime == "python":
        kwargs = code.bind(kwargs, ToolCall.current().key)

    async def invoke() -> Outcome:
        return await outcomes.completed(job, await job.run(job.registry.stand_ins[tool.name], **kwargs))

    return invoke
