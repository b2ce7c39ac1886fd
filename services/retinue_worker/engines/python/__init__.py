"""An agent that is the user's `async def`."""

from retinue_worker.durable.job import Job
from retinue_worker.durable.replay import Replay
from retinue_worker.engines.python.context import AgentContext
from retinue_worker.engines.python.files import ReplayWithFiles


async def run_python_agent(job: Job) -> None:
    await (await job.cached(Replay, _start)).drive(job)


async def _start(job: Job) -> Replay:
    assert job.agent
    brief, evidence = await job.assignment()
    replay = ReplayWithFiles(job)
    replay.start(AgentContext(replay, job.agent, evidence).run, job.registry.agents[job.agent.name].function, brief)
    return replay
