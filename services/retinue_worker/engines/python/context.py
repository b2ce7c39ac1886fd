"""`retinue.Context`, on top of a Replay."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any, TypeVar, get_args

from retinue import context as public
from retinue.context import Evidence, TaskFailed
from retinue_core.catalog.briefs import make_brief
from retinue_core.errors.messages import problem_of
from retinue_core.formats.durations import parse_duration
from retinue_core.formats.values import from_json, to_json
from retinue_proto.base import JoinPolicy, Outcome, RetinueError, TaskKind, Value
from retinue_proto.briefs import DelegationInput
from retinue_proto.catalog import Agent
from retinue_proto.file_values import RECORDER, File
from retinue_proto.tasks import Entry, TaskSpec
from retinue_proto.threads import ThreadMessage
from retinue_worker.durable import children, outcomes
from retinue_worker.durable.children import QUESTION_TIMED_OUT, printable_name
from retinue_worker.durable.job import Job
from retinue_worker.durable.replay import RACE, Spawn
from retinue_worker.engines.python.arguments import Given, given_arguments, given_value
from retinue_worker.engines.python.calls import AS_JSON, Call, Step
from retinue_worker.engines.python.replay import FILE, AgentReplay
from retinue_worker.tools import board, toolbox
from retinue_worker.tools.call import tool_task

OUT_OF_ORDER = (
    "Call `ctx` only from the agent's own coroutine, never from a step, a thread or another asyncio task: "
    "a replay could not repeat their order. To run calls side by side, make them first, then `await ctx.join(calls)`."
)
CANCELLED = (
    "The agent cancelled its wait for a call or a step, as asyncio.timeout does, and a replay could not repeat that. "
    'Use `await ctx.first([call, ctx.sleep("1m")])`, give the tool a `timeout`, or put the timeout inside the step.'
)


_NOTHING = given_value(None, "")

T = TypeVar("T")


class AgentContext(public.Context):
    def __init__(
        self, replay: AgentReplay, agent: Agent, evidence: tuple[Evidence, ...], history: list[ThreadMessage]
    ) -> None:
        self._replay = replay
        self._agent = agent
        self._evidence = evidence
        self._history: list[dict[str, Any]] = from_json(to_json(history)) if history else []
        self._receiving: dict[int, str] = {}  # The name that each `receive` is for, until its result has been read.
        self._unread: dict[int, Call] = {}  # Those of them that took a signal, but lost a race.
        self._in_step = False
        self._has_cancelled = False  # From then on, the agent is on a path that its record does not explain.

    @property
    def session(self) -> str:
        return self._replay.job.session

    @property
    def context(self) -> Mapping[str, Any]:
        return self._replay.job.context

    @property
    def labels(self) -> Mapping[str, str]:
        return dict(self._replay.job.labels)

    @property
    def evidence(self) -> Sequence[Evidence]:
        return self._evidence

    @property
    def history(self) -> Sequence[Mapping[str, Any]]:
        return self._history

    def changed(self, name: str) -> bool:
        if not isinstance(name, str) or not name or printable_name(name) != name:
            raise TypeError('Give ctx.changed a short name for the change, as in ctx.changed("fraud-check").')
        self._check_order()
        return self._replay.changed(name)

    def step(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Step:
        if not callable(function):
            raise TypeError("Give ctx.step the function and its arguments, as in ctx.step(load, path); do not call it.")
        named = function.func if isinstance(function, functools.partial) else function
        signature = f"step {getattr(named, '__name__', type(named).__name__)}"
        return Step(functools.partial(self._step, self._number(signature), signature, function, args, kwargs))

    def call(self, tool: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Call:
        registry = self._replay.job.registry
        name = tool if isinstance(tool, str) else registry.name_of_tool(tool)
        if name is None:
            raise TypeError(
                f"{getattr(tool, '__name__', tool)!r} is not a tool. Decorate it with @app.tool, or use ctx.step."
            )
        code = registry.tools.get(name)
        if args and (code is None or code.runtime != "python"):
            raise TypeError(f"Give the arguments of {name} by name.")
        given = given_arguments(kwargs, code, args, self._replay.has_next_child)
        return self._spawn("tool", name, given, lambda job, x: tool_task(job, name, x))

    def delegate(
        self, agent: str, brief: str | Mapping[str, Any] | DelegationInput, *, background: bool = False
    ) -> Call:
        if not isinstance(agent, str):
            raise TypeError('Give ctx.delegate the name of the agent, as in ctx.delegate("reviewer", task).')
        given = given_value(brief, agent)
        return self._spawn("agent", agent, given, lambda j, x: children.delegation(j, agent, make_brief(x)), background)

    def ask_user(self, question: str) -> Call:
        call = self._spawn("question", "ask_user", given_value(question, "ask_user"), children.question)
        return Call(self._replay, call.number, self._answer)

    def ask_colleague(self, agent: str, question: str) -> Call:
        given = given_value(question, agent)
        return self._spawn("colleague", agent, given, lambda job, text: children.colleague(job, agent, text))

    def board_post(self, text: str) -> Call:
        return self._spawn("tool", "board_post", given_value(text, "board_post"), board.post_task)

    def board_read(self) -> Call:
        return self._spawn("tool", "board_read", _NOTHING, lambda job, _: board.read_task(job))

    def sleep(self, duration: str | float | timedelta) -> Call:
        seconds = _seconds(duration)
        # Its length is left out of the signature, since code often works it out from the time.
        return self._spawn("timer", "sleep", _NOTHING, lambda _, __: children.timer(seconds))

    def receive(self, name: str, timeout: str | float | timedelta | None = None) -> Call:
        if not isinstance(name, str):
            raise TypeError('Give ctx.receive the name of the signal, as in ctx.receive("shipped").')
        seconds = None if timeout is None else _seconds(timeout)
        for number in self._unread:
            if self._receiving[number] == name:
                return replace(self._unread.pop(number), shape=AS_JSON)
        call = self._spawn("signal", name, _NOTHING, lambda job, _: toolbox.signal_task(job, name, seconds))
        self._receiving[call.number] = name
        return call

    def join(
        self, calls: Iterable[public.TypedCall[Any]], policy: JoinPolicy = "allSettled"
    ) -> Awaitable[list[public.Outcome]]:
        if policy not in get_args(JoinPolicy):
            raise ValueError(f"The policy of a join is 'allSettled' or 'failFast', not {policy!r}.")
        return self._join(self._own(calls, "join"), policy)

    def first(self, calls: Iterable[public.TypedCall[Any]]) -> Awaitable[tuple[int, public.Outcome]]:
        if not (own := self._own(calls, "first")):
            raise ValueError("ctx.first needs at least one call.")
        signature = f"{RACE}{len(own)}"
        return self._first(self._number(signature), signature, own)

    async def run(self, function: Callable[..., Any], brief: DelegationInput) -> Any:
        """Run the agent's function. If it has cancelled a wait, it fails, since no replay could repeat its result."""
        RECORDER.set(self._file)
        try:
            result = await self._replay.job.run(function, self, brief)
        except Exception as error:
            if isinstance(error, TimeoutError):
                self._check_path()
            elif self._has_cancelled and (problem := problem_of(error)).message != CANCELLED:
                raise RetinueError(problem.code, f"{problem.message} {CANCELLED}") from error
            raise
        self._check_path()
        return result

    def _check_path(self) -> None:
        if self._has_cancelled:
            raise RetinueError("not_durable", CANCELLED)

    async def _awaiting(self, recorded: Awaitable[T]) -> T:
        try:
            return await recorded
        except asyncio.CancelledError:
            self._has_cancelled |= _is_cancelling() and not self._replay.is_stopping
            raise

    def _own(self, calls: Iterable[object], method: str) -> list[Call]:
        calls = list(calls)
        own = [call for call in calls if isinstance(call, Call) and call.replay is self._replay]
        if len(own) < len(calls):
            raise TypeError(f"ctx.{method} takes what ctx.delegate, ctx.call and their like return, but not steps.")
        return own

    def _file(self, read: Callable[[], File]) -> File:
        return self._replay.file(self._number(FILE), read) if self._is_in_order() else read()

    def _is_in_order(self) -> bool:
        try:
            return asyncio.current_task() is self._replay.task and not self._in_step
        except RuntimeError:
            return False

    def _check_order(self) -> None:
        if not self._is_in_order():
            raise RuntimeError(OUT_OF_ORDER)
        self._check_path()

    def _number(self, signature: str, former: str | None = None) -> int:
        self._check_order()
        return self._replay.number(signature, former)

    def _spawn(
        self,
        kind: TaskKind,
        name: str,
        given: Given,
        build: Callable[[Job, Any], Awaitable[TaskSpec]],
        background: bool = False,
    ) -> Call:
        def spec(job: Job) -> Awaitable[TaskSpec]:
            if given.refusal:
                raise given.refusal
            asked = functools.partial(job.store, given.form, "The arguments")
            return children.or_refusal(kind, name, lambda: build(job, given.form), asked)

        signature, former = (f"{kind} {printable_name(name)} #{each}" for each in (given.digest, given.former_digest))
        number = self._number(signature, former if former != signature else None)
        self._replay.spawn(Spawn(number, signature, kind, name, spec, background))
        return Call(self._replay, number, self._started if background else self._result)

    async def _step(
        self,
        number: int,
        signature: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        shapes: list[Any],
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

        entry = await self._awaiting(replay.step(number, work))
        if entry.error:
            raise TaskFailed(entry.error.code, entry.error.message) from cause
        return await self._read(entry.value, shapes[-1])

    async def _join(self, calls: list[Call], policy: JoinPolicy) -> list[public.Outcome]:
        await self._awaiting(self._replay.wait([call.number for call in calls], policy))
        return [await self._outcome(call) for call in calls]

    async def _first(self, number: int, signature: str, calls: list[Call]) -> tuple[int, public.Outcome]:
        numbers = tuple(call.number for call in calls)
        place = numbers.index(await self._awaiting(self._replay.race(number, signature, numbers)))
        for call in calls:
            if call.number in self._receiving and not self._replay.child(call.number)[1].error:
                self._unread[call.number] = call
        return place, await self._outcome(calls[place])

    def _heard(self, call: Call) -> Outcome:
        self._receiving.pop(call.number, None)
        self._unread.pop(call.number, None)
        return self._replay.child(call.number)[1]

    async def _outcome(self, call: Call) -> public.Outcome:
        outcome = self._heard(call)
        try:
            result = await self._read(outcome.result, AS_JSON if outcome.error else call.shape)
        except TaskFailed as misfit:
            return public.Outcome("failed", None, misfit.problem)
        return public.Outcome(outcome.status, result, outcome.error)

    async def _result(self, call: Call) -> Any:
        await self._awaiting(self._replay.wait((call.number,), "allSettled"))
        outcome = self._heard(call)
        if outcome.error:
            raise TaskFailed(outcome.error.code, outcome.error.message)
        return await self._read(outcome.result, call.shape)

    async def _started(self, call: Call) -> int:
        await self._awaiting(self._replay.wait((call.number,), None))
        child = self._replay.journal.children[call.number]
        if child.refusal:
            raise TaskFailed(child.refusal.code, child.refusal.message)
        return child.id

    async def _answer(self, call: Call) -> Any:
        try:
            return await self._result(call)
        except TaskFailed as error:
            if error.code == "expired" and self._agent.ask_user.on_timeout == "fail":
                raise TaskFailed(QUESTION_TIMED_OUT.code, QUESTION_TIMED_OUT.message) from None
            if error.code in ("expired", "rejected"):
                return None
            raise

    async def _read(self, value: Value, shape: Any) -> Any:
        if shape is AS_JSON:
            return await self._replay.job.load(value)
        from retinue_core.formats.typed_values import decode_result  # It imports pydantic, which is slow.

        try:
            return decode_result(await self._replay.job.blobs.read(value), shape)
        except RetinueError as error:
            raise TaskFailed(error.code, error.message) from None


def _seconds(duration: str | float | timedelta) -> float:
    seconds = parse_duration(duration) if isinstance(duration, str) else duration
    return seconds.total_seconds() if isinstance(seconds, timedelta) else float(seconds)


def _is_cancelling() -> bool:
    """A function of its own, since a frame that holds its own task makes a cycle with that task's exception."""
    return (task := asyncio.current_task()) is not None and task.cancelling() > 0
