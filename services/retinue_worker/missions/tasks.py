"""Describe the child task of each stage."""

import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_core.catalog.briefs import find_agent, make_brief
from retinue_core.formats.values import to_json
from retinue_core.missions.personality import with_personality
from retinue_core.missions.plan_prompts import plan_prompt, revision_prompt
from retinue_core.missions.prompts import ModelPrompt, reasoning_prompt, repair_prompt
from retinue_core.missions.routing import choose_route
from retinue_core.missions.templates import fill, fill_text
from retinue_core.schemas.validation import schema_problems
from retinue_proto import limits
from retinue_proto.base import Outcome, RetinueError, TaskKind
from retinue_proto.catalog import Agent
from retinue_proto.memory import MemoryQuery
from retinue_proto.missions import (
    AgentExecutor,
    GuardrailExecutor,
    HumanExecutor,
    MissionNode,
    ReasoningExecutor,
    RouterExecutor,
    SubgraphExecutor,
    ToolExecutor,
)
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import RETRY_TIMER, Prior, TaskSpec
from retinue_worker.attempt import Attempt
from retinue_worker.children import Children, spec_or_refusal
from retinue_worker.journal import Journal
from retinue_worker.kinds.guardrail import checks_of, guardrail_task
from retinue_worker.missions.jobs import agent_name, model_job, reasoning_job
from retinue_worker.missions.progress import Progress
from retinue_worker.missions.stages import Stage


class Tasks:
    """Make one for each step."""

    def __init__(self, attempt: Attempt, journal: Journal, progress: Progress) -> None:
        self._attempt = attempt
        self._journal = journal
        self._progress = progress
        self._children = Children(attempt)
        self._results = progress.agenda.results

    async def of(self, stage: Stage) -> TaskSpec:
        """One that cannot run carries its refusal."""
        spec = await spec_or_refusal(*self._kind_and_name(stage), functools.partial(self._task, stage))
        return replace(spec, step=stage.node or None)

    async def _task(self, stage: Stage) -> TaskSpec:
        attempt, progress = self._attempt, self._progress
        work = progress.works[stage.work]
        if stage.part == "pause":
            pause = progress.node_of(stage).retry.pause_after(stage.attempt)
            timer = await self._children.timer(pause, f"{RETRY_TIMER} {work.failures[-1][1].code}")
            return _signed(timer, stage, attempt.id.session)  # Another session's pause is of no use.
        if stage.part == "output":
            checks = progress.checks_after(stage)
            values = {"result": work.result} if progress.node_of(stage).produces else {"note": work.result["note"]}
            return _signed(await guardrail_task(attempt, checks, values), stage, values)

        checks, prompt = progress.checks_before(stage), self._prompt(stage)
        # Recalled notes are no part of a signature: a retry finds its first session's notes, and must still reuse.
        asked: Any
        asked = given = prompt.sections if prompt else self._given(progress.node_of(stage))
        if checks and stage.part == "work":
            asked = given = work.given
        elif prompt and progress.recalls(stage):
            given = prompt.with_notes(await self._recall(progress.node_of(stage))).sections
        elif stage.purpose in ("plan", "review"):
            # Nor are the project's tools: a plan written afresh after a deploy would do finished work again.
            asked = progress.input, progress.mission.goal, self._results.get(stage.node), stage.attempt
        if stage.part == "input":
            return _signed(await guardrail_task(attempt, checks, {"input": given}), stage, asked)
        if prompt:
            prompt = ModelPrompt(prompt.role, _as_object(given), prompt.output_schema)
        if prompt and stage.purpose != "node":
            agent = Agent(agent_name(attempt, stage.node, stage.purpose), "model", model=progress.model_of(stage))
            return _signed(await model_job(attempt, agent, prompt), stage, asked)

        node = progress.node_of(stage)
        spec = await (self._reasoning(node, prompt) if prompt else self._node_task(node, given))
        # A new attempt takes over what those before it finished, so it repeats none of their side effects.
        earlier = (self._journal.children[call] for call, _ in reversed(work.failures[-limits.RETRIES :]))
        spec = replace(
            spec,
            timeout=node.timeout or None,
            priors=tuple(Prior(attempt.id.session, child.id) for child in earlier),
        )
        return _signed(spec, stage, asked, spec.reused)

    def _prompt(self, stage: Stage) -> ModelPrompt | None:
        progress, catalog = self._progress, self._attempt.catalog
        flow = progress.agenda.flow
        if stage.purpose == "repair":
            return repair_prompt(progress.result, progress.mission.returns_schema)
        if stage.purpose == "node":
            node = progress.node_of(stage)
            is_reasoning = isinstance(node.executor, ReasoningExecutor)
            return reasoning_prompt(flow, node, progress.input, self._results) if is_reasoning else None
        if opening := progress.opening:
            prompt = revision_prompt(flow, progress.node_of(stage), opening, progress.input, self._results, catalog)
        else:
            prompt = plan_prompt(progress.mission, progress.input, catalog)
        refused = progress.works[stage.work].refused
        return prompt.correcting(*refused) if refused else prompt

    def _given(self, node: MissionNode) -> Any:
        """What a node with no prompt works on, with its placeholders filled."""
        input, results = self._progress.input, self._results
        match node.executor:
            case ToolExecutor(args=args):
                return fill(args, input, results)
            case AgentExecutor(brief=brief):
                texts = {key: fill_text(brief[key], input, results) for key in ("task", "deliverable") if key in brief}
                return fill(brief, input, results) | texts
            case SubgraphExecutor(input=mapping):
                return input if mapping is None else fill(mapping, input, results)
            case HumanExecutor(prompt=prompt):
                work = self._progress.work_before(node)
                shown = {"results": work} if len(work) > 1 else dict(zip(["result"], work.values(), strict=False))
                return {"prompt": fill_text(prompt, input, results)} | shown
        return self._progress.to_check(node)

    async def _node_task(self, node: MissionNode, given: Any) -> TaskSpec:
        attempt, children = self._attempt, self._children
        match node.executor:
            case ToolExecutor(tool_name=name):
                call = await children.tool(name, _as_object(given))
                return replace(call, once=call.once and not node.repeatable)
            case HumanExecutor(terms=terms):
                work = _as_object(given)
                return await children.approval(node.id, work.pop("prompt", ""), terms, work or None)
            case GuardrailExecutor(guardrails=names, on_violation=on_violation):
                return await guardrail_task(attempt, checks_of(names, on_violation), given)
            case RouterExecutor(routes=routes):
                route = choose_route(node, self._progress.input, self._results)
                choice = {"route": routes.index(route), "to": route.to} if route else {"route": None}
                return TaskSpec("guardrail", "router", BUILT_IN_ROUTE, reused=Outcome("completed", to_json(choice)))
            case SubgraphExecutor(mission=name):
                if problems := schema_problems(attempt.catalog.missions[name].input_schema, given):
                    raise RetinueError("invalid", f"The input does not fit the mission {name}: {'; '.join(problems)}")
                return TaskSpec("mission", name, BUILT_IN_ROUTE, input=await attempt.store(given, "The input"))
        return await self._delegation(node, given)

    async def _delegation(self, node: MissionNode, brief: Any) -> TaskSpec:
        executor = node.executor
        assert isinstance(executor, AgentExecutor)
        job = await self._children.job(executor.agent, make_brief(brief))
        agent = find_agent(self._attempt.catalog, executor.agent)
        prompt = with_personality(agent.prompt, node.policies.personality) if agent.runtime == "model" else agent.prompt
        if (adapted := replace(agent, model=executor.model or agent.model, prompt=prompt)) != agent:
            job = replace(job, definition=await self._attempt.pack(adapted))
        return await self._children.contest(job, executor.best_of)

    async def _reasoning(self, node: MissionNode, prompt: ModelPrompt) -> TaskSpec:
        is_contested = node.follows_strategy and self._progress.mission.planner.strategy == "tree-of-thought"
        return await reasoning_job(self._attempt, node, self._topic(node), prompt, is_contested)

    def _topic(self, node: MissionNode) -> str:
        return fill_text(node.topic, self._progress.input, self._results)[: limits.SEARCH_CHARACTERS]

    async def _recall(self, node: MissionNode) -> list[str]:
        policy, grant = node.policies.memory, self._attempt.grant
        assert policy
        topic, most = self._topic(node), policy.max_traces
        as_of = None if policy.consistency == "live" else grant.created
        stored = await self._attempt.recall(memory=MemoryQuery(grant.spec.name, policy.read_scope, topic, most, as_of))
        own = self._progress.notebook.journaled(topic, most) if policy.consistency == "journaled" else []
        return list(dict.fromkeys((*own, *stored.memories)))[:most]

    def _kind_and_name(self, stage: Stage) -> tuple[TaskKind, str]:
        """Under which a refusal is recorded."""
        match self._progress.node_of(stage).executor if stage.purpose == "node" else None:
            case ToolExecutor(tool_name=name):
                return "tool", name
            case AgentExecutor(agent=name):
                return "agent", name
            case SubgraphExecutor(mission=name):
                return "mission", name
            case HumanExecutor():
                return "approval", stage.node
            case GuardrailExecutor():
                return "guardrail", stage.node
        return "agent", agent_name(self._attempt, stage.node or stage.purpose)


def _signed(spec: TaskSpec, stage: Stage, *asked: object) -> TaskSpec:
    """A retried session reuses the work that has the same signature, wherever in the plan it now stands."""
    # A guardrail's definition says what it does to a violation. Any other only tunes how the same work is done.
    checks = spec.definition if spec.kind == "guardrail" else None
    digest = hashlib.sha256(msgspec.json.encode((spec.kind, spec.name, checks, asked), order="sorted")).hexdigest()
    return replace(spec, signature=f"{stage.purpose} {stage.node} {stage.part} #{digest[:16]}")


def _as_object(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise RetinueError("invalid", "A guardrail replaced the node's input with another type. Keep it an object.")
    return dict(given)
