"""Requests and replies of the verbs that say what there is to run, and what it has cost."""

from typing import Annotated, Any, Literal

import msgspec

from retinue_proto.api import ApiRequest
from retinue_proto.base import Usage
from retinue_proto.reports import Time

LABEL_PREFIX = "label:"  # Before any label's key, and needed for one that is called `agent` or `model`.


class SpendRequest(ApiRequest, frozen=True):
    by: str  # `agent`, `model` or a label's key.
    since: Time | None = None  # Of a session's start, as in `sessions.list`.
    until: Time | None = None
    every: Annotated[int, msgspec.Meta(ge=1, le=2**31)] | None = None  # The seconds of a bucket, from `since` on.


class Unpriced(msgspec.Struct, frozen=True):
    """The part of a usage that its `cost_usd` leaves out."""

    requests: int
    total_tokens: int
    models: tuple[str, ...]


class SpendRow(msgspec.Struct, frozen=True):
    key: str | None  # None: sessions without the label, or what no model used.
    usage: Usage
    unpriced: Unpriced


class SpendBucket(msgspec.Struct, frozen=True):
    start: str
    rows: list[SpendRow]  # Of the report's first few keys, in its order. One with no key has all the rest.


class SpendReport(msgspec.Struct, frozen=True):
    by: str
    rows: list[SpendRow]  # The costliest first, and last the one with no key.
    total: SpendRow
    is_cut: bool  # There were more keys than a page holds. The total counts them all.
    buckets: list[SpendBucket] = []  # Oldest first, and only those in which something was spent.


class AgentSummary(msgspec.Struct, frozen=True):
    name: str
    description: str
    runtime: Literal["python", "model", "openai-agents", "pydantic-ai"]
    input_schema: dict[str, Any]  # A brief's.
    output_schema: dict[str, Any] | None
    exposed: bool = False  # MCP and A2A offer it.


class MissionSummary(msgspec.Struct, frozen=True):
    name: str
    description: str  # Its goal, with the placeholders unfilled.
    input_schema: dict[str, Any]
    returns_schema: dict[str, Any]
    exposed: bool = False


class AgentList(msgspec.Struct, frozen=True):
    agents: list[AgentSummary]
    missions: list[MissionSummary]
