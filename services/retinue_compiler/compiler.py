"""Check a request against the catalog in force, and make the command that starts its session."""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_core.bus.stores import Stores
from retinue_core.catalog.briefs import Brief, Resolver, find_agent, job_spec
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.sources import read_source
from retinue_core.errors.suggestions import suggestion
from retinue_core.formats.values import to_json
from retinue_core.schemas.validation import schema_problems
from retinue_proto import limits, subjects
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog
from retinue_proto.commands import Start
from retinue_proto.missions import Mission
from retinue_proto.reports import Origin
from retinue_proto.tasks import OWN_MISSION, ROOT_TASK, Prior, TaskSpec


def fingerprint(*request: object) -> bytes:
    """Equal for the same request, however its JSON was laid out and whichever way it came in."""
    return hashlib.sha256(msgspec.json.encode(request, order="sorted")).digest()[:16]


class Compiler:
    """Compiles against one catalog."""

    def __init__(self, stores: Stores, catalogs: Catalogs, digest: str, catalog: Catalog) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._digest = digest
        self._catalog = catalog
        self._resolver = Resolver(catalog, stores.blobs, lambda source: read_source(stores, source))

    @classmethod
    async def current(cls, stores: Stores, catalogs: Catalogs) -> "Compiler":
        return cls(stores, catalogs, *await catalogs.current())

    async def delegation(self, session: str, agent: str, brief: Brief) -> Start:
        root = await self._resolver.job(agent, brief)
        return Start(session, fingerprint("delegate", agent, brief.input), self._digest, root, self._catalog.limits)

    async def mission(self, session: str, named: str | dict[str, Any], given: Any) -> Start:
        mission = self.find_mission(named)
        content = to_json(given, "The input")
        check_input_size(len(content))
        if misfit := why_input_misfits(mission, given):
            raise RetinueError("invalid", misfit)
        name, digest, origin = named, self._digest, ""
        if not isinstance(name, str):
            name, digest, origin = mission.name, await self._pin_own(mission), OWN_MISSION
        root = TaskSpec(
            "mission", name, subjects.BUILT_IN_ROUTE, input=await self._stores.blobs.value(content), signature=origin
        )
        return Start(session, fingerprint("mission", named, given), digest, root, self._catalog.limits)

    async def retry(self, session: str, root: TaskSpec, pinned: str) -> Start:
        """The new session pins the definitions in force now, since repairing those is the usual reason to retry."""
        digest = self._digest
        if root.kind == "agent":
            job = job_spec(find_agent(self._catalog, root.name), root.input, root.evidence)
            root = replace(job, priors=root.priors)
        elif root.signature == OWN_MISSION:
            digest = await self._pin_own((await self._catalogs.pinned(pinned)).missions[root.name])
        elif root.name not in self._catalog.missions:
            raise RetinueError("unknown_mission", f"The mission {root.name!r} is no longer deployed.")
        # Stored with the session, so a repeat must give these bytes in every release.
        same_retry = hashlib.sha256(f"retry {root.priors[0].session}".encode()).digest()[:16]
        return Start(session, same_retry, digest, root, self._catalog.limits)

    def find_mission(self, named: str | dict[str, Any]) -> Mission:
        if not isinstance(named, str):
            # Imported on first use: it brings in pydantic, which would slow every start.
            from retinue_core.missions.compiler import compile_mission

            return compile_mission(named, self._catalog)
        if mission := self._catalog.missions.get(named):
            return mission
        raise RetinueError(
            "unknown_mission", f"There is no mission {named[:80]!r}. {suggestion(named, self._catalog.missions)}"
        )

    async def _pin_own(self, mission: Mission) -> str:
        """A mission that comes with its request is pinned like any other: in a catalog, here one of its own."""
        own = replace(self._catalog, missions=self._catalog.missions | {mission.name: mission})
        return (await self._catalogs.store(own)).digest


def root_to_retry(origin: Origin) -> TaskSpec:
    """The session's root task, with that session as its newest prior."""
    old, root = origin.summary, origin.root
    if old.live_tasks:
        mistake = f"Session {old.session} still has live tasks. Abort it first."
    elif old.status == "completed":
        mistake = f"Session {old.session} completed, so nothing is left to retry."
    elif old.status == "refused" or root is None:
        mistake = f"Session {old.session} was refused, and ran nothing. Correct the request and send it again."
    elif len(root.priors) >= limits.RETRIES:
        mistake = f"This request has been retried {limits.RETRIES} times. Send it anew."
    else:
        return replace(root, priors=(Prior(old.session, ROOT_TASK), *root.priors))
    raise RetinueError("invalid", mistake)


def why_input_misfits(mission: Mission, given: Any) -> str | None:
    problems = schema_problems(mission.input_schema, given)
    return f"The input does not fit the mission's inputSchema: {'; '.join(problems)}" if problems else None


def check_input_size(size: int) -> None:
    if size >= limits.MISSION_INPUT_BYTES:
        raise RetinueError(
            "oversized", f"The input is {size} bytes, and must be under {limits.MISSION_INPUT_BYTES}. Send less."
        )
