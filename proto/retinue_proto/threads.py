"""Requests and replies of the verbs of threads. Times are RFC 3339, in UTC."""

from typing import Annotated, Literal

import msgspec

from retinue_proto import limits
from retinue_proto.api import ApiRequest


class ThreadRequest(ApiRequest, frozen=True):
    thread: str
    token: str
    after: str | None = None


class ThreadsRequest(ApiRequest, frozen=True):
    before: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=limits.PAGE_ITEMS)] = 50
    token: str | None = None  # It is checked, if given.
    prefix: str = ""  # Of their names.


class ThreadName(ApiRequest, frozen=True):
    thread: str
    token: str | None = None  # Likewise.


class MessageCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str  # As the model wrote them.


class ThreadMessage(msgspec.Struct, frozen=True, omit_defaults=True):
    role: Literal["user", "assistant", "tool"]
    content: str
    session: str
    tool_calls: tuple[MessageCall, ...] = ()
    # Of a tool's result.
    tool_call_id: str | None = None
    name: str | None = None
    is_error: bool = False


class ThreadPage(msgspec.Struct, frozen=True):
    thread: str
    agent: str  # That has the conversation, after any hand-offs.
    messages: list[ThreadMessage]
    cursor: str | None  # Of the last message, if the page has any: pass it as `after` for later ones.
    live: str | None  # The session whose turn it is.


class ThreadSummary(msgspec.Struct, frozen=True):
    thread: str
    agent: str
    turns: int
    started: str
    updated: str
    latest: str  # The session of its latest turn.
    is_live: bool
    agents: tuple[str, ...]  # That have had the conversation. A message may be addressed to any of them.
    started_by: str | None = None  # Who started its first turn.


class ThreadList(msgspec.Struct, frozen=True):
    threads: list[ThreadSummary]
    cursor: str | None


class Deleted(msgspec.Struct, frozen=True):
    thread: str
