"""When a job's text may go to its session's stream, which anyone on the broker can read."""

from typing import Literal

from retinue_proto.catalog import Agent, Catalog
from retinue_proto.missions import DEFAULT_MODEL, Policies, SubgraphExecutor
from retinue_worker.durable.job import Job
from retinue_worker.llm.call import Voice

# live: as it is written. checked: only its answer, once its own guardrails have passed that.
# never: a guardrail above the job may yet block or redact whatever it says.
Disclosure = Literal["live", "checked", "never"]


def disclosure_of(job: Job, has_own_check: bool) -> Disclosure:
    above = (job.catalog.agents.get(name) for name in job.path[: job.agents_above])
    if any(agent and _is_guarded(job, agent) for agent in above) or _guards(job.catalog, job.mission):
        return "never"
    return "checked" if has_own_check else "live"


def voice_of(disclosure: Disclosure) -> Voice:
    return "live" if disclosure == "live" else "held"


def has_deltas(job: Job, speaker: Agent) -> bool:
    """Whether the speaker's text is streamed in pieces. A library's agent that names no model has its own, which is."""
    model = job.catalog.models.get(speaker.model or (DEFAULT_MODEL if speaker.runtime == "model" else ""))
    return model is None or model.stream


def _is_guarded(job: Job, agent: Agent) -> bool:
    if agent.runtime != "openai-agents":
        return _enforces(agent.policies)
    code = job.registry.agents.get(agent.name)
    return code is None or bool(getattr(code.function, "output_guardrails", ()))


def _guards(catalog: Catalog, name: str) -> bool:
    """Whether that mission has a guardrail anywhere that may block or redact."""
    if (mission := catalog.missions.get(name)) is None:
        return False
    return _enforces(mission.policies) or any(
        _enforces(node.policies)
        or node.enforces
        or (isinstance(node.executor, SubgraphExecutor) and _guards(catalog, node.executor.mission))
        for node in mission.nodes
    )


def _enforces(policies: Policies) -> bool:
    return policies.guardrails is not None and policies.guardrails.on_violation != "warn"
