"""The brief that an agent is given."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import msgspec
from msgspec.structs import force_setattr

from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.file_values import File


class SourceRef(msgspec.Struct, frozen=True):
    source_id: str
    revision: str


class DelegationInput(msgspec.Struct, frozen=True, omit_defaults=True):
    """A brief: one task for an agent. It cannot be changed once made.

    In place of a list, give a lone item for a list of one, or None for an empty list. Each list holds up to 64 items. A
    malformed brief raises `RetinueError` with `invalid`.
    """

    task: str  # What the agent should do. It must not be blank.
    constraints: Sequence[str] = ()  # Rules that the agent is told to follow.
    evidence: Sequence[SourceRef] = ()  # The sources that it gets. Each may be a dict with `source_id` and `revision`.
    deliverable: str | None = None  # What the result should be.
    stop_conditions: Sequence[str] = ()  # When the agent is told to stop.
    data: Any = None  # Structured input, as any JSON value.
    files: Sequence[File] = ()  # Files for the agent. Each may be a dict that `File.from_json` takes.

    def __post_init__(self) -> None:
        if not isinstance(self.task, str) or not self.task.strip():
            _refuse("`task` must be text that is not blank. Say what the agent should do.")
        if not isinstance(self.deliverable, str | None):
            _refuse("`deliverable` must be text, or null.")
        if self.files != ():
            force_setattr(self, "files", tuple(map(File.from_json, _entries("files", self.files))))
        if (self.constraints, self.evidence, self.stop_conditions) == ((), (), ()):
            return
        for field in ("constraints", "stop_conditions"):
            texts = _entries(field, getattr(self, field))
            if not all(isinstance(text, str) for text in texts):
                _refuse(f"Every entry of `{field}` must be text.")
            force_setattr(self, field, texts or ())
        cited = tuple(map(_source_ref, _entries("evidence", self.evidence)))
        ids = [ref.source_id for ref in cited]
        if repeated := next((source for source in ids if ids.count(source) > 1), None):
            _refuse(f"`evidence` cites {repeated[:80]!r} more than once. Keep one revision of it.")
        force_setattr(self, "evidence", cited or ())


def _entries(field: str, value: object) -> tuple[Any, ...]:
    if value is None:
        return ()
    entries = tuple(value) if isinstance(value, list | tuple) else (value,)
    if len(entries) > limits.BRIEF_ENTRIES:
        _refuse(f"`{field}` has {len(entries)} entries, and the limit is {limits.BRIEF_ENTRIES}. Merge some.")
    return entries


def _source_ref(entry: object) -> SourceRef:
    if isinstance(entry, SourceRef):
        entry = msgspec.structs.asdict(entry)
    if (
        not isinstance(entry, Mapping)
        or set(entry) != {"source_id", "revision"}
        or not all(isinstance(value, str) and value.strip() for value in entry.values())
    ):
        _refuse('Every entry of `evidence` must be {"source_id": "...", "revision": "..."}, both as text.')
    return SourceRef(**entry)


def _refuse(message: str) -> NoReturn:
    raise RetinueError("invalid", message)
