"""An agent that is the user's `async def`."""

from retinue_core.formats.messages import thread_message
from retinue_worker.durable.job import Job
from retinue_worker.durable.replay import Replay
from retinue_worker.engines.python.context import AgentContext
from retinue_worker.engines.python.replay import AgentReplay


async def run_python_agent(job: Job) -> None:
    await (await job.cached(Replay, _start)).drive(job)


async def _start(job: Job) -> Replay:
    assert job.agent
    brief, evidence = await job.assignment()
    replay = AgentReplay(job)
    past = (await job.turn.past(job.journal)).messages if job.turn else []
    context = AgentContext(replay, job.agent, evidence, [thread_message(each.session, each.turn) for each in past])
    replay.start(context.run, job.registry.agents[job.agent.name].function, brief)
    return replay
