"""Where a mission stands, and what is due next. No I/O: the same starts and ends always lead to the same place."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from retinue_core.errors.messages import safe_message
from retinue_core.errors.mistakes import InvalidDefinitions
from retinue_core.missions.plan_prompts import OpenSteps, open_steps
from retinue_core.missions.templates import SKIPPED
from retinue_core.schemas.defaults import with_defaults
from retinue_core.schemas.validation import check_schema
from retinue_proto import limits
from retinue_proto import missions as compiled
from retinue_proto.base import Outcome, Problem, RetinueError
from retinue_proto.catalog import Catalog
from retinue_worker.engines.mission.agenda import Agenda
from retinue_worker.engines.mission.notebook import Notebook
from retinue_worker.engines.mission.stages import Purpose, Stage
from retinue_worker.tools.guardrails import Check, checks_of

# Somebody said no, or nobody knows what happened.
_DECIDED = ("rejected", "expired", "withdrawn", "aborted", "denied", "blocked", "budget", "unknown_outcome")
# The same attempt would be refused again.
_REFUSED = ("invalid", "oversized", "no_match")
_NO_GUARDRAILS = compiled.GuardrailPolicy()
_UNCHECKED_INPUT = compiled.GuardrailExecutor | compiled.RouterExecutor | compiled.ReceiveExecutor
_IN_DOUBT = " The call may have taken effect, so it is not tried again."


@dataclass
class Work:
    """What the stages of one piece of work pass on to each other."""

    given: Any = None  # As its input's guardrails left it.
    result: Any = None  # Before its output's guardrails.
    failures: list[tuple[int, Problem]] = field(default_factory=list)  # Each with its call.
    refused: tuple[Any, str] | None = None  # A model's last plan, and its mistakes.
    checking: dict[str, Any] = field(default_factory=dict)  # The results that a guardrail node was given.


class MissionState:
    """`end` raises RetinueError when the mission has failed."""

    def __init__(self, name: str, catalog: Catalog, input: Any, plan_attempts: int) -> None:
        mission = catalog.missions[name]
        self.input = with_defaults(mission.input_schema, input) if mission.fills_defaults else input
        self.agenda = Agenda(mission)
        self.notebook = Notebook(name, self.agenda)
        self.running: dict[int, Stage] = {}  # By call.
        self.works: defaultdict[tuple[Purpose, str], Work] = defaultdict(Work)
        self.opening: OpenSteps | None = None  # While these are under review, no node begins.
        self.warnings: list[str] = []
        self.is_complete = False
        self.result: Any = None
        self._catalog = catalog
        self._plan_attempts = plan_attempts
        self._due: dict[Stage, None] = {}
        self._unreviewed: deque[str] = deque()
        self._checked_by: defaultdict[str, list[Check]] = defaultdict(list)
        if self.mission.awaits_plan:
            self._begin(Stage("plan"))

    @property
    def mission(self) -> compiled.Mission:
        return self.agenda.flow.mission

    def node_of(self, stage: Stage) -> compiled.MissionNode:
        return self.agenda.flow.node(stage.node)

    def executor_of(self, stage: Stage) -> compiled.Executor | None:
        """None for a plan, a review or a repair."""
        return self.node_of(stage).executor if stage.purpose == "node" else None

    def model_of(self, stage: Stage) -> str:
        executor = self.node_of(stage).executor if stage.node else None
        return executor.model if isinstance(executor, compiled.ReasoningExecutor) else compiled.DEFAULT_MODEL

    def checks_before(self, stage: Stage) -> list[Check]:
        if isinstance(self.executor_of(stage), _UNCHECKED_INPUT):
            return []
        policy = self._guardrails(stage)
        return checks_of(policy.input, policy.on_violation)

    def checks_after(self, stage: Stage) -> list[Check]:
        """A repaired result meets every guardrail that the first did."""
        policy = self._guardrails(stage)
        return checks_of(policy.output, policy.on_violation) + self._checked_by.get(stage.node, [])

    def recalls(self, stage: Stage) -> bool:
        is_reasoning = isinstance(self.executor_of(stage), compiled.ReasoningExecutor)
        return is_reasoning and bool((memory := self.node_of(stage).policies.memory) and memory.max_traces)

    def due(self) -> list[Stage]:
        ready = () if self.opening else self.agenda.ready
        return [*self._due, *(self._first_part(Stage("node", id)) for id in ready)]

    def start(self, call: int, stage: Stage) -> None:
        self.running[call] = stage
        self._due.pop(stage, None)
        if stage.purpose == "node":
            self.agenda.begin(stage.node)
            self.works[stage.work].checking = self.to_check(self.node_of(stage))

    def to_check(self, node: compiled.MissionNode) -> dict[str, Any]:
        return self.work_before(node) if isinstance(node.executor, compiled.GuardrailExecutor) else {}

    def work_before(self, node: compiled.MissionNode) -> dict[str, Any]:
        results = self.agenda.results
        return {id: results[id] for id in self.agenda.flow.work_before(node, results)}

    async def end(self, call: int, outcome: Outcome, result: Any) -> None:
        stage = self.running.pop(call)
        work = self.works[stage.work]
        if outcome.error:
            work.failures.append((call, outcome.error))
            self._recover(stage, outcome.error)
        elif stage.part == "input":
            work.given = result["input"]
            self._due[stage.then("work")] = None
        elif stage.part == "pause":
            self._due[Stage(*stage.work, "work", stage.attempt + 1)] = None
        elif stage.part == "output":
            self._accept(stage, result["result"] if self._is_work(stage) else work.result | result)
        elif stage.purpose in ("plan", "review"):
            self._replan(stage, result)
        elif isinstance(self.executor_of(stage), compiled.GuardrailExecutor):
            self._take_checked(stage, result, outcome.warnings)
        elif self.checks_after(stage) and (self._is_work(stage) or self._has_note(stage, result)):
            work.result = result
            self._due[stage.then("output")] = None
        else:
            self._accept(stage, result)
        self._begin_review()
        if self.agenda.is_done and not (self.running or self._due or self.is_complete):
            await self._conclude()

    def _guardrails(self, stage: Stage) -> compiled.GuardrailPolicy:
        return (self.node_of(stage) if stage.node else self.mission).policies.guardrails or _NO_GUARDRAILS

    def _first_part(self, stage: Stage) -> Stage:
        return stage.then("input" if self.checks_before(stage) else "work")

    def _begin(self, stage: Stage) -> None:
        self._due[self._first_part(stage)] = None

    def _is_work(self, stage: Stage) -> bool:
        return self.node_of(stage).produces

    def _has_note(self, stage: Stage, decision: Any) -> bool:
        return isinstance(self.node_of(stage).executor, compiled.HumanExecutor) and bool(decision["note"])

    def _recover(self, stage: Stage, error: Problem) -> None:
        if stage.purpose == "review" and error.code == "invalid_output":
            return self._keep_plan(stage, error.message)
        message = error.message
        if stage.purpose == "node" and stage.part == "work":
            node = self.node_of(stage)
            if error.code == "timeout" and self._is_once(node):
                message += _IN_DOUBT
            elif stage.attempt < node.retry.max_attempts and error.code not in (*_DECIDED, *_REFUSED):
                self._due[stage.then("pause")] = None
                return None
            elif stage.attempt > 1:
                message += f" Tried {stage.attempt} times."
        raise RetinueError(error.code, safe_message(f"{_title(stage)}: {message}"))

    def _is_once(self, node: compiled.MissionNode) -> bool:
        if node.repeatable or not isinstance(node.executor, compiled.ToolExecutor):
            return False
        return self._catalog.tools[node.executor.tool_name].effect == "once"

    def _accept(self, stage: Stage, result: Any) -> None:
        self.works.pop(stage.work)
        if stage.purpose == "repair":
            self.result, self.is_complete = result, True
            return
        node, skipped = self.node_of(stage), []
        if isinstance(node.executor, compiled.RouterExecutor) and result["route"] is not None:
            skipped = self.agenda.flow.skipped_by(node, node.executor.routes[result["route"]])
        self.agenda.settle({node.id: result} | dict.fromkeys(skipped, SKIPPED))
        if any(self.agenda.flow.node(id).enforces for id in skipped):
            self.notebook.survey()
        self.notebook.add(node)
        if node.follows_strategy and self.mission.planner.strategy == "react":
            self._unreviewed.append(node.id)

    def _take_checked(self, stage: Stage, checked: dict[str, Any], warnings: tuple[str, ...]) -> None:
        node, given, results = self.node_of(stage), self.works[stage.work].checking, self.agenda.results
        assert isinstance(node.executor, compiled.GuardrailExecutor)
        changed = {id: value for id, value in checked.items() if value != given[id]}
        if any(results[id] is not given[id] for id in changed):
            self._due[stage] = None  # A guardrail node beside it was first, and what that took out must stay out.
            return
        results |= changed
        for id in checked:
            self._checked_by[id] += checks_of(node.executor.guardrails, node.executor.on_violation)
        # Its own result holds no copy of the work, which a later guardrail could not reach.
        self._accept(stage, {"warnings": list(warnings)})
        if node.enforces:
            self.notebook.guard_ended(node.id, checked)

    def _begin_review(self) -> None:
        while self._unreviewed and not self.opening:
            id = self._unreviewed.popleft()
            self.opening = open_steps(self.mission, self.agenda.begun)
            if self.opening:
                self._begin(Stage("review", id))

    def _replan(self, stage: Stage, answer: Any) -> None:
        from retinue_core.missions.planning import with_plan, with_revision  # They bring in pydantic.

        try:
            if self.opening:
                mission = with_revision(self.mission, self.opening, answer, self._catalog)
            else:
                mission = with_plan(self.mission, answer, self._catalog)
        except InvalidDefinitions as error:
            if stage.attempt < (limits.REPAIRS + 1 if self.opening else self._plan_attempts):
                self.works[stage.work].refused = answer, error.message
                return self._begin(replace(stage, attempt=stage.attempt + 1))
            if self.opening:
                return self._keep_plan(stage, error.message)
            message = f"The model gave no sound plan in {stage.attempt} attempts. The last: {error.message}"
            raise RetinueError("invalid_plan", safe_message(message)) from None
        self.opening = None
        self.works.pop(stage.work)
        if mission is not self.mission:
            self.warnings += mission.warnings[len(set(self.mission.warnings)) :]
            self.agenda.adopt(mission)
            self.notebook.survey()
        return None

    def _keep_plan(self, stage: Stage, why: str) -> None:
        self.opening = None
        self.warnings.append(safe_message(f"{_title(stage)} gave no sound plan, so the plan stayed as it was: {why}"))

    async def _conclude(self) -> None:
        id = self.agenda.flow.result_node(self.agenda.results)
        self.result = None if id is None else self.agenda.results[id]
        repair, schema = Stage("repair", id or ""), self.mission.returns_schema
        if id and self.model_of(repair) in self._catalog.models and await check_schema(schema, self.result):
            self._begin(repair)
        else:
            self.is_complete = True


def _title(stage: Stage) -> str:
    return {
        "node": f"Step {stage.node}",
        "plan": "Planning",
        "review": f"The review after step {stage.node}",
        "repair": "The repair of the result",
    }[stage.purpose]
