"""Describe the child task of each stage."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_core.catalog.briefs import find_agent, make_brief
from retinue_core.formats.values import to_json
from retinue_core.missions.flow import choose_route
from retinue_core.missions.plan_prompts import plan_prompt, revision_prompt
from retinue_core.missions.prompts import ModelPrompt, reasoning_prompt, repair_prompt, with_personality
from retinue_core.missions.templates import fill, fill_text
from retinue_core.schemas.validation import check_schema, checking
from retinue_proto import codec, limits
from retinue_proto import missions as compiled
from retinue_proto.base import NULL, Outcome, RetinueError, TaskKind, Value
from retinue_proto.catalog import Agent
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.tasks import Prior, TaskSpec
from retinue_worker.durable import children
from retinue_worker.durable.backoff import retry_timer
from retinue_worker.durable.job import Job
from retinue_worker.engines.mission.jobs import agent_name, model_job, reasoning_job
from retinue_worker.engines.mission.stages import Stage
from retinue_worker.engines.mission.state import MissionState
from retinue_worker.llm.memory import recall
from retinue_worker.tools.call import tool_task
from retinue_worker.tools.guardrails import checks_of, guardrail_task
from retinue_worker.tools.toolbox import signal_task


class Tasks:
    """Make a new one for each move of the mission."""

    def __init__(self, job: Job, state: MissionState) -> None:
        self._job = job
        self._state = state
        self._results = state.agenda.results

    async def of(self, stage: Stage) -> TaskSpec:
        """The stage's task. A task that cannot run carries its refusal."""

        async def asked() -> Value:
            callers = compiled.ToolExecutor | compiled.AgentExecutor | compiled.SubgraphExecutor
            is_call = isinstance(self._state.executor_of(stage), callers)
            return await self._job.store(self._given(self._state.node_of(stage)), "The input") if is_call else NULL

        spec = await children.or_refusal(*self._kind_and_name(stage), lambda: self._task(stage), asked)
        return replace(spec, step=stage.node or None)

    async def _task(self, stage: Stage) -> TaskSpec:
        job, state = self._job, self._state
        work = state.works[stage.work]
        if stage.part == "pause":
            pause = state.node_of(stage).retry.pause_after(stage.attempt)
            timer = await retry_timer(pause, work.failures[-1][1].code)
            return _signed(timer, stage, job.session)  # Another session's pause is of no use.
        if stage.part == "output":
            checks = state.checks_after(stage)
            values = {"result": work.result} if state.node_of(stage).produces else {"note": work.result["note"]}
            return _signed(await guardrail_task(job, checks, values), stage, values)

        checks, prompt = state.checks_before(stage), await checking(self._prompt, stage)
        # Recalled notes are no part of a signature: a retry finds its first session's notes, and must still reuse.
        asked: Any
        asked = given = prompt.sections if prompt else self._given(state.node_of(stage))
        if checks and stage.part == "work":
            asked = given = work.given
        elif prompt and state.recalls(stage):
            given = prompt.with_notes(await self._recall(state.node_of(stage))).sections
        elif stage.purpose in ("plan", "review"):
            # The project's tools are no part of it either: a new plan after a deploy would repeat finished work.
            asked = state.input, state.mission.goal, self._results.get(stage.node), stage.attempt
        if stage.part == "input":
            return _signed(await guardrail_task(job, checks, {"input": given}), stage, asked)
        if prompt:
            prompt = ModelPrompt(prompt.role, _as_object(given), prompt.output_schema)
        if prompt and stage.purpose != "node":
            agent = Agent(agent_name(job, stage.node, stage.purpose), "model", model=state.model_of(stage))
            return _signed(await model_job(job, agent, prompt), stage, asked)

        node = state.node_of(stage)
        spec = await (self._reasoning(node, prompt) if prompt else self._node_task(node, given))
        # A new attempt takes over what those before it finished, so it repeats none of their side effects.
        earlier = [job.journal.children[call] for call, _ in reversed(work.failures[-limits.RETRIES :])]
        edited = next(filter(None, (job.journal.outcomes[child.id].edited_args for child in earlier)), None)
        spec = replace(
            spec,
            timeout=node.timeout or None,
            priors=tuple(Prior(job.session, child.id) for child in earlier),
            edited_args=edited,
            gated=spec.gated or bool(edited),
        )
        return _signed(spec, stage, asked, spec.reused)

    def _prompt(self, stage: Stage) -> ModelPrompt | None:
        state, catalog = self._state, self._job.catalog
        flow = state.agenda.flow
        if stage.purpose == "repair":
            return repair_prompt(state.result, state.mission.returns_schema)
        if executor := state.executor_of(stage):
            is_reasoning = isinstance(executor, compiled.ReasoningExecutor)
            return reasoning_prompt(flow, state.node_of(stage), state.input, self._results) if is_reasoning else None
        if opening := state.opening:
            prompt = revision_prompt(flow, state.node_of(stage), opening, state.input, self._results, catalog)
        else:
            prompt = plan_prompt(state.mission, state.input, catalog)
        refused = state.works[stage.work].refused
        return prompt.correcting(*refused) if refused else prompt

    def _given(self, node: compiled.MissionNode) -> Any:
        """What a node with no prompt works on, with its placeholders filled."""
        input, results = self._state.input, self._results
        match node.executor:
            case compiled.ToolExecutor(args=args):
                return fill(args, input, results)
            case compiled.AgentExecutor(brief=brief):
                texts = {key: fill_text(brief[key], input, results) for key in ("task", "deliverable") if key in brief}
                return fill(brief, input, results) | texts
            case compiled.SubgraphExecutor(input=mapping):
                return input if mapping is None else fill(mapping, input, results)
            case compiled.HumanExecutor(prompt=prompt):
                work = self._state.work_before(node)
                shown = {"results": work} if len(work) > 1 else dict(zip(["result"], work.values(), strict=False))
                return {"prompt": fill_text(prompt, input, results)} | shown
            case compiled.ReceiveExecutor(name=name):
                return fill_text(name, input, results)
        return self._state.to_check(node)

    async def _node_task(self, node: compiled.MissionNode, given: Any) -> TaskSpec:
        job = self._job
        match node.executor:
            case compiled.ToolExecutor(tool_name=name):
                call = await tool_task(job, name, _as_object(given))
                return replace(call, once=call.once and not node.repeatable)
            case compiled.HumanExecutor(terms=terms):
                work = _as_object(given)
                return await children.approval(job, node.id, work.pop("prompt", ""), terms, work or None)
            case compiled.GuardrailExecutor(guardrails=names, on_violation=on_violation):
                return await guardrail_task(job, checks_of(names, on_violation), given)
            case compiled.RouterExecutor(routes=routes):
                route = await choose_route(node, self._state.input, self._results)
                choice = {"route": routes.index(route), "to": route.to} if route else {"route": None}
                return TaskSpec("guardrail", "router", BUILT_IN_ROUTE, reused=Outcome("completed", to_json(choice)))
            case compiled.SubgraphExecutor(mission=name):
                if problems := await check_schema(job.catalog.missions[name].input_schema, given):
                    raise RetinueError("invalid", f"The input does not fit the mission {name}: {'; '.join(problems)}")
                return TaskSpec("mission", name, BUILT_IN_ROUTE, input=await job.store(given, "The input"))
            case compiled.ReceiveExecutor():
                return await signal_task(job, given, node.timeout)
        return await self._delegation(node, given)

    async def _delegation(self, node: compiled.MissionNode, brief: Any) -> TaskSpec:
        executor = node.executor
        assert isinstance(executor, compiled.AgentExecutor)
        spec = await self._job.resolve(executor.agent, make_brief(brief))
        agent = find_agent(self._job.catalog, executor.agent)
        prompt = with_personality(agent.prompt, node.policies.personality) if agent.runtime == "model" else agent.prompt
        if (adapted := replace(agent, model=executor.model or agent.model, prompt=prompt)) != agent:
            spec = replace(spec, definition=await self._job.pack(adapted))
        return await children.best_of(self._job, spec, executor.best_of)

    async def _reasoning(self, node: compiled.MissionNode, prompt: ModelPrompt) -> TaskSpec:
        is_contested = node.follows_strategy and self._state.mission.planner.strategy == "tree-of-thought"
        return await reasoning_job(self._job, node, self._topic(node), prompt, is_contested)

    def _topic(self, node: compiled.MissionNode) -> str:
        return fill_text(node.topic, self._state.input, self._results)[: limits.SEARCH_CHARACTERS]

    async def _recall(self, node: compiled.MissionNode) -> list[str]:
        policy, job = node.policies.memory, self._job
        assert policy
        topic, most = self._topic(node), policy.max_traces
        stored = await recall(job, job.spec.name, policy, topic)
        own = self._state.notebook.journaled(topic, most) if policy.consistency == "journaled" else []
        return list(dict.fromkeys((*own, *stored)))[:most]

    def _kind_and_name(self, stage: Stage) -> tuple[TaskKind, str]:
        """The kind and name under which the stage's task is recorded if it is refused."""
        match self._state.executor_of(stage):
            case compiled.ToolExecutor(tool_name=name):
                return "tool", name
            case compiled.AgentExecutor(agent=name):
                return "agent", name
            case compiled.SubgraphExecutor(mission=name):
                return "mission", name
            case compiled.HumanExecutor():
                return "approval", stage.node
            case compiled.GuardrailExecutor():
                return "guardrail", stage.node
            case compiled.ReceiveExecutor(name=name):
                return "signal", name
        return "agent", agent_name(self._job, stage.node or stage.purpose)


def _signed(spec: TaskSpec, stage: Stage, *asked: object) -> TaskSpec:
    """A retried session reuses the work that has the same signature, wherever in the plan it now stands."""
    # A guardrail's definition says what it does to a violation. Any other only tunes how the same work is done.
    checks = spec.definition if spec.kind == "guardrail" else None
    if isinstance(checks, bytes):  # Signatures outlast formats, so its envelope is always that of the first.
        checks = msgspec.msgpack.encode((1, codec.unpack(checks, msgspec.Raw)))
    digest = hashlib.sha256(msgspec.json.encode((spec.kind, spec.name, checks, asked), order="sorted")).hexdigest()
    return replace(spec, signature=f"{stage.label} #{digest[:16]}")


def _as_object(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise RetinueError("invalid", "A guardrail replaced the node's input with another type. Keep it an object.")
    return dict(given)
