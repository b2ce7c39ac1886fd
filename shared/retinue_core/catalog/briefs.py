"""Turn a brief into the task of an agent. The compiler does it for a request, and a worker for a child."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from retinue_core.bus.blobs import BlobStore
from retinue_core.catalog.capacity import capacity_of
from retinue_core.errors.suggestions import suggestion
from retinue_core.formats.values import from_json, to_json
from retinue_proto import limits
from retinue_proto.base import RetinueError, Value
from retinue_proto.briefs import DelegationInput, SourceRef
from retinue_proto.capacity import Limit
from retinue_proto.catalog import Agent, Catalog, Revision, Source
from retinue_proto.file_values import File
from retinue_proto.files import file_ids_in
from retinue_proto.tasks import Citation, TaskSpec

_FIELDS = DelegationInput.__struct_fields__
_HOW_TO = "Send a DelegationInput as a JSON object, or the task as plain text."


@dataclass(frozen=True)
class Brief:
    input: DelegationInput
    size: int  # As its sender wrote it, so that a limit means what the sender can measure.


def read_brief(body: bytes) -> Brief:
    """Read a brief from a message: a JSON object, a JSON string, or plain text."""
    _check_size(len(body))
    try:
        text = body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise RetinueError("invalid", f"The brief is not UTF-8 text (byte {error.start}). {_HOW_TO}") from None
    if "\0" in text:
        raise RetinueError("invalid", f"The brief holds a NUL byte, so it is not UTF-8 text. {_HOW_TO}")
    try:
        value = from_json(text)
    except (ValueError, RecursionError) as error:
        # Prose may open with a quotation or a [label], but hardly in these ways.
        opening = "".join(text[:64].split())
        if opening.startswith(("{", "[{", '["', "[[")) or (opening.startswith('"') and text.count('"') == 1):
            raise RetinueError("invalid", f"The brief is broken JSON ({error}). {_HOW_TO}") from None
        if _is_wrapped_brief(text):
            problem = "The brief is JSON inside a code fence or below a comment, so its fields would go unread."
            raise RetinueError("invalid", f"{problem} Send the JSON object alone.") from None
        value = text
    # Text such as `42` or `true` happens to be JSON too.
    return _measured(_as_input(text if isinstance(value, int | float) else value), len(body))


def _is_wrapped_brief(text: str) -> bool:
    first_line, _, rest = text.strip().partition("\n")
    inner = rest.removesuffix("```").strip()
    return first_line.startswith(("```", "//")) and inner.startswith("{") and inner.endswith("}") and '"task"' in inner


def make_brief(value: object) -> Brief:
    """Make a brief from a str, a dict or a DelegationInput."""
    written = to_json(value, "The brief")
    size = len(value.encode()) if isinstance(value, str) else len(written)
    _check_size(size)
    return _measured(_as_input(value), size)


def _measured(brief: DelegationInput, size: int) -> Brief:
    """Files have limits of their own, so one with files is measured without them, in its shortest form."""
    return Brief(brief, len(to_json(replace(brief, files=()))) if brief.files else size)


def _check_size(size: int) -> None:
    if size >= limits.BRIEF_BYTES:
        raise RetinueError(
            "oversized",
            f"The brief is {size} bytes, and must be under {limits.BRIEF_BYTES}. Shorten it, or split the task. "
            "Store a large file with `files.put`, and send its `file_id`.",
        )


def _as_input(value: object) -> DelegationInput:
    if isinstance(value, DelegationInput):
        return value
    if isinstance(value, str):
        return DelegationInput(value)
    if not isinstance(value, Mapping):
        raise RetinueError("invalid", f"The brief is neither text nor an object. {_HOW_TO}")
    for key in value:
        if key not in _FIELDS:
            raise RetinueError("invalid", f"A brief has no field {str(key)[:80]!r}. {suggestion(str(key), _FIELDS)}")
    return DelegationInput(**{"task": "", **value})


def stored_brief(content: bytes) -> DelegationInput:
    return msgspec.json.decode(content, type=DelegationInput, dec_hook=lambda _, file: File.from_json(file))


def brief_again(content: bytes) -> Brief:
    """Read a stored brief. How its sender wrote it is not kept, so it is measured in its shortest form."""
    brief = stored_brief(content)
    return _measured(brief, len(brief.task.encode()) if brief == DelegationInput(brief.task) else len(content))


async def renew_files(blobs: BlobStore, content: bytes) -> None:
    """Keep a prune off the files that a request's JSON names. An id there may be of some other system's file."""

    async def renew(file_id: str) -> None:
        with contextlib.suppress(RetinueError):
            await blobs.keep_file(file_id)

    if named := file_ids_in(content):
        await asyncio.gather(*map(renew, named[: limits.BRIEF_ENTRIES]))


def find_agent(catalog: Catalog, name: str) -> Agent:
    if agent := catalog.agents.get(name):
        return agent
    raise RetinueError("unknown_agent", f"There is no agent {name[:80]!r}. {suggestion(name, catalog.agents)}")


def job_spec(agent: Agent, brief: Value, evidence: tuple[Citation, ...], capacity: tuple[Limit, ...] = ()) -> TaskSpec:
    return TaskSpec(
        "agent",
        agent.name,
        agent.route,
        input=brief,
        abort_handler=agent.runtime == "python",
        delegation=agent.delegation,
        budget=agent.limits,
        evidence=evidence,
        terms=agent.approvals,
        capacity=capacity,
    )


ReadSource = Callable[[str], Awaitable[Source | None]]


class Resolver:
    """Make one for each batch of briefs: it reads each source once."""

    def __init__(self, catalog: Catalog, blobs: BlobStore, read_source: ReadSource) -> None:
        self._catalog = catalog
        self._blobs = blobs
        self._read_source = read_source
        self._sources: dict[str, Source | None] = {}

    async def job(self, name: str, brief: Brief, leads: tuple[str, ...] = ()) -> TaskSpec:
        """`leads` are the agents above the new one. Raises the refusal, if there is one."""
        agent = find_agent(self._catalog, name)
        evidence = tuple([await self._pin(ref, name) for ref in brief.input.evidence])
        size = brief.size + sum(citation.text.size for citation in evidence)
        if size > (limit := self._size_limit(leads or (name,))):
            raise RetinueError(
                "oversized",
                f"The brief and its evidence are {size} bytes, and delegation_max_bytes is {limit}. "
                "Send less, or raise that limit on the lead.",
            )
        given = brief.input
        if given.files:
            given = replace(given, files=[await self._kept(file) for file in given.files])
        if given.data is not None:
            await renew_files(self._blobs, to_json(given.data))
        stored = await self._blobs.value(to_json(given))
        return job_spec(agent, stored, evidence, capacity_of(self._catalog, agent, leads))

    async def _kept(self, file: File) -> File:
        try:
            return File.from_json(file.to_json() | {"size": await self._blobs.keep_file(file.file_id)})
        except RetinueError as error:
            raise RetinueError(error.code, f"The brief's file {file.name!r}: {error.message}") from None

    def _size_limit(self, leads: tuple[str, ...]) -> int:
        own = (agent.delegation_max_bytes for lead in leads if (agent := self._catalog.agents.get(lead)))
        fallback = self._catalog.delegation_max_bytes or limits.DEFAULT_DELEGATION_BYTES
        return min(filter(None, own), default=fallback)

    async def _pin(self, ref: SourceRef, agent: str) -> Citation:
        if ref.source_id not in self._sources:
            self._sources[ref.source_id] = await self._read_source(ref.source_id)
        source = self._sources[ref.source_id]
        visible = {
            name: revision
            for name, revision in (source.revisions.items() if source else ())
            if revision.allowed_agents is None or agent in revision.allowed_agents
        }
        # A source that the agent may not see reads the same as one that does not exist.
        if not visible:
            raise RetinueError(
                "missing", f"There is no source {ref.source_id[:80]!r} that {agent} may see. Leave it out, or add it."
            )
        assert source
        cited = visible.get(ref.revision)
        if cited and not _why_unsound(source, cited):
            return Citation(ref.source_id, ref.revision, cited.text)
        sound = [name for name, revision in visible.items() if not _why_unsound(source, revision)]
        fix = f"Cite one of: {', '.join(sound[-5:])}." if sound else "Deploy a new revision."
        if cited:
            why = _why_unsound(source, cited)
            raise RetinueError("stale", f"Revision {ref.revision!r} of {ref.source_id!r} {why}. {fix}")
        raise RetinueError("stale", f"{ref.source_id!r} has no revision {ref.revision[:80]!r}. {fix}")


def _why_unsound(source: Source, revision: Revision) -> str | None:
    if revision.disputed:
        return "is disputed: the project has other text for it than is stored"
    return "came from a client, and the source is locked" if source.locked and revision.from_client else None
