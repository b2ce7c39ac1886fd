"""`retinue.testing.run`."""

import asyncio
import contextlib
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from retinue.app import App
from retinue.client import Brief
from retinue.testing.scripted import Script, ScriptedModelServer, ScriptedRequest
from retinue_approvals.checks import decision_of
from retinue_approvals.inbox import InboxItem
from retinue_approvals.replies import shown
from retinue_compiler.attachments import attach
from retinue_core.bus.waits import wait_at_most
from retinue_core.catalog.briefs import make_brief
from retinue_core.catalog.sources import ProjectSource
from retinue_core.formats.values import from_json, to_json
from retinue_embedded import project as projects
from retinue_embedded.people import People, by_tool_name, decide
from retinue_embedded.system import EmbeddedSystem
from retinue_embedded.worker import clients_of_a_worker
from retinue_projection.records import TaskRecord
from retinue_proto import events as ev
from retinue_proto.api import OpenRequest, Result
from retinue_proto.base import OutcomeStatus, Problem, RetinueError
from retinue_proto.catalog import OWNER, Revision, Source
from retinue_proto.commands import Decide, Send
from retinue_proto.logs import LogRecord
from retinue_proto.subjects import check_signal_name
from retinue_proto.tasks import Signal

SESSION = "test"


class Call(msgspec.Struct, frozen=True):
    """One call of a tool, in a `Run`. A call that a rule denied, or whose arguments did not fit, is `refused`."""

    tool: str
    args: dict[str, Any]  # As a person may have edited them.
    status: OutcomeStatus | Literal["refused"]
    result: Any
    error: Problem | None


class Run(Result, frozen=True):
    """What `run` returns: the session's result, and what happened on the way."""

    calls: list[Call] = []  # The tool calls, in the order in which they were asked for.
    requests: list[OpenRequest] = []  # The inbox requests that opened.
    model_requests: list[ScriptedRequest] = []  # What the scripted model server was sent.
    logs: list[LogRecord] = []  # Tracebacks, and what the tools and agents logged.
    seconds: float = 0.0  # How long the run would have taken if the clock had not skipped.


def run(
    app: App,
    agent: str,
    brief: Brief,
    *,
    tools: projects.Tools | None = None,
    model: Script | ScriptedModelServer | None = None,
    people: People = None,
    signals: Mapping[str, Any] | None = None,
    context: dict[str, Any] | None = None,
    labels: dict[str, str] | None = None,
    project: str | os.PathLike[str] | None = None,
) -> Run | Any:
    """Run an agent or a mission to its end, in this process and with no broker. In an async test, await it.

    `tools` maps a tool to its stand-in: a function, an exception to raise, or a result. `model` is a script for the
    scripted model server. `people` decides each request: "approve", a list, a dict by tool, or a function of the
    request. `signals` are sent at the start. `context` and `labels` go with the request. `project` is the project's
    directory, if that is not where app.py is. Whenever nothing runs, the clock skips to the next timer or deadline.
    """

    async def running() -> Run:
        with tempfile.TemporaryDirectory(prefix="retinue-") as scratch:
            directory = Path(project or projects.directory_of(app) or scratch)
            loaded, registry = projects.load(app, directory, tools or {})
            people_by_name = by_tool_name(people, registry, loaded.catalog)
            with projects.scripted(loaded.catalog, model) as (catalog, model_requests):
                async with (
                    clients_of_a_worker(directory) as clients,
                    EmbeddedSystem.open(Path(scratch), catalog, registry, *clients) as system,
                ):
                    await _store(system, loaded.sources)
                    await _start(system, agent, brief, signals or {}, context, labels)
                    ended = await _Runner(system, people_by_name).run()
        return msgspec.structs.replace(ended, model_requests=model_requests)

    if not isinstance(app, App) or not isinstance(agent, str):
        raise TypeError('Give the project\'s `app` and the name of an agent, as in run(app, "greeter", "world").')
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        return running()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:  # Which leaves the thread's own loop set.
        return runner.run(running())


async def _store(system: EmbeddedSystem, sources: list[ProjectSource]) -> None:
    for each in sources:
        allowed = None if each.allowed_agents is None else tuple(each.allowed_agents)
        source = system.sources.setdefault(each.source_id, Source(each.source_id, {}))
        source.revisions[each.revision] = Revision(await system.blobs.put(each.text.encode()), allowed)


async def _start(
    system: EmbeddedSystem,
    name: str,
    brief: Brief,
    signals: Mapping[str, Any],
    context: dict[str, Any] | None,
    labels: dict[str, str] | None,
) -> None:
    compiler, attached = await system.compiler(), attach(context, labels, None)
    if name in system.catalog.missions and name not in system.catalog.agents:
        system.send(await compiler.mission(SESSION, name, from_json(to_json(brief)), attached))
    else:
        system.send(await compiler.delegation(SESSION, name, make_brief(brief), attached))
    for signal, value in signals.items():
        check_signal_name(signal)
        system.send(Send(SESSION, Signal(signal, await system.blobs.value(to_json(value))), signal))


class _Runner:
    def __init__(self, system: EmbeddedSystem, people: People) -> None:
        self._system, self._people = system, people
        self._requests: list[OpenRequest] = []
        self._commits_seen = 0

    async def run(self) -> Run:
        system, view, began = self._system, self._system.views[SESSION], self._system.now
        while True:
            await self._ask_people()
            is_running, due, moment = system.dispatch(), system.next_due, time.monotonic()
            if is_running:  # Time passes meanwhile, so that a timer can win against a slow tool.
                await (system.changed.wait() if due is None else wait_at_most(due - system.now, system.changed))
                system.set_clock(system.now + time.monotonic() - moment)
            elif view.is_closed:
                return await self._report(system.now - began)
            elif due is None:
                raise RetinueError("stuck", " ".join(filter(None, map(_why_stuck, view.records.values()))))
            else:
                system.set_clock(max(due, system.now))

    async def _ask_people(self) -> None:
        system = self._system
        while self._commits_seen < len(system.commits):
            commit, self._commits_seen = system.commits[self._commits_seen], self._commits_seen + 1
            specs = {event.task: event.spec for event in commit.events if isinstance(event, ev.TaskCreated)}
            for opening in (event for event in commit.events if isinstance(event, ev.RequestOpened)):
                item = InboxItem.opened(commit, opening, specs[opening.task], 0)
                request = msgspec.json.decode(to_json(await shown(item, system.blobs)), type=OpenRequest)
                asked = await decide(self._people, request, len(self._requests))
                self._requests.append(request)
                if asked:
                    decision = await decision_of(asked, OWNER, item, system.catalog, system.catalogs)
                    system.send(Decide(SESSION, opening.task, decision))

    async def _report(self, seconds: float) -> Run:
        system, read = self._system, self._system.blobs.read
        ending, events = await system.history.ending(SESSION), [e for each in system.commits for e in each.events]
        assert ending and ending.outcome
        outcomes = {event.task: event.outcome for event in events if isinstance(event, ev.OutcomeReached)}
        calls = []
        for event in events:
            if isinstance(event, ev.TaskRefused) and event.spec.kind == "tool":
                args = from_json(await read(event.spec.input))
                calls.append(
                    Call(event.spec.name, args if isinstance(args, dict) else {}, "refused", None, event.problem)
                )
            elif isinstance(event, ev.TaskCreated) and event.spec.kind == "tool":
                spec, outcome = event.spec, outcomes[event.task]
                args, result = from_json(await read(outcome.edited_args or spec.input)), await read(outcome.result)
                calls.append(Call(spec.name, args, outcome.status, from_json(result), outcome.error))
        outcome = ending.outcome
        ended = SESSION, outcome.status, from_json(await read(outcome.result)), outcome.error, ending.usage
        return Run(*ended, calls, self._requests, [], system.logged, seconds)


def _why_stuck(task: TaskRecord) -> str | None:
    if task.kind == "signal":
        return f"It waits for the signal {task.name!r}. Send one, as in run(..., signals={{{task.name!r}: 1}})."
    return task.blocked
