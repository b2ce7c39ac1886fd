"""`retinue.Context`, on top of a Replay."""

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
from retinue_proto.base import JoinPolicy, TaskKind
from retinue_proto.briefs import DelegationInput
from retinue_proto.catalog import Agent
from retinue_proto.tasks import Entry, TaskSpec
from retinue_worker.durable import children, outcomes
from retinue_worker.durable.children import QUESTION_TIMED_OUT, printable_name
from retinue_worker.durable.job import Job
from retinue_worker.durable.replay import Replay, Spawn
from retinue_worker.tools import board
from retinue_worker.tools.call import tool_task

OUT_OF_ORDER = (
    "Call `ctx` only from the agent's own coroutine, never from a step, a thread or another asyncio task: "
    "a replay could not repeat their order. To run calls side by side, make them first, then `await ctx.join(calls)`."
)


class Call:
    def __init__(self, replay: Replay, number: int, result: Callable[[int], Awaitable[Any]]) -> None:
        self.replay = replay
        self.number = number
        self._result = result

    def __await__(self) -> Generator[Any, None, Any]:
        return self._result(self.number).__await__()


class AgentContext(public.Context):
    def __init__(self, replay: Replay, agent: Agent, evidence: tuple[Evidence, ...]) -> None:
        self._replay = replay
        self._agent = agent
        self._evidence = evidence
        self._in_step = False

    @property
    def session(self) -> str:
        return self._replay.job.session

    @property
    def evidence(self) -> Sequence[Evidence]:
        return self._evidence

    def step(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Awaitable[Any]:
        if not callable(function):
            raise TypeError("Give ctx.step the function and its arguments, as in ctx.step(load, path); do not call it.")
        named = function.func if isinstance(function, functools.partial) else function
        signature = f"step {getattr(named, '__name__', type(named).__name__)}"
        return self._step(self._number(signature), signature, function, args, kwargs)

    def call(self, tool: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Call:
        tools = self._replay.job.registry.tools
        name = tool if isinstance(tool, str) else next((c.name for c in tools.values() if c.function == tool), None)
        if name is None:
            raise TypeError(
                f"{getattr(tool, '__name__', tool)!r} is not a tool. Decorate it with @app.tool, or use ctx.step."
            )
        if args:
            if name not in tools:
                raise TypeError(f"Give the arguments of {name} by name.")
            kwargs = dict(inspect.signature(tools[name].function).bind_partial(*args, **kwargs).arguments)
        return self._spawn("tool", name, kwargs, lambda job, given: tool_task(job, name, given), self._result)

    def delegate(
        self, agent: str, brief: str | Mapping[str, Any] | DelegationInput, *, background: bool = False
    ) -> Call:
        if not isinstance(agent, str):
            raise TypeError('Give ctx.delegate the name of the agent, as in ctx.delegate("reviewer", task).')

        result = self._started if background else self._result
        return self._spawn(
            "agent",
            agent,
            brief,
            lambda job, given: children.delegation(job, agent, make_brief(given)),
            result,
            background,
        )

    def ask_user(self, question: str) -> Call:
        return self._spawn("question", "ask_user", question, children.question, self._answer)

    def ask_colleague(self, agent: str, question: str) -> Call:
        return self._spawn(
            "colleague", agent, question, lambda job, text: children.colleague(job, agent, text), self._result
        )

    def board_post(self, text: str) -> Call:
        return self._spawn("tool", "board_post", text, board.post_task, self._result)

    def board_read(self) -> Call:
        return self._spawn("tool", "board_read", None, lambda job, _: board.read_task(job), self._result)

    def sleep(self, duration: str | float | timedelta) -> Call:
        seconds = parse_duration(duration) if isinstance(duration, str) else duration
        seconds = seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)
        # Its length is left out of the signature, since code often works it out from the time.
        return self._spawn("timer", "sleep", None, lambda _, __: children.timer(seconds), self._result)

    def join(self, calls: Iterable[public.Call], policy: JoinPolicy = "allSettled") -> Awaitable[list[public.Outcome]]:
        if policy not in get_args(JoinPolicy):
            raise ValueError(f"The policy of a join is 'allSettled' or 'failFast', not {policy!r}.")
        numbers = []
        for call in calls:
            if not isinstance(call, Call) or call.replay is not self._replay:
                raise TypeError("ctx.join takes what ctx.delegate, ctx.call and their like return, but not steps.")
            numbers.append(call.number)
        return self._join(numbers, policy)

    def _number(self, signature: str) -> int:
        try:
            is_in_order = asyncio.current_task() is self._replay.task and not self._in_step
        except RuntimeError:
            is_in_order = False
        if not is_in_order:
            raise RuntimeError(OUT_OF_ORDER)
        return self._replay.number(signature)

    def _spawn(
        self,
        kind: TaskKind,
        name: str,
        given: object,
        build: Callable[[Job, Any], Awaitable[TaskSpec]],
        result: Callable[[int], Awaitable[Any]],
        background: bool = False,
    ) -> Call:
        # Copied now, because the agent may change its objects before the next commit.
        content = to_json(given, f"What was given to {name}")
        signature = f"{kind} {printable_name(name)} #{hashlib.blake2b(content, digest_size=6).hexdigest()}"
        number = self._number(signature)
        self._replay.spawn(Spawn(number, signature, kind, name, lambda job: build(job, from_json(content)), background))
        return Call(self._replay, number, result)

    async def _step(
        self,
        number: int,
        signature: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        replay, cause = self._replay, None

        async def work() -> Entry:
            nonlocal cause
            is_inline = asyncio.current_task() is replay.task
            self._in_step |= is_inline
            try:
                result = await replay.job.run(function, *args, **kwargs)
                return Entry(number, signature, await replay.job.store(result, "The step's result"))
            except Exception as error:
                cause = error
                return Entry(number, signature, error=outcomes.failed(replay.job, error).error)
            finally:
                self._in_step &= not is_inline

        entry = await replay.step(number, work)
        if entry.error:
            raise TaskFailed(entry.error.code, entry.error.message) from cause
        return await replay.job.load(entry.value)

    async def _join(self, numbers: list[int], policy: JoinPolicy) -> list[public.Outcome]:
        await self._replay.wait(numbers, policy)
        ended = (self._replay.child(number)[1] for number in numbers)
        return [public.Outcome(o.status, await self._replay.job.load(o.result), o.error) for o in ended]

    async def _result(self, number: int) -> Any:
        await self._replay.wait((number,), "allSettled")
        _, outcome = self._replay.child(number)
        if outcome.error:
            raise TaskFailed(outcome.error.code, outcome.error.message)
        return await self._replay.job.load(outcome.result)

    async def _started(self, number: int) -> int:
        await self._replay.wait((number,), None)
        child = self._replay.journal.children[number]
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
