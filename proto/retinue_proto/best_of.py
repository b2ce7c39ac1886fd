"""Run several candidates and keep the best. Both an agent's definition and a mission's node can ask for it."""

from retinue_proto.base import Message


class BestOf(Message, frozen=True):
    n: int
    models: tuple[str, ...] = ()  # Candidates take these in turn. Empty: the agent's own model.
    judge: str | None = None  # An agent's name or, failing that, a model's.
    rubric: str = ""
    grader: str | None = None
