"""Check a request against the catalog in force, and make the command that starts its session."""

import functools
import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_compiler.attachments import NO_ATTACHMENTS, Attachments
from retinue_compiler.inline_missions import compile_inline, describe_inline
from retinue_core.bus.stores import Stores
from retinue_core.catalog.briefs import Brief, ReadSource, Resolver, brief_again, make_brief, renew_files
from retinue_core.catalog.catalogs import Catalogs, PinnedCatalogs
from retinue_core.catalog.sources import read_source
from retinue_core.errors.suggestions import suggestion
from retinue_core.formats.values import encode, from_json
from retinue_core.missions.describe import describe_mission
from retinue_core.missions.effects import overruled, under_tools_effects
from retinue_core.schemas.validation import check_schema
from retinue_proto import limits, subjects
from retinue_proto.base import RetinueError, Value
from retinue_proto.catalog import Catalog
from retinue_proto.commands import Start
from retinue_proto.file_values import File
from retinue_proto.missions import Mission
from retinue_proto.reports import ForkRequest, Origin, SessionSummary
from retinue_proto.tasks import OWN_MISSION, ROOT_TASK, Cut, Prior, TaskSpec


def fingerprint(kind: str, name: object, input: object, attached: Attachments) -> bytes:
    """Equal for the same request, however its JSON was laid out and whichever way it came in."""
    # A request with no attachments has the fingerprint that format 1 gave it.
    request = (kind, name, input) if attached == NO_ATTACHMENTS else (kind, name, input, attached)
    return hashlib.sha256(msgspec.json.encode(request, order="sorted", enc_hook=_identity)).digest()[:16]


def _identity(file: File) -> tuple[str, str, str]:
    """The same whether its bytes came in the brief or before it."""
    return file.name, file.media_type, file.file_id


class Compiler:
    """Compiles against one catalog."""

    def __init__(self, catalogs: PinnedCatalogs, sources: ReadSource, digest: str, catalog: Catalog) -> None:
        self._blobs = catalogs.blobs
        self._catalogs = catalogs
        self._digest = digest
        self._catalog = catalog
        self._resolver = Resolver(catalog, self._blobs, sources)

    @classmethod
    async def current(cls, stores: Stores, catalogs: Catalogs) -> "Compiler":
        return cls(catalogs, functools.partial(read_source, stores), *await catalogs.current())

    async def delegation(self, session: str, agent: str, brief: Brief, attached: Attachments) -> Start:
        root = await self._resolver.job(agent, brief)
        return self._start(session, fingerprint("delegate", agent, brief.input, attached), self._digest, root, attached)

    async def mission(self, session: str, named: str | dict[str, Any], given: Any, attached: Attachments) -> Start:
        """`named` is the name of a deployed mission, or the definition of an inline one."""
        if isinstance(named, str):
            mission = self.find_mission(named)
            input = await self._mission_input(mission, given)
            name, digest, signature = named, self._digest, ""
        else:
            self._check_inline_is_allowed()
            mission = await compile_inline(named, self._catalog)
            input = await self._mission_input(mission, given)
            name, digest, signature = mission.name, await self._pin_inline(mission), OWN_MISSION
        root = TaskSpec(
            "mission", name, subjects.BUILT_IN_ROUTE, input=input, signature=signature, warnings=overruled(mission)
        )
        return self._start(session, fingerprint("mission", named, given, attached), digest, root, attached)

    async def retry(self, session: str, origin: Origin) -> Start:
        assert origin.root
        latest, forked = origin.family[-1], [prior for prior in origin.root.priors if prior.cut]
        priors = (*(Prior(earlier.session, ROOT_TASK) for earlier in reversed(origin.family)), *forked)
        # Stored with the session, so a repeat must give these bytes in every release.
        same_retry = hashlib.sha256(f"retry {latest.session}".encode()).digest()[:16]
        return replace(await self._again(session, same_retry, origin, latest, priors), line=origin.line)

    async def fork(self, session: str, origin: Origin, request: ForkRequest) -> Start:
        """It is in no thread and no schedule's line."""
        assert origin.root
        forked = next(each for each in origin.family if each.session == request.session)
        redo, has_new_input = (request.redo,) if request.redo else (), request.input is not None
        priors = [Prior(forked.session, ROOT_TASK, Cut(request.at or 0, redo, has_new_input))]
        # No task of an earlier session is known to come before `at`.
        for prior in () if request.at else origin.root.priors[: limits.RETRIES]:
            cut = prior.cut or Cut()
            priors.append(replace(prior, cut=Cut(cut.at, (*cut.redo, *redo), cut.has_new_input or has_new_input)))
        mark = fingerprint("fork", (forked.session, request.at, request.redo), request.input, NO_ATTACHMENTS)
        start = await self._again(session, mark, origin, forked, tuple(priors), request.input)
        return replace(start, root=replace(start.root, past_of=forked.session)) if forked.thread else start

    async def _again(
        self,
        session: str,
        mark: bytes,
        origin: Origin,
        summary: SessionSummary,
        priors: tuple[Prior, ...],
        given: Any = None,
    ) -> Start:
        """The Start of a retry or a fork. It pins the definitions in force now, since a repair is its usual reason."""
        digest, root = self._digest, origin.root
        assert root
        if root.kind == "agent" and given is not None:
            job = await self._resolver.job(root.name, make_brief(given))
        elif root.kind == "agent":
            job = await self._resolver.job(root.name, brief_again(await self._blobs.read(root.input)))
            job = replace(job, input=root.input)
        elif root.signature == OWN_MISSION:
            self._check_inline_is_allowed()
            pinned = await self._catalogs.pinned(origin.catalog)
            inline = under_tools_effects(pinned.missions[root.name], self._catalog)
            digest, job = await self._pin_inline(inline), await self._mission_again(root, inline, given)
        elif root.name in self._catalog.missions:
            job = await self._mission_again(root, self._catalog.missions[root.name], given)
        else:
            raise RetinueError("unknown_mission", f"The mission {root.name!r} is no longer deployed.")
        return Start(
            session,
            mark,
            digest,
            replace(job, priors=priors, past_of=root.past_of),
            self._catalog.limits,
            context=origin.context,
            labels=summary.labels,
            priority=summary.priority,
            signals=origin.signals,
            doubts=origin.doubts,
        )

    async def _mission_again(self, root: TaskSpec, mission: Mission, given: Any) -> TaskSpec:
        if given is None:
            await _check_fit(mission, from_json(await self._blobs.read(root.input)))
        input = root.input if given is None else await self._mission_input(mission, given)
        return replace(root, input=input, warnings=overruled(mission))

    async def _mission_input(self, mission: Mission, given: Any) -> Value:
        check_input_size(len(content := encode(given)))
        await _check_fit(mission, given)
        await renew_files(self._blobs, content)
        return await self._blobs.value(content)

    def _start(self, session: str, mark: bytes, digest: str, root: TaskSpec, attached: Attachments) -> Start:
        start = Start(session, mark, digest, root, self._catalog.limits, line=attached.line)
        return replace(start, context=attached.context_json, labels=attached.labels, priority=attached.priority)

    async def graph(self, named: str | dict[str, Any]) -> dict[str, Any]:
        if isinstance(named, str):
            return describe_mission(self.find_mission(named))
        return await describe_inline(named, self._catalog)

    def _check_inline_is_allowed(self) -> None:
        if not self._catalog.inline_missions:
            fix = "Deploy it under missions/, and start it by its name."
            raise RetinueError(
                "forbidden", f"retinue.yaml has `inline_missions: false`, so no request may bring one. {fix}"
            )

    def find_mission(self, named: str) -> Mission:
        if mission := self._catalog.missions.get(named):
            return mission
        raise RetinueError(
            "unknown_mission", f"There is no mission {named[:80]!r}. {suggestion(named, self._catalog.missions)}"
        )

    async def _pin_inline(self, mission: Mission) -> str:
        """A mission that comes with its request is pinned like any other: in a catalog, here one of its own."""
        own = replace(self._catalog, missions=self._catalog.missions | {mission.name: mission})
        return await self._catalogs.store(own)


async def _check_fit(mission: Mission, given: Any) -> None:
    if misfit := await why_input_misfits(mission.input_schema, given):
        raise RetinueError("invalid", misfit)


async def why_input_misfits(schema: dict[str, Any], given: Any) -> str | None:
    problems = await check_schema(schema, given)
    return f"The input does not fit the mission's inputSchema: {'; '.join(problems)}" if problems else None


def check_input_size(size: int) -> None:
    if size >= limits.MISSION_INPUT_BYTES:
        raise RetinueError(
            "oversized", f"The input is {size} bytes, and must be under {limits.MISSION_INPUT_BYTES}. Send less."
        )
