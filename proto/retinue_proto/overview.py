"""The request and the reply of the verb that says how the whole system stands."""

from typing import Literal

import msgspec

from retinue_proto.api import ApiRequest
from retinue_proto.reports import Time


class OverviewRequest(ApiRequest, frozen=True):
    since: Time | None = None  # Of the start of the sessions that `ended` counts.


class LimitQueue(msgspec.Struct, frozen=True):
    limit: str  # As `why` names it. Pass it to `sessions.list` as `under`.
    most: int  # 0 while a provider's 429 sets the pace.
    seconds: float  # 0 for a limit on how many run at once.
    sessions: int


class HeldTask(msgspec.Struct, frozen=True):
    session: str
    task: int


class WorkerSummary(msgspec.Struct, frozen=True):
    worker: str  # New at each start.
    instance: str
    # stuck: a task blocks its event loop. stalled: its interpreter stands still. draining: it takes no new work.
    state: Literal["ready", "stuck", "stalled", "draining", "quarantine"]
    busy: int
    slots: int  # 0 unless it takes work.
    tasks: list[HeldTask]  # The first few that it holds.
    lacks: list[int]  # What it cannot run, as places in the overview's `code`.


class Overview(msgspec.Struct, frozen=True):
    live: int  # Sessions that have live tasks.
    waiting: dict[str, int]  # How many of them have a task that waits for each thing, in the words of `why`.
    limits: list[LimitQueue]  # The longest first.
    ended: dict[str, int]  # By status.
    workers: list[WorkerSummary]
    code: list[str]  # What is deployed, and needs a worker that has the project's code.
    labels: list[str]  # Keys that sessions have.
