"""The jobs in which a model works for a mission. Each runs an agent that exists for that job alone."""

from collections.abc import Sequence

from msgspec.structs import replace

from retinue_core.catalog.briefs import job_spec
from retinue_core.missions.discovery import offer
from retinue_core.missions.prompts import ModelPrompt, best_thought
from retinue_proto import limits
from retinue_proto.briefs import DelegationInput
from retinue_proto.catalog import Agent
from retinue_proto.file_values import File, files_in
from retinue_proto.missions import GuardrailPolicy, MissionNode, ReasoningExecutor, route_for
from retinue_proto.tasks import Budget, Delegation, TaskSpec
from retinue_worker.durable import children
from retinue_worker.durable.job import Job
from retinue_worker.tools.guard import GuardedAgent

# Its turns are counted already. Left unset, this would cap it at the default for an agent's own requests.
_ONLY_THE_SESSIONS_LIMITS = Budget(max_requests=limits.LARGEST_COUNT)


def agent_name(job: Job, *parts: str) -> str:
    """No agent of a project has a dot in its name, so none is ever taken for this one."""
    return ".".join((job.spec.name, *filter(None, parts)))


async def model_job(job: Job, agent: Agent, prompt: ModelPrompt, files: Sequence[File] = ()) -> TaskSpec:
    agent = replace(agent, prompt=prompt.instructions, output_schema=prompt.output_schema)
    brief = await job.store(DelegationInput("\n\n".join(prompt.parts), files=files), "The prompt")
    return replace(job_spec(agent, brief, ()), definition=await job.pack(agent))


async def reasoning_job(job: Job, node: MissionNode, topic: str, prompt: ModelPrompt, is_contested: bool) -> TaskSpec:
    executor, catalog = node.executor, job.catalog
    assert isinstance(executor, ReasoningExecutor)
    if is_contested and executor.tools is None:
        # Every candidate would repeat an action, so only the author may give them a tool that takes one.
        reading = tuple(name for name, tool in catalog.tools.items() if tool.effect == "read")
        node = replace(node, executor=replace(executor, tools=reading))
    offered = offer(node, topic, catalog)
    depth_below = max((catalog.agents[name].delegation.max_depth for name in offered.agents), default=0)
    # With nothing to call, the node's own checks before and after it see everything.
    policy = (node.policies.guardrails if offered.tools or offered.agents else None) or GuardrailPolicy()
    agent = GuardedAgent(
        agent_name(job, node.id),
        "model",
        model=executor.model,
        tools=offered.tools,
        limits=_ONLY_THE_SESSIONS_LIMITS,
        delegation=Delegation(offered.agents, 1 + depth_below),
        temperature=executor.temperature,
        max_tokens=executor.max_tokens,
        parallel_tools=executor.parallel_tools,
        max_turns=executor.most_turns,
        guardrails=policy,
    )
    files = files_in(prompt.sections)[: limits.BRIEF_ENTRIES]
    spec = replace(await model_job(job, agent, prompt, files), route=route_for((*policy.input, *policy.output)))
    return await children.best_of(job, spec, best_thought(executor) if is_contested else None)
