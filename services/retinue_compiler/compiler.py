"""Check a request against the catalog in force, and make the command that starts its session."""

import hashlib
from typing import Any

import msgspec
from msgspec.structs import replace

from retinue_compiler.attachments import NO_ATTACHMENTS, Attachments
from retinue_compiler.own_missions import compile_own, describe_own
from retinue_core.bus.stores import Stores
from retinue_core.catalog.briefs import Brief, Resolver, brief_again, renew_files
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.sources import read_source
from retinue_core.errors.suggestions import suggestion
from retinue_core.formats.values import encode, from_json
from retinue_core.missions.describe import describe_mission
from retinue_core.missions.effects import overruled, under_tools_effects
from retinue_core.schemas.validation import check_schema
from retinue_proto import limits, subjects
from retinue_proto.base import RetinueError
from retinue_proto.catalog import Catalog
from retinue_proto.commands import Start
from retinue_proto.file_values import File
from retinue_proto.missions import Mission
from retinue_proto.reports import Origin
from retinue_proto.tasks import OWN_MISSION, ROOT_TASK, Prior, TaskSpec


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

    def __init__(self, stores: Stores, catalogs: Catalogs, digest: str, catalog: Catalog) -> None:
        self._stores = stores
        self._catalogs = catalogs
        self._digest = digest
        self._catalog = catalog
        self._resolver = Resolver(catalog, stores.blobs, lambda source: read_source(stores, source))

    @classmethod
    async def current(cls, stores: Stores, catalogs: Catalogs) -> "Compiler":
        return cls(stores, catalogs, *await catalogs.current())

    async def delegation(self, session: str, agent: str, brief: Brief, attached: Attachments) -> Start:
        root = await self._resolver.job(agent, brief)
        return self._start(session, fingerprint("delegate", agent, brief.input, attached), self._digest, root, attached)

    async def mission(self, session: str, named: str | dict[str, Any], given: Any, attached: Attachments) -> Start:
        content = encode(given)
        check_input_size(len(content))
        mission = self.find_mission(named) if isinstance(named, str) else await compile_own(named, self._catalog)
        if misfit := await why_input_misfits(mission.input_schema, given):
            raise RetinueError("invalid", misfit)
        name, digest, origin = named, self._digest, ""
        if not isinstance(name, str):
            name, digest, origin = mission.name, await self._pin_own(mission), OWN_MISSION
        await renew_files(self._stores.blobs, content)
        input = await self._stores.blobs.value(content)
        root = TaskSpec(
            "mission", name, subjects.BUILT_IN_ROUTE, input=input, signature=origin, warnings=overruled(mission)
        )
        return self._start(session, fingerprint("mission", named, given, attached), digest, root, attached)

    async def retry(self, session: str, origin: Origin) -> Start:
        """It is checked against the definitions in force now, and pins them: a repair is the usual reason to retry."""
        digest, root, latest = self._digest, origin.root, origin.family[-1]
        assert root
        content = await self._stores.blobs.read(root.input)
        if root.kind == "agent":
            root = replace(await self._resolver.job(root.name, brief_again(content)), input=root.input)
        elif root.signature == OWN_MISSION:
            own = under_tools_effects((await self._catalogs.pinned(origin.catalog)).missions[root.name], self._catalog)
            digest, root = await self._pin_own(own), replace(root, warnings=overruled(own))
        elif root.name not in self._catalog.missions:
            raise RetinueError("unknown_mission", f"The mission {root.name!r} is no longer deployed.")
        elif misfit := await why_input_misfits(self._catalog.missions[root.name].input_schema, from_json(content)):
            raise RetinueError("invalid", misfit)
        root = replace(root, priors=tuple(Prior(earlier.session, ROOT_TASK) for earlier in reversed(origin.family)))
        # Stored with the session, so a repeat must give these bytes in every release.
        same_retry = hashlib.sha256(f"retry {latest.session}".encode()).digest()[:16]
        start = Start(session, same_retry, digest, root, self._catalog.limits)
        start = replace(start, context=origin.context, labels=latest.labels, priority=latest.priority)
        return replace(start, line=origin.line, signals=origin.signals, doubts=origin.doubts)

    def _start(self, session: str, mark: bytes, digest: str, root: TaskSpec, attached: Attachments) -> Start:
        start = Start(session, mark, digest, root, self._catalog.limits, line=attached.line)
        return replace(start, context=attached.context_json, labels=attached.labels, priority=attached.priority)

    async def graph(self, named: str | dict[str, Any]) -> dict[str, Any]:
        if isinstance(named, str):
            return describe_mission(self.find_mission(named))
        return await describe_own(named, self._catalog)

    def find_mission(self, named: str) -> Mission:
        if mission := self._catalog.missions.get(named):
            return mission
        raise RetinueError(
            "unknown_mission", f"There is no mission {named[:80]!r}. {suggestion(named, self._catalog.missions)}"
        )

    async def _pin_own(self, mission: Mission) -> str:
        """A mission that comes with its request is pinned like any other: in a catalog, here one of its own."""
        own = replace(self._catalog, missions=self._catalog.missions | {mission.name: mission})
        return (await self._catalogs.store(own)).digest


async def why_input_misfits(schema: dict[str, Any], given: Any) -> str | None:
    problems = await check_schema(schema, given)
    return f"The input does not fit the mission's inputSchema: {'; '.join(problems)}" if problems else None


def check_input_size(size: int) -> None:
    if size >= limits.MISSION_INPUT_BYTES:
        raise RetinueError(
            "oversized", f"The input is {size} bytes, and must be under {limits.MISSION_INPUT_BYTES}. Send less."
        )
