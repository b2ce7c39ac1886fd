"""A compiled mission: every default is filled in, every policy inherited and every dependency resolved.

Periods are in seconds. A `Template` still holds `{{...}}` placeholders, which are filled once, when its node starts.
"""

from collections.abc import Iterable
from typing import Any, Literal, get_args

from retinue_proto import limits
from retinue_proto.base import Message
from retinue_proto.best_of import BestOf
from retinue_proto.memory import MemoryScope as MemoryScope
from retinue_proto.subjects import BUILT_IN_ROUTE, code_route
from retinue_proto.tasks import ApprovalPolicy

Template = str
Phase = Literal["gather", "process", "validate", "deliver"]
Strategy = Literal["linear", "react", "tree-of-thought"]
Style = Literal["research", "qa", "creative", "llm"]
EffectClass = Literal["pure", "read", "write", "external", "human"]
OnViolation = Literal["warn", "sanitize", "block"]
Backoff = Literal["fixed", "linear", "exponential"]
# `live` reads and writes at each node. `snapshot` reads as of the mission's start and writes at its end.
# `journaled` reads as `snapshot` does, plus its own notes, which land together and only if the mission completes.
Consistency = Literal["live", "snapshot", "journaled"]

PHASES: tuple[Phase, ...] = get_args(Phase)
DEFAULT_MODEL = "default"
BUILT_IN_GUARDRAILS = ("pii", "secrets", "length")
WAIT_FOR_SIGNAL = "wait_for_signal"  # A built-in tool, unless the project has its own of this name.


class ReasoningExecutor(Message, frozen=True, tag="gmi"):
    instructions: Template
    model: str = DEFAULT_MODEL
    tools: tuple[str, ...] | None = None  # None: every tool of the catalog. Discovery narrows either.
    max_iterations: int | None = None  # As configured. `most_turns` is the limit in force.
    parallel_tools: bool | None = None  # None: the provider's default.
    temperature: float | None = None  # None: the model's setting.
    max_tokens: int | None = None  # Likewise.
    output_schema: dict[str, Any] | None = None  # The mission's returnsSchema, on the node that gives its result.

    @property
    def most_turns(self) -> int:
        return self.max_iterations or limits.JOB_REQUESTS


class ToolExecutor(Message, frozen=True, tag="tool"):
    tool_name: str
    args: dict[str, Any] = {}  # Each string in it is a Template.


class HumanExecutor(Message, frozen=True, tag="human"):
    """An approval of the work so far. A rejection fails the mission."""

    prompt: Template
    terms: ApprovalPolicy = ApprovalPolicy()


class GuardrailExecutor(Message, frozen=True, tag="guardrail"):
    """Checks the results of the nodes just before it. What it sanitizes replaces them for every later reader."""

    guardrails: tuple[str, ...] = ()
    on_violation: OnViolation = "warn"


class Route(Message, frozen=True):
    when: dict[str, Any]  # A JSON Schema over {input, steps, traits}. Empty: always.
    to: str | None  # A later node, with no required anchor on the way. None: the mission's end.


class RouterExecutor(Message, frozen=True, tag="router"):
    """The first route that matches skips every node up to its target. With no match, nothing is skipped."""

    routes: tuple[Route, ...]


class SubgraphExecutor(Message, frozen=True, tag="subgraph"):
    mission: str  # A key of the catalog's missions. No chain of subgraphs leads back to where it began.
    input: dict[str, Any] | None = None  # Each string in it is a Template. None: this mission's own input.


class AgentExecutor(Message, frozen=True, tag="agent"):
    agent: str
    brief: dict[str, Any]  # The fields of a DelegationInput. Each string in it is a Template.
    best_of: BestOf | None = None
    model: str | None = None  # None: the agent's own.


class ReceiveExecutor(Message, frozen=True, tag="receive"):
    """Waits for a signal, until the node's timeout. Its result is the signal's value."""

    name: Template


Executor = (
    ReasoningExecutor
    | ToolExecutor
    | HumanExecutor
    | GuardrailExecutor
    | RouterExecutor
    | SubgraphExecutor
    | AgentExecutor
    | ReceiveExecutor
)


def route_for(guardrails: Iterable[str]) -> str:
    """The route of a task that runs these guardrails. One from app.py needs a worker that has its code."""
    own = next((name for name in guardrails if name.partition(":")[0] not in BUILT_IN_GUARDRAILS), None)
    return BUILT_IN_ROUTE if own is None else code_route("guardrail", own, None)


class GuardrailPolicy(Message, frozen=True):
    input: tuple[str, ...] = ()  # Run in this order on what the node is given, once it is filled.
    output: tuple[str, ...] = ()  # And on its result, before any other node or memory gets it.
    on_violation: OnViolation = "warn"


class MemoryPolicy(Message, frozen=True):
    consistency: Consistency
    max_traces: int  # How many notes a reasoning node recalls. 0: it reads none.
    read_scope: MemoryScope
    writes: bool  # Whether the result of a node that `produces` is kept as a note.
    write_scope: MemoryScope


class DiscoveryPolicy(Message, frozen=True):
    kind: Literal["tool", "agent", "any"]
    fallback: Literal["all", "error"]


class Personality(Message, frozen=True):
    mood: str | None = None
    adapt_style: bool = False
    trait_routing: bool = False
    traits: dict[str, float] = {}  # Each from 0 to 1.


class Policies(Message, frozen=True):
    """None: there is no policy of that kind."""

    guardrails: GuardrailPolicy | None = None
    memory: MemoryPolicy | None = None
    discovery: DiscoveryPolicy | None = None
    personality: Personality | None = None


class RetryPolicy(Message, frozen=True):
    """For a node that failed or timed out. A person's no is final, and so is a `once` call of unknown outcome."""

    max_attempts: int = 1  # The first included.
    backoff: Backoff = "fixed"
    delay: float = 0.0

    def pause_after(self, failures: int) -> float:
        factor: int = {"fixed": 1, "linear": failures, "exponential": 2 ** (failures - 1)}[self.backoff]
        return min(self.delay * factor, limits.RETRY_PAUSE)


class Anchor(Message, frozen=True):
    """Where an anchor asked to be. It is kept so that the anchor can be placed in a plan that is written later."""

    index: int  # Among the mission's anchors, as declared.
    required: bool
    phase: Phase | None = None
    after: str | None = None
    before: str | None = None


class MissionNode(Message, frozen=True):
    id: str
    phase: Phase
    executor: Executor
    # It starts once all of these have ended or been skipped. They stand earlier, and what they wait for is left out.
    waits_for: tuple[str, ...] = ()
    policies: Policies = Policies()  # Its own, and the mission's for each kind of which it has none.
    topic: Template = ""  # What discovery and recall search with.
    timeout: float | None = None  # Of one attempt.
    retry: RetryPolicy = RetryPolicy()
    effect_class: EffectClass = "external"
    anchor: Anchor | None = None  # None: a planned step.
    needs: tuple[str, ...] | None = None  # As written, to work out `waits_for` again when the plan changes.

    @property
    def type(self) -> str:
        return str(self.executor.__struct_config__.tag)

    @property
    def produces(self) -> bool:
        """Whether its result is work, rather than a verdict on work."""
        return not isinstance(self.executor, HumanExecutor | GuardrailExecutor | RouterExecutor)

    @property
    def enforces(self) -> bool:
        """Whether it is a guardrail node that sanitizes or blocks."""
        return isinstance(self.executor, GuardrailExecutor) and self.executor.on_violation != "warn"

    @property
    def repeatable(self) -> bool:
        """Whether it may run again after a crash, even if its tool's effect is `once`."""
        return self.effect_class in ("pure", "read")

    @property
    def follows_strategy(self) -> bool:
        """A strategy applies to the plan's reasoning steps, and never to an anchor."""
        return self.anchor is None and isinstance(self.executor, ReasoningExecutor)


class Planner(Message, frozen=True):
    """Only `strategy` acts at run time. The rest is already in the nodes, and is kept for steps that a model writes."""

    strategy: Strategy = "linear"
    style: Style | None = None  # None: the plan was given.
    max_steps: int = limits.PLAN_STEPS
    max_iterations: int | None = None
    parallel_tools: bool | None = None


class Mission(Message, frozen=True):
    name: str
    goal: Template
    nodes: tuple[MissionNode, ...]  # In order: by phase, and each after all that it waits for.
    input_schema: dict[str, Any] = {}
    returns_schema: dict[str, Any] = {}
    planner: Planner = Planner()
    policies: Policies = Policies()  # For steps that a model writes. A node's `policies` already has them.
    warnings: tuple[str, ...] = ()
    description: str = ""
    fills_defaults: bool = False  # Whether the defaults of `input_schema` are filled into the input.

    @property
    def awaits_plan(self) -> bool:
        """If so, `nodes` holds only the anchors, and none may start until a model has written the steps."""
        return self.planner.style == "llm" and all(node.anchor for node in self.nodes)
