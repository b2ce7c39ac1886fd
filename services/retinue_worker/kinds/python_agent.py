"""An agent that is the user's `async def`."""

from retinue.context import Evidence
from retinue_core.catalog.briefs import stored_brief
from retinue_proto.briefs import DelegationInput
from retinue_worker.attempt import Attempt
from retinue_worker.replay.context import AgentContext
from retinue_worker.replay.execution import Execution


async def run_python_agent(attempt: Attempt) -> None:
    journal = await attempt.journal()
    if journal.derived is None:
        agent = attempt.agent
        assert agent
        brief, evidence = await read_assignment(attempt)
        execution = journal.derived = Execution(attempt, journal, agent.output_schema)
        context = AgentContext(execution, agent, attempt.id.session, evidence)
        execution.start(attempt.runtime.registry.agents[agent.name].function, context, brief)
    await journal.derived.drive(attempt)


async def read_assignment(attempt: Attempt) -> tuple[DelegationInput, tuple[Evidence, ...]]:
    spec, blobs = attempt.grant.spec, attempt.runtime.stores.blobs
    evidence = [
        Evidence(cited.source_id, cited.revision, (await blobs.get(cited.text)).decode()) for cited in spec.evidence
    ]
    return stored_brief(await blobs.read(spec.input)), tuple(evidence)
