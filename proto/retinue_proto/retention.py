"""Checkpoints, and what `prune` and the services say to each other."""

import msgspec

from retinue_proto.base import Blob, Message


class Checkpoint(Message, frozen=True):
    """A partition's state or a service's database, as of the COMMITS sequence `position`."""

    position: int
    parts: tuple[Blob, ...]


class Pruning(Message, frozen=True):
    """How far pruning has gone. Both only rise."""

    closed_before: float = 0.0  # Sessions that closed before this time are forgotten.
    floor: int = 0  # COMMITS may have gaps up to this sequence. Whoever is behind it starts from a checkpoint.


class CheckpointTaken(Message, frozen=True):
    position: int
    digests: tuple[str, ...] = ()  # Every blob that the database still refers to.
    forgotten_sessions: int = 0
    unreported_since: float | None = None  # A value written since then may be named by a step that is yet to come.


class PruneReport(msgspec.Struct, frozen=True):
    sessions: int
    values: int
    freed_bytes: int  # On the broker, counting one copy. New checkpoints take some back.
