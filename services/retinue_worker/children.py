"""Describe the tasks that a task wants to start. One that cannot run carries its refusal, to be recorded."""

from collections.abc import Awaitable, Callable
from typing import Any

from retinue_core.auth.rules import judge_call, merge_policies
from retinue_core.catalog.briefs import Brief, Resolver
from retinue_core.errors.messages import problem_of
from retinue_core.errors.suggestions import suggestion
from retinue_proto import limits
from retinue_proto.base import Blob, Message, Problem, RetinueError, TaskKind
from retinue_proto.catalog import BestOf, Tool
from retinue_proto.subjects import BUILT_IN_ROUTE, code_route
from retinue_proto.tasks import ApprovalPolicy, TaskSpec
from retinue_worker.attempt import Attempt

QUESTION_TIMED_OUT = Problem("QuestionTimedOut", "Nobody answered the question in time.")


async def spec_or_refusal(kind: TaskKind, name: str, build: Callable[[], Awaitable[TaskSpec]]) -> TaskSpec:
    try:
        return await build()
    except RetinueError as error:
        return TaskSpec(kind, printable_name(name), refusal=problem_of(error))


def printable_name(name: str) -> str:
    """A refused name may be anything that a model or a caller made up."""
    return name[: limits.NAME_BYTES].encode(errors="replace").decode()


class Contest(Message, frozen=True):
    """The definition of a best-of task."""

    settings: BestOf
    candidate: TaskSpec


class Children:
    """Make one for each step. Its methods raise the refusal, if there is one."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._catalog = attempt.catalog
        self._caller = attempt.speaker
        self._path = attempt.path
        self._resolver = Resolver(attempt.runtime.stores, attempt.catalog)

    async def job(self, agent: str, brief: Brief, best_of: BestOf | None = None) -> TaskSpec:
        spec = await self._resolver.job(agent, brief, self._path)
        return await self.contest(spec, best_of or (self._caller.best_of if self._caller else None))

    async def contest(self, spec: TaskSpec, best_of: BestOf | None) -> TaskSpec:
        """A best-of with the job `spec` as its candidate. With no settings, that job itself."""
        if best_of is None:
            return spec
        route = code_route("grader", best_of.grader, None) if best_of.grader else BUILT_IN_ROUTE
        return TaskSpec(
            "best_of", spec.name, route, input=spec.input, definition=await self._attempt.pack(Contest(best_of, spec))
        )

    async def tool(self, name: str, args: dict[str, Any]) -> TaskSpec:
        tool = self._find_tool(name)
        needs_approval, terms = judge_call(self._catalog, tool, args, self._path)
        return TaskSpec(
            "tool",
            name,
            BUILT_IN_ROUTE if tool.server else code_route("tool", name, tool.version),
            phase="call",
            input=await self._attempt.store(args, "The arguments"),
            once=tool.effect == "once",
            gated=needs_approval,
            terms=merge_policies([terms, self._caller.approvals]) if self._caller else terms,
        )

    async def question(self, text: str) -> TaskSpec:
        caller = self._caller
        assert caller
        if not caller.ask_user.is_allowed:
            raise RetinueError("not_allowed", f"{caller.name} has `ask_user: false`. Go on without asking.")
        terms = ApprovalPolicy(caller.approvals.to, caller.ask_user.timeout, caller.approvals.escalation)
        return TaskSpec("question", "ask_user", phase="open", terms=terms, question=await self._text(text))

    async def colleague(self, name: str, question: str) -> TaskSpec:
        """The scheduler says whether such a colleague is running. The definitions say who may be asked."""
        caller, parent = self._caller, self._attempt.grant.parent_agent
        assert caller
        wanted = parent if name == "parent" else name
        if wanted not in self._catalog.agents:
            raise RetinueError("no_colleague", f"You have no colleague {name[:80]!r}. Go on without.")
        colleague, allowed = self._catalog.agents[wanted], caller.colleagues.ask
        if allowed is not None and wanted not in allowed and not (wanted == parent and "parent" in allowed):
            raise RetinueError("not_allowed", f"{caller.name} may ask only: {', '.join(allowed) or 'nobody'}.")
        if not colleague.colleagues.answer:
            raise RetinueError("colleague_refuses", f"{wanted} takes no questions. Go on without.")
        return TaskSpec(
            "colleague",
            name,
            code_route("answers", wanted, colleague.version) if colleague.runtime == "python" else BUILT_IN_ROUTE,
            question=await self._text(question),
            timeout=caller.colleagues.timeout,
            terms=caller.approvals,
            max_questions=caller.colleagues.max_questions,
        )

    async def board_post(self, text: str) -> TaskSpec:
        self._check_board()
        if not isinstance(text, str) or not text.strip() or len(text.encode()) > limits.NOTE_BYTES:
            raise RetinueError("invalid", f"A note is text of 1 to {limits.NOTE_BYTES} bytes. Shorten or split it.")
        return TaskSpec("tool", "board_post", BUILT_IN_ROUTE, "call", await self._attempt.store(text, "The note"))

    async def board_read(self) -> TaskSpec:
        self._check_board()
        return TaskSpec("tool", "board_read", BUILT_IN_ROUTE, "call")

    async def approval(self, name: str, prompt: str, terms: ApprovalPolicy, subject: object) -> TaskSpec:
        work = await self._attempt.store(subject, "The work to approve")
        return TaskSpec("approval", name, phase="open", input=work, terms=terms, question=await self._text(prompt))

    async def timer(self, seconds: float, name: str = "sleep") -> TaskSpec:
        if not 0 <= seconds <= limits.SLEEP:
            raise RetinueError("invalid", f"A sleep lasts from 0 to {limits.SLEEP:.0f} s; got {seconds}.")
        return TaskSpec("timer", name, phase="sleep", delay=seconds)

    @property
    def has_parent_job(self) -> bool:
        return bool(self._attempt.grant.parent_agent)

    def _check_board(self) -> None:
        if self._caller and not self._caller.board:
            raise RetinueError("not_allowed", f"{self._caller.name} has `board: false`. Go on without the board.")

    def _find_tool(self, name: str) -> Tool:
        caller, tools = self._caller, self._catalog.tools
        if name not in tools:
            raise RetinueError("unknown_tool", f"There is no tool {name[:80]!r}. {suggestion(name, tools)}")
        own = [tool for tool in caller.tools if tool in tools] if caller else []
        if caller and own and name not in own:
            raise RetinueError("not_allowed", f"{caller.name} may not call {name}. Its tools are: {', '.join(own)}.")
        return tools[name]

    async def _text(self, text: str) -> str | Blob:
        if not isinstance(text, str) or not text.strip():
            raise RetinueError("invalid", "A question must be text that is not blank.")
        content = await self._attempt.runtime.stores.blobs.value(text.encode(errors="replace"))
        return content.decode() if isinstance(content, bytes) else content
