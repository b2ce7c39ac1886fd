"""A project's definitions, checked and normalised. A session pins one catalog by its digest.

Periods are in seconds. A JSON Schema is kept as plain data.
"""

from typing import Any, Literal

from retinue_proto import limits
from retinue_proto.base import Blob, Message, Priority, Role
from retinue_proto.best_of import BestOf as BestOf
from retinue_proto.capacity import Limit
from retinue_proto.missions import Mission, Policies, route_for
from retinue_proto.models import Model as Model
from retinue_proto.models import Price as Price
from retinue_proto.subjects import code_route
from retinue_proto.tasks import ApprovalPolicy, Budget, Delegation

Effect = Literal["read", "idempotent", "once"]
Schema = dict[str, Any]

OWNER = "owner"  # The person who may always decide.


class ToolRetry(Message, frozen=True):
    attempts: int  # The first included.
    backoff: float = limits.TOOL_BACKOFF
    max_backoff: float = limits.TOOL_MAX_BACKOFF


class Tool(Message, frozen=True):
    name: str
    parameters: Schema
    description: str = ""
    effect: Effect = "once"
    version: str | None = None
    approval: ApprovalPolicy | None = None  # None: only a rule can make a call wait for a person.
    server: str | None = None  # The MCP server that has it. None: a function of the project.
    declares_effect: bool = False  # If not, `effect` is the default.
    timeout: float | None = None  # Of one attempt.
    retry: ToolRetry | None = None
    isolate: bool = False
    capacity: tuple[Limit, ...] = ()
    server_name: str | None = None  # What its MCP server calls it, if not `name`.
    whole_result: bool = False  # Whether programs too get all of an MCP result that a model is shown.


class AskUser(Message, frozen=True):
    timeout: float = limits.DEFAULT_DEADLINE
    on_timeout: Literal["continue", "fail"] = "continue"
    is_allowed: bool = True


class Colleagues(Message, frozen=True):
    ask: tuple[str, ...] | None = None  # None: any colleague.
    answer: bool = True
    max_questions: int = 10
    timeout: float = 5 * limits.MINUTE


class Agent(Message, frozen=True):
    name: str
    runtime: Literal["python", "model", "openai-agents", "pydantic-ai"]
    description: str = ""
    version: str | None = None
    prompt: str = ""
    model: str | None = None  # None: the model named `default`.
    tools: tuple[str, ...] = ()  # The project's tools, and the built-in ones that the agent opted into.
    # Built-in tools that its model gets unasked: `ask_user` always, and the rest in a job that can have a colleague.
    default_tools: tuple[str, ...] = ()
    output_schema: Schema | None = None
    limits: Budget = Budget()
    delegation: Delegation = Delegation()
    delegation_max_bytes: int | None = None
    best_of: BestOf | None = None
    handoffs: tuple[str, ...] = ()
    approvals: ApprovalPolicy = ApprovalPolicy()
    ask_user: AskUser = AskUser()
    colleagues: Colleagues = Colleagues()
    board: bool = True
    capacity: tuple[Limit, ...] = ()
    compaction: bool = True
    policies: Policies = Policies()  # Its guardrails and its memory.
    # Only a mission's reasoning node sets these. None leaves each to the model's settings, or unlimited.
    temperature: float | None = None
    max_tokens: int | None = None
    parallel_tools: bool | None = None
    max_turns: int | None = None  # The last is offered no tools.

    @property
    def route(self) -> str:
        if self.runtime != "model":
            return code_route("agent", self.name, self.version)
        guardrails = self.policies.guardrails
        return route_for((*guardrails.input, *guardrails.output) if guardrails else ())


class Rule(Message, frozen=True):
    action: Literal["ask", "deny"]
    tool: str = "*"  # Shell-style patterns.
    agent: str = "*"
    when: Schema | None = None
    terms: ApprovalPolicy = ApprovalPolicy()


class McpServer(Message, frozen=True):
    command: tuple[str, ...] = ()
    url: str | None = None
    pass_env: tuple[str, ...] = ()  # Variables of the worker that a `command` server gets.
    token_env: str | None = None  # Holds the bearer token for a `url` server.


class Webhook(Message, frozen=True, tag=True):
    url: str
    secret_env: str | None = None  # None: its notices are not signed.


class Slack(Message, frozen=True, tag=True):
    url_env: str


class Schedule(Message, frozen=True):
    """It has `cron` or `every`, and `agent` or `mission`."""

    cron: str = ""
    zone: str = "UTC"  # The time zone in which `cron` is read.
    every: float = 0.0
    agent: str = ""
    mission: str = ""
    input: bytes = b"{}"  # The brief or the mission's input, as JSON.
    overlap: Literal["skip", "queue", "allow"] = "skip"
    catch_up: float = limits.DEFAULT_CATCH_UP
    context: dict[str, Any] = {}
    labels: dict[str, str] = {}  # Each firing also gets the label `schedule`.
    priority: Priority = "normal"


class Access(Message, frozen=True):
    """What a person may do on the console's port."""

    role: Role = "operator"
    # The other fields apply only to a caller.
    agents: tuple[str, ...] = ()  # The agents and missions that it may start.
    context: bytes = b""  # A JSON object, if it has one.
    rate: tuple[int, float] = limits.CALLER_RATE  # Requests in so many seconds.


class Catalog(Message, frozen=True):
    agents: dict[str, Agent] = {}
    tools: dict[str, Tool] = {}
    missions: dict[str, Mission] = {}
    models: dict[str, Model] = {}
    mcp_servers: dict[str, McpServer] = {}
    people: tuple[str, ...] = ()
    groups: dict[str, tuple[str, ...]] = {}
    rules: tuple[Rule, ...] = ()
    limits: Budget = Budget()
    delegation_max_bytes: int | None = None
    guardrails: tuple[str, ...] = ()  # The project's own. The built-in ones are not listed.
    graders: tuple[str, ...] = ()
    notify: tuple[Webhook | Slack, ...] = ()
    schedules: dict[str, Schedule] = {}
    access: dict[str, Access] = {}  # By person. An operator has no entry.
    expose: tuple[str, ...] = ()  # The agents and missions that MCP and A2A offer.
    inline_missions: bool = True


class Revision(Message, frozen=True):
    text: Blob  # UTF-8
    allowed_agents: tuple[str, ...] | None = None  # None: every agent.
    from_client: bool = False  # No deploy has vouched for it. Format 1 did not record this.
    disputed: bool = False  # The project has other text for it.


class Source(Message, frozen=True):
    source_id: str
    revisions: dict[str, Revision]
    locked: bool = False


class TokenHolder(Message, frozen=True):
    """Stored under the SHA-256 of the token."""

    person: str
    issued: float
    revoked: float | None = None


class Redelivery(Message, frozen=True, array_like=True):
    tries: int = 0
    due: float = 0.0


class NoticeProgress(Message, frozen=True):
    """How far one target has been told. It holds positions in the audit trail, which every replica agrees on."""

    first: int  # Inbox requests that opened before this had closed when the target was added.
    taken: int  # Every notice up to this position is settled, except those in `owed`.
    owed: dict[int, Redelivery] = {}
    unheard: frozenset[int] = frozenset()  # The openings of requests that closed before the target was told.
    quiet_until: float = 0.0  # Set by the target's Retry-After.


class Layout(Message, frozen=True):
    """What is fixed when a namespace is created."""

    partitions: int


class RetryClaim(Message, frozen=True):
    """The latest retry that a compiler set out to start for one request."""

    session: str
    retry_of: str


class Lease(Message, frozen=True):
    holder: str  # Empty once given up.
