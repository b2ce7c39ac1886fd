"""A mission: start its next node as a child task, wait for it, and go on from a checkpoint."""

import functools
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_core.briefs import make_brief
from retinue_core.missions.templates import fill, fill_text
from retinue_proto import codec
from retinue_proto.base import TaskKind, failure
from retinue_proto.missions import AgentExecutor, HumanExecutor, Mission, MissionNode, ToolExecutor
from retinue_proto.tasks import TaskSpec, Wait
from retinue_worker import outcomes
from retinue_worker.attempt import Attempt
from retinue_worker.children import Children, spec_or_refusal


class Checkpoint(msgspec.Struct, frozen=True):
    started: int = 0  # How many nodes. Each is the call of that number.


async def run_mission(attempt: Attempt) -> None:
    mission = attempt.catalog.missions[attempt.grant.spec.name]
    checkpoint = await attempt.unpack(attempt.grant.checkpoint, Checkpoint) or Checkpoint()
    journal = await attempt.journal()
    results: dict[str, Any] = journal.derived or {}
    journal.derived = results
    for call in range(len(results), checkpoint.started):
        node, outcome = mission.nodes[call], journal.outcome_of(call)
        assert outcome
        if outcome.error:
            return await attempt.finish(failure(outcome.error.code, f"Step {node.id}: {outcome.error.message}"))
        results[node.id] = await attempt.load(outcome.result)

    if checkpoint.started == len(mission.nodes):
        return await attempt.finish(await outcomes.completed(attempt, _work(mission, results), mission.returns_schema))
    node = mission.nodes[checkpoint.started]
    start = functools.partial(_node_task, attempt, node, results, _work(mission, results))
    await attempt.commit(
        spawns=(replace(await spec_or_refusal(*_kind_and_name(node), start), call=checkpoint.started),),
        phase=node.phase,
        checkpoint=codec.pack(Checkpoint(checkpoint.started + 1)),
        wait=Wait(on_spawned=(0,)),
    )
    return None


def _work(mission: Mission, results: dict[str, Any]) -> Any:
    """The result of the latest node that produced something, which a person's approval does not."""
    done = reversed(mission.nodes[: len(results)])
    return next((results[node.id] for node in done if not isinstance(node.executor, HumanExecutor)), None)


def _kind_and_name(node: MissionNode) -> tuple[TaskKind, str]:
    match node.executor:
        case ToolExecutor(tool_name=name):
            return "tool", name
        case AgentExecutor(agent=name):
            return "agent", name
        case HumanExecutor():
            return "approval", node.id


async def _node_task(attempt: Attempt, node: MissionNode, results: dict[str, Any], work: Any) -> TaskSpec:
    children, given = Children(attempt), await attempt.load(attempt.grant.spec.input)
    match node.executor:
        case ToolExecutor(tool_name=name, args=args):
            return await children.tool(name, fill(args, given, results))
        case HumanExecutor(prompt=prompt, terms=terms):
            subject = None if work is None else {"result": work}
            return await children.approval(node.id, fill_text(prompt, given, results), terms, subject)
        case AgentExecutor(agent=name, brief=brief):
            texts = {key: fill_text(brief[key], given, results) for key in ("task", "deliverable") if brief.get(key)}
            return await children.job(name, make_brief(fill(brief, given, results) | texts))
