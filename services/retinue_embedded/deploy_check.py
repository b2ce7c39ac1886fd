"""Try each live task of a running system on new code, and stop before anything that is not in its record.

The kernel folds a session's commits and says what a worker would be granted. The real engines then replay that, through
a link that always has to ask before a step may start, and that ends the attempt when it is asked.
"""

import asyncio
import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from retinue_core.bus.calls import ask
from retinue_core.bus.stores import Stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.deploys import code_of
from retinue_core.formats.values import from_json
from retinue_core.project.registry import Registry
from retinue_core.schemas.validation import schema_problems
from retinue_embedded.blobs import MemoryBlobs
from retinue_embedded.worker import clients_of_a_worker
from retinue_proto import codec, verbs
from retinue_proto.catalog import Catalog
from retinue_proto.commands import Command, Release, Step, Verdict
from retinue_proto.events import Commit
from retinue_proto.reports import CommitsRequest, LiveRequest
from retinue_proto.subjects import BUILT_IN_ROUTE
from retinue_proto.work import AttemptId
from retinue_scheduler.kernel.apply import apply
from retinue_scheduler.kernel.attempts import grant_of
from retinue_scheduler.kernel.state import Session, State, Task
from retinue_worker.durable.attempt import Attempt, Interrupted
from retinue_worker.durable.job import Job
from retinue_worker.durable.runtime import Runtime
from retinue_worker.host.link import ReadingLink
from retinue_worker.host.routing import routes_of, run_attempt
from retinue_worker.tools.functions import block_if_changed
from retinue_worker.tools.resources import Resources

SESSIONS_AT_ONCE = 32
REPLAY_SECONDS = 60.0


class Blocked(msgspec.Struct, frozen=True, order=True):
    session: str
    task: int
    name: str
    reason: str


@dataclass
class Findings:
    sessions: int = 0
    blocked: list[Blocked] = field(default_factory=list)
    missing: Counter[str] = field(default_factory=Counter)  # How many sessions have pinned code that would be gone.


class _DryLink(ReadingLink):
    def __init__(self, stores: Stores) -> None:
        super().__init__(stores)
        self.blobs = MemoryBlobs(behind=stores.blobs)
        self.last_words: dict[tuple[str, int], Release | Step] = {}

    def ask(self, command: Command, expects_more: bool = False) -> NoReturn:
        if isinstance(command, Release | Step):
            self.last_words.setdefault((command.session, command.task), command)
        raise Interrupted

    def tell(self, command: Command, is_urgent: bool = True) -> asyncio.Future[None]:
        if not isinstance(command, Release):
            self.ask(command)
        self.last_words.setdefault((command.session, command.task), command)
        return asyncio.Future()

    def has_lapsed_since(self, moment: float) -> bool:
        return True

    def _ignore(self, _: object, /) -> None:
        pass

    hurry = announce = log = _ignore


async def check_live_sessions(
    stores: Stores, project: Path, registry: Registry, own: Catalog, after: Catalog
) -> Findings:
    """`own` are the project's definitions. The rest of those deployed `after` it are some other worker's."""
    link = _DryLink(stores)
    async with clients_of_a_worker(project) as clients:
        resources = Resources(registry.resources)
        runtime = Runtime("deploy check", link, registry, ThreadPoolExecutor(), (resources, *clients))
        check = _Check(stores, link, runtime, {*routes_of(registry), *code_of(after).keys() - code_of(own).keys()})
        try:
            await check.run()
        finally:
            await resources.close()
    check.findings.blocked.sort()
    return check.findings


class _Check:
    def __init__(self, stores: Stores, link: _DryLink, runtime: Runtime, served: set[str]) -> None:
        self.findings = Findings()
        self._bus, self._catalogs, self._link, self._runtime = stores.bus, Catalogs(stores), link, runtime
        self._own, self._served = set(routes_of(runtime.registry)), served

    async def run(self) -> None:
        async def take_turns() -> None:
            for session in sessions:
                await self._check(session)

        after = ""
        while live := await ask(self._bus, verbs.SESSIONS_LIVE, LiveRequest(after)):
            sessions, after = iter(live), live[-1]
            await asyncio.gather(*(take_turns() for _ in range(SESSIONS_AT_ONCE)))

    async def _check(self, id: str) -> None:
        if (session := await self._fold(id)) is None:
            return  # It has closed meanwhile.
        self.findings.sessions += 1
        pinned = await self._catalogs.pinned(session.catalog)
        code = code_of(pinned)
        self.findings.missing.update(name for route, name in code.items() if route not in self._served)
        for task in session.tasks.values():
            spec, reason = task.spec, None
            if task.outcome or task.abort_requested or spec.route in ("", BUILT_IN_ROUTE):
                continue
            if spec.route not in self._served:
                reason = f"It needs {code.get(spec.route, 'code')}, which the new code lacks."
            elif spec.route in self._own and (spec.kind == "tool" or (_is_replayed(pinned, task) and task.steps)):
                reason = await self._try(session, task)
            if reason:
                self.findings.blocked.append(Blocked(id, task.id, spec.name, reason))

    async def _fold(self, id: str) -> Session | None:
        state, seq, is_whole = State(), 0, False
        while not is_whole:
            page = await ask(self._bus, verbs.SESSION_COMMITS, CommitsRequest(id, seq))
            for commit in codec.unpack(page.commits, list[Commit]):
                apply(state, commit)
                seq = commit.seq
            is_whole = seq >= page.latest
        return state.find(id)

    async def _try(self, session: Session, task: Task) -> str | None:
        grant = grant_of(session, task)
        if task.awaited:
            grant = replace(grant, awaited=(), until_first=False)
        attempt = Attempt(self._runtime, AttemptId(session.id, task.id, task.attempt + 1))
        attempt.begin(Verdict(grant=grant, seq=session.seq))
        running = asyncio.create_task(_check_call(attempt) if task.spec.kind == "tool" else run_attempt(attempt))
        is_late = bool((await asyncio.wait([running], timeout=REPLAY_SECONDS))[1])
        running.cancel()
        match self._link.last_words.pop((session.id, task.id), None):
            case _ if is_late:
                return f"Its replay did not end within {REPLAY_SECONDS:g} s."
            case Release(cause="blocked", reason=reason):
                return reason
            case Step(outcome=outcome) if outcome and outcome.error and (task.awaited or outcome.status == "faulted"):
                return f"It fails before it gets to where it waits. {outcome.error.message}"
        return running.result()


def _is_replayed(pinned: Catalog, task: Task) -> bool:
    agent = pinned.agents.get(task.spec.name)
    return task.spec.kind == "agent" and agent is not None and agent.runtime != "model"


async def _check_call(attempt: Attempt) -> None:
    job = await Job.open(attempt)
    code, arguments = job.registry.tools[job.spec.name], from_json(await job.blobs.read(job.spec.input))
    with contextlib.suppress(Interrupted):
        block_if_changed(job, job.catalog.tools[code.name], code, not schema_problems(code.parameters(), arguments))
