"""`retinue.Context`, on top of an Execution."""

import asyncio
import functools
import hashlib
import inspect
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, get_args

from retinue import context as public
from retinue.context import Evidence, TaskFailed
from retinue_core.catalog.briefs import make_brief
from retinue_core.formats.durations import parse_duration
from retinue_core.formats.values import from_json, to_json
from retinue_proto.base import JoinPolicy, Outcome, TaskKind
from retinue_proto.briefs import DelegationInput
from retinue_proto.catalog import Agent
from retinue_proto.tasks import Entry, TaskSpec
from retinue_worker import outcomes
from retinue_worker.children import QUESTION_TIMED_OUT, Children, printable_name
from retinue_worker.replay.execution import Execution, Spawn

OUT_OF_ORDER = (
    "Call `ctx` only from the agent's own coroutine, never from a step, a thread or another asyncio task: "
    "a replay could not repeat their order. To run calls side by side, make them first, then `await ctx.join(calls)`."
)


class Call:
    def __init__(self, execution: Execution, number: int, result: Callable[[int], Awaitable[Any]]) -> None:
        self.execution = execution
        self.number = number
        self._result = result

    def __await__(self) -> Generator[Any, None, Any]:
        return self._result(self.number).__await__()


class AgentContext(public.Context):
    def __init__(self, execution: Execution, agent: Agent, session: str, evidence: tuple[Evidence, ...]) -> None:
        self._execution = execution
        self._agent = agent
        self._session = session
        self._evidence = evidence
        self._in_step = False
        # In a retry: the earlier runs that this one has followed so far, call for call, with no failure.
        self._followed = execution.journal.earlier.runs if execution.journal.earlier else []

    @property
    def session(self) -> str:
        return self._session

    @property
    def evidence(self) -> Sequence[Evidence]:
        return self._evidence

    def step(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        if not callable(function):
            raise TypeError("Give ctx.step the function and its arguments, as in ctx.step(load, path); do not call it.")
        named = function.func if isinstance(function, functools.partial) else function
        signature = f"step {getattr(named, '__name__', type(named).__name__)}"
        number = self._number(signature)
        reused = self._followed[0].entries[number] if self._followed else None
        return self._step(number, signature, reused, function, args, kwargs)

    def call(self, tool: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Call:
        tools = self._execution.attempt.runtime.registry.tools
        name = tool if isinstance(tool, str) else next((c.name for c in tools.values() if c.function == tool), None)
        if name is None:
            raise TypeError(
                f"{getattr(tool, '__name__', tool)!r} is not a tool. Decorate it with @app.tool, or use ctx.step."
            )
        if args:
            if name not in tools:
                raise TypeError(f"Give the arguments of {name} by name.")
            kwargs = dict(inspect.signature(tools[name].function).bind_partial(*args, **kwargs).arguments)
        return self._spawn("tool", name, kwargs, lambda children, given: children.tool(name, given), self._result)

    def delegate(
        self, agent: str, brief: str | Mapping[str, Any] | DelegationInput, *, background: bool = False
    ) -> Call:
        if not isinstance(agent, str):
            raise TypeError('Give ctx.delegate the name of the agent, as in ctx.delegate("reviewer", task).')

        result = self._started if background else self._result
        return self._spawn(
            "agent", agent, brief, lambda children, given: children.job(agent, make_brief(given)), result, background
        )

    def ask_user(self, question: str) -> Call:
        return self._spawn("question", "ask_user", question, Children.question, self._answer)

    def ask_colleague(self, agent: str, question: str) -> Call:
        return self._spawn(
            "colleague", agent, question, lambda children, text: children.colleague(agent, text), self._result
        )

    def board_post(self, text: str) -> Call:
        return self._spawn("tool", "board_post", text, Children.board_post, self._result)

    def board_read(self) -> Call:
        return self._spawn("tool", "board_read", None, lambda children, _: children.board_read(), self._result)

    def sleep(self, duration: str | float | timedelta) -> Call:
        seconds = parse_duration(duration) if isinstance(duration, str) else duration
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)
        # Its length is left out of the signature, since code often works it out from the time.
        return self._spawn("timer", "sleep", None, lambda children, _: children.timer(seconds), self._result)

    def join(self, calls: Iterable[public.Call], policy: JoinPolicy = "allSettled") -> Awaitable[list[public.Outcome]]:
        if policy not in get_args(JoinPolicy):
            raise ValueError(f"The policy of a join is 'allSettled' or 'failFast', not {policy!r}.")
        numbers = []
        for call in calls:
            if not isinstance(call, Call) or call.execution is not self._execution:
                raise TypeError("ctx.join takes what ctx.delegate, ctx.call and their like return, but not steps.")
            numbers.append(call.number)
        return self._join(numbers, policy)

    def _number(self, signature: str) -> int:
        try:
            is_in_order = asyncio.current_task() is self._execution.task and not self._in_step
        except RuntimeError:
            is_in_order = False
        if not is_in_order:
            raise RuntimeError(OUT_OF_ORDER)
        number = self._execution.number(signature)
        if self._followed:
            self._followed = [run for run in self._followed if run.completed(number, signature)]
        return number

    def _spawn(
        self,
        kind: TaskKind,
        name: str,
        given: object,
        build: Callable[[Children, Any], Awaitable[TaskSpec]],
        result: Callable[[int], Awaitable[Any]],
        background: bool = False,
    ) -> Call:
        # Copied now, because the agent may change its objects before the next commit.
        content = to_json(given, f"What was given to {name}")
        signature = f"{kind} {printable_name(name)} #{hashlib.blake2b(content, digest_size=6).hexdigest()}"
        number = self._number(signature)
        self._execution.spawn(
            Spawn(number, signature, kind, name, lambda children: build(children, from_json(content)), background)
        )
        return Call(self._execution, number, result)

    async def _step(
        self,
        number: int,
        signature: str,
        reused: Entry | None,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        execution, cause = self._execution, None

        async def work() -> Entry:
            nonlocal cause
            if reused:
                return reused
            is_inline = asyncio.current_task() is execution.task
            self._in_step |= is_inline
            try:
                result = await execution.attempt.runtime.call(function, *args, **kwargs)
                return Entry(number, signature, await execution.attempt.store(result, "The step's result"))
            except Exception as error:
                cause = error
                return Entry(number, signature, error=outcomes.failed(execution.attempt, error).error)
            finally:
                self._in_step &= not is_inline

        entry = await execution.step(number, work)
        if entry.error:
            raise TaskFailed(entry.error.code, entry.error.message) from cause
        return await execution.attempt.load(entry.value)

    async def _join(self, numbers: list[int], policy: JoinPolicy) -> list[public.Outcome]:
        await self._execution.wait(numbers, policy)
        ended = map(self._outcome, numbers)
        return [public.Outcome(o.status, await self._execution.attempt.load(o.result), o.error) for o in ended]

    async def _result(self, number: int) -> Any:
        await self._execution.wait((number,), "allSettled")
        outcome = self._outcome(number)
        if outcome.error:
            raise TaskFailed(outcome.error.code, outcome.error.message)
        return await self._execution.attempt.load(outcome.result)

    async def _started(self, number: int) -> int:
        await self._execution.wait((number,), None)
        child = self._execution.journal.children[number]
        if child.refusal:
            raise TaskFailed(child.refusal.code, child.refusal.message)
        return child.id

    async def _answer(self, number: int) -> Any:
        try:
            return await self._result(number)
        except TaskFailed as error:
            if error.code == "expired" and self._agent.ask_user.on_timeout == "fail":
                raise TaskFailed(QUESTION_TIMED_OUT.code, QUESTION_TIMED_OUT.message) from None
            if error.code in ("expired", "rejected"):
                return None
            raise

    def _outcome(self, number: int) -> Outcome:
        outcome = self._execution.journal.outcome_of(number)
        assert outcome
        return outcome
