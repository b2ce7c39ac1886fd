"""An agent's definition, from a file or from the keyword arguments of a decorator."""

import inspect
from typing import Annotated, Any, Literal

from retinue_core.errors.mistakes import Findings, Place
from retinue_core.missions.policies import Guardrails
from retinue_core.parsing import fields
from retinue_core.parsing.approvals import LadderFields
from retinue_core.parsing.best_of import BestOfFields
from retinue_core.parsing.budgets import DelegationBytes, LimitsFields
from retinue_core.parsing.capacity import AtOnce, CapacityFields
from retinue_core.parsing.dotted_keys import nest_dotted_keys
from retinue_core.parsing.hints import narrowed
from retinue_core.parsing.sections import Known, Section, validate
from retinue_core.project.agent_policies import Memory
from retinue_core.project.registry import LIBRARY_RUNTIMES, AgentCode
from retinue_core.project.tools import BUILT_IN_TOOLS
from retinue_proto import limits
from retinue_proto.catalog import Agent, AskUser, Colleagues
from retinue_proto.missions import WAIT_FOR_SIGNAL, Policies
from retinue_proto.tasks import Delegation

_NO_EFFECT = {
    "python": {
        "prompt": "A Python agent runs its function, not a prompt. Remove this, or write an agent file.",
        "model": "A Python agent calls no model by itself. Remove this, or write an agent file.",
        "handoffs": "A Python agent has no conversation to hand over. Remove this, and use ctx.delegate.",
        "compaction": "A Python agent has no conversation to compact. Remove this.",
        "guardrails": "A Python agent has no model to guard. Check values in its code, or guard the agents it starts.",
        "memory": "A Python agent has no model to show notes to. Give `memory` to an agent that it delegates to.",
    },
    "openai-agents": {
        "prompt": "The SDK's agent has its own instructions. Remove this.",
        "guardrails": "The SDK runs this agent's loop. Use its `input_guardrails`, `output_guardrails` or a tool's.",
        "memory": "The SDK runs this agent's loop, which recalls no notes. Give it a tool for that.",
    },
    "pydantic-ai": {
        "prompt": "The agent has its own instructions. Remove this.",
        "handoffs": "pydantic-ai has no hand-offs. Remove this, and list the agents in `delegation.allow`.",
        "memory": "pydantic-ai runs this agent's loop, which recalls no notes. Give it a tool for that.",
    },
    "model": {},
}
_BUILT_IN = (*BUILT_IN_TOOLS, WAIT_FOR_SIGNAL)
_ToolName = Annotated[str, fields.name_of("tool", also=_BUILT_IN), narrowed(examples=[*_BUILT_IN])]


class _DelegationFields(Section):
    allow: fields.OneOrMany[fields.AgentName] = []
    """The agents that it may start."""
    max_depth: fields.PositiveCount = Delegation().max_depth
    """The longest chain of delegations below it."""
    max_children: fields.Count | None = None
    """Delegations and hand-offs in one job. Unset means no limit."""
    max_parallel: AtOnce | None = None
    """Delegations of one job that run at once. The rest wait."""
    best_of: BestOfFields | None = None
    """Runs each delegation as several candidates, and keeps the best result."""


class _ApprovalsFields(LadderFields):
    refused_keys = {"to": "An agent sets only the deadline and the ladder. Set `to` on the tool or in a rule."}


class _AskUserFields(Section):
    timeout: Annotated[fields.Duration, fields.between(0.001, limits.MAX_DEADLINE)] = AskUser().timeout
    """How long a question waits for an answer, up to 720h."""
    on_timeout: Literal["continue", "fail"] = AskUser().on_timeout
    """With no answer, the agent is told so and goes on, or its job fails."""


class _NoAsking(_AskUserFields):
    """What `ask_user: false` is read as."""


class _ColleaguesFields(Section):
    ask: fields.OneOrMany[Annotated[str, fields.name_of("agent", also=["parent"])]] | None = None
    """The agents that it may ask, where `parent` is its caller. Unset means any colleague, and [] nobody."""
    answer: fields.Boolean = Colleagues().answer
    """Whether it answers its colleagues."""
    max_questions: Annotated[
        fields.Count,
        fields.requiring(lambda n: n <= limits.COLLEAGUE_QUESTIONS, f"Write at most {limits.COLLEAGUE_QUESTIONS}."),
        narrowed(maximum=limits.COLLEAGUE_QUESTIONS),
    ] = Colleagues().max_questions
    """How many questions one job may ask."""
    timeout: Annotated[fields.Duration, fields.between(0.001, limits.COLLEAGUE_TIMEOUT)] = Colleagues().timeout
    """How long a question waits for its answer, up to 1h."""

    @property
    def asks(self) -> bool | None:
        """None: it does not say."""
        if self.ask == [] or not self.max_questions:
            return False
        return True if self.model_fields_set - {"answer"} else None


class AgentFileFields(CapacityFields):
    refused_keys = {
        "best_of": "This belongs to `delegation`. Write `delegation.best_of`.",
        "instructions": "Unknown key. Did you mean 'prompt'?",
        "on_violation": "This goes with the names. Write `guardrails: {output: [...], on_violation: ...}`.",
    }

    name: fields.Token
    """How it is addressed. Unset means the file's stem."""
    runtime: Annotated[Literal["model", "python", "openai-agents", "pydantic-ai"], narrowed(enum=["model"])] = "model"
    """A file's agent is run by a model. Other runtimes come from app.py."""
    description: str = ""
    """What it is for. Agents that may delegate to it read this."""
    version: fields.Name | None = None
    """Work that is pinned to a version runs on no other."""
    prompt: str = ""
    """Its instructions."""
    model: fields.ModelName | None = None
    """A name under `models` in retinue.yaml. Unset means `default`."""
    tools: fields.OneOrMany[_ToolName] = []
    """The tools that it may call: those of app.py and MCP servers, and built-in ones."""
    output_schema: fields.Schema | None = None
    """The JSON Schema that its result must fit."""
    limits: LimitsFields = LimitsFields()
    """Limits on its job and all below it."""
    delegation: _DelegationFields = _DelegationFields()
    """Which agents it may start, and how many."""
    delegation_max_bytes: DelegationBytes | None = None
    """The same as `limits.delegation_max_bytes`."""
    handoffs: fields.OneOrMany[fields.AgentName] = []
    """The agents that may take its conversation over. Each must be in `delegation.allow`."""
    approvals: _ApprovalsFields = _ApprovalsFields()
    """The deadline and the ladder of its approvals, where no rule or tool sets them."""
    ask_user: Annotated[_AskUserFields, fields.switch(off=_NoAsking()), fields.or_switch(True, False)] | None = None
    """Its questions to a person, or false for none."""
    colleagues: _ColleaguesFields = _ColleaguesFields()
    """Questions to and from the other agents of its session."""
    board: fields.Boolean | None = None
    """Whether it may use its session's shared notes. Unset, a model is offered them where it can have a colleague."""
    compaction: fields.Boolean = True
    """Whether older turns are summarised, and large results cut, to fit the model's window."""
    guardrails: Guardrails | None = None
    """Named checks of what its model reads and writes. A plain list stands for `output`."""
    memory: Memory | None = None
    """Durable notes of its jobs, which later jobs recall: true, or the settings."""

    @property
    def switches(self) -> dict[str, bool | None]:
        """Whether each optional built-in tool is switched on or off. None: neither."""
        ask_user = None if self.ask_user is None else not isinstance(self.ask_user, _NoAsking)
        return {
            "ask_user": ask_user,
            "ask_colleague": self.colleagues.asks,
            "board_post": self.board,
            "board_read": self.board,
        }

    def agent(self) -> Agent:
        delegation, colleagues, switches = self.delegation, self.colleagues, self.switches
        unmentioned = tuple(tool for tool, is_on in switches.items() if is_on is None and tool not in self.tools)
        ask_user = (self.ask_user or _AskUserFields()).model_dump()
        return Agent(
            name=self.name,
            runtime=self.runtime,
            description=self.description,
            version=self.version,
            prompt=self.prompt,
            model=self.model,
            tools=self._tools(),
            default_tools=unmentioned if self.runtime == "model" else (),
            output_schema=self.output_schema,
            limits=self.limits.budget(),
            delegation=Delegation(
                _unique(delegation.allow), delegation.max_depth, delegation.max_children, delegation.max_parallel
            ),
            delegation_max_bytes=self.delegation_max_bytes or self.limits.delegation_max_bytes,
            best_of=delegation.best_of.best_of() if delegation.best_of else None,
            handoffs=_unique(self.handoffs),
            approvals=self.approvals.terms(),
            ask_user=AskUser(**ask_user, is_allowed=switches["ask_user"] is not False),
            colleagues=Colleagues(
                ask=None if colleagues.ask is None else _unique(colleagues.ask),
                **colleagues.model_dump(exclude={"ask"}),
            ),
            board=self.board is not False,
            capacity=self.capacity(f"the agent {self.name}"),
            compaction=self.compaction,
            policies=Policies(
                self.guardrails.policy() if self.guardrails else None, self.memory.policy() if self.memory else None
            ),
        )

    def _tools(self) -> tuple[str, ...]:
        if self.runtime == "python" and not self.tools:
            return ()  # It may call any tool, which naming one here would take away.
        return _unique([*self.tools, *(tool for tool, is_on in self.switches.items() if is_on)])


def file_agent(data: object, stem: str, place: Place, known: Known, findings: Findings) -> tuple[Agent, Place] | None:
    if not isinstance(data, dict):
        findings.refuse(place, "An agent file holds one mapping. Write at least `prompt: <what the agent does>`.")
        return None
    if data.get("runtime") in ("python", *LIBRARY_RUNTIMES):
        findings.refuse(place.at("runtime"), "An agent of this runtime is code. Declare it in app.py instead.")
        data = data | {"runtime": "model"}
    return _agent(data | {"name": stem} if data.get("name") is None else data, place, known, findings)


def code_agent(code: AgentCode, known: Known, findings: Findings) -> tuple[Agent, Place] | None:
    refused = dict(_NO_EFFECT[code.runtime])
    if code.fields.get("runtime", code.runtime) != code.runtime:
        refused["runtime"] = f"This makes an agent of the runtime {code.runtime!r}. Remove this."
    for key in refused.keys() & code.fields.keys():
        findings.refuse(code.place.at(key), refused[key])
    data = {key: value for key, value in code.fields.items() if key not in refused}
    if code.runtime == "python":
        data.setdefault("description", inspect.getdoc(code.function))
    elif isinstance(instructions := getattr(code.function, "instructions", None), str):
        data["prompt"] = instructions  # For the model that answers its colleagues.
    return _agent(data | {"name": code.name, "runtime": code.runtime}, code.place, known, findings)


def _agent(data: dict[str, Any], place: Place, known: Known, findings: Findings) -> tuple[Agent, Place] | None:
    data, place = nest_dotted_keys(data, place, findings)
    checked = validate(AgentFileFields, data, place, known, findings)
    if checked is None:
        return None
    if checked.delegation_max_bytes and checked.limits.delegation_max_bytes:
        findings.refuse(place.at("delegation_max_bytes"), "This is also set under `limits`. Remove one.")
    for tool, is_on in checked.switches.items():
        if is_on is False and tool in checked.tools:
            findings.refuse(place.at("tools"), f"This definition also switches {tool} off. Remove one of the two.")
    return checked.agent(), place


def _unique(names: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
