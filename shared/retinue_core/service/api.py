"""Serve the verbs that the table gives a service, with JSON in and out."""

import asyncio
import bisect
import functools
import inspect
import logging
import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, NamedTuple, TypeVar

import msgspec
import nats.micro
from cachetools import TTLCache
from nats.aio.msg import Msg
from nats.micro.request import ERROR_CODE_HEADER, ERROR_HEADER
from nats.micro.service import EndpointStats

from retinue_core.auth.tokens import token_holder
from retinue_core.bounds.json_size import decoded_size
from retinue_core.bus import seals
from retinue_core.bus.blobs import ACTING_FOR
from retinue_core.bus.readers import LogWentBackwards
from retinue_core.service import callers
from retinue_core.service.lifecycle import Service
from retinue_core.service.room import REPLY_ROOM, Room, Rooms
from retinue_proto import limits
from retinue_proto.api import ErrorReply
from retinue_proto.base import Problem, RetinueError
from retinue_proto.codec import NewerFormat
from retinue_proto.subjects import SEAL_HEADER
from retinue_proto.traces import traceparent_of
from retinue_proto.verbs import VERBS, Owner, Reply, Request, Verb

CALL_SECONDS = 8.0
_STATUSES = {"internal": "500", "unavailable": "503", "overloaded": "503"}
_BAD_KEY = Problem("invalid", f"{SEAL_HEADER} must be a Fernet key: 32 bytes, in URL-safe base64.")
# Of the call being served. Each call runs in a task of its own.
CALLER_TRACE: ContextVar[str | None] = ContextVar("traceparent")
CALL_BYTES: ContextVar[int] = ContextVar("bytes")

T = TypeVar("T")
# A method that answers a verb. Raw is for a reply that another service has already encoded.
Handler = Callable[[T, Request], Awaitable[Reply | msgspec.Raw]]
log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder().encode


class _Endpoint(NamedTuple):
    handle: Callable[[Any], Awaitable[object]]
    verb: Verb[Any, Any]


def handles(verb: Verb[Request, Reply]) -> Callable[[Handler[T, Request, Reply]], Handler[T, Request, Reply]]:
    """Mark a method for `serve_verbs`."""

    def mark(method: Handler[T, Request, Reply]) -> Handler[T, Request, Reply]:
        vars(method)["handles"] = verb
        return method

    return mark


async def serve_verbs(service: Service, name: Owner, *handlers: object) -> None:
    """Serve the marked methods of `handlers`, which must be exactly one for each of this service's verbs."""
    methods = (method for each in handlers for _, method in inspect.getmembers(each, inspect.ismethod))
    endpoints = [_Endpoint(method, method.handles) for method in methods if hasattr(method, "handles")]
    handled = Counter(endpoint.verb.name for endpoint in endpoints)
    owned = Counter(verb.name for verb in VERBS.values() if verb.service == name)
    if handled != owned:
        missing, extra = [*owned - handled], [*handled - owned]
        raise LookupError(f"The {name} needs one handler for each of its verbs. Missing: {missing}. Extra: {extra}.")
    bus, server, release = service.bus, _Server(service), ".".join(version("retinue").split(".")[:3])
    registration = await nats.micro.add_service(
        bus.nats, name=f"{bus.names.namespace}-{name}", version=release, stats_handler=server.complete_stats
    )
    for endpoint in endpoints:
        verb, subject = endpoint.verb, endpoint.verb.subject(bus.names)
        if verb.access == "services":  # Left out of what `$SRV` lists.
            await bus.subscribe(subject, functools.partial(server.accept, endpoint), queue=name)
        else:
            accept = functools.partial(server.accept_public, endpoint)
            await registration.add_endpoint(name=verb.name.replace(".", "-"), subject=subject, handler=accept)


@dataclass
class _Tally:
    errors: int = 0
    last_error: str = ""  # Only its code, since anyone can read it.
    nanoseconds: int = 0


class _Server:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._calls: Counter[str] = Counter()  # By verb, so that a flood of one spares the rest.
        self._bodies: Counter[int] = Counter()  # The bytes of those calls, by `_size_class`.
        self._requests, self._replies = Rooms(), Rooms()
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)  # By subject.
        self._holders: TTLCache[str, str] = TTLCache(1024, limits.TOKEN_RECHECK)

    def complete_stats(self, stats: EndpointStats) -> None:
        """nats-py sees only that a call was accepted."""
        tally = self._tallies[stats.subject]
        stats.num_errors, stats.last_error, stats.processing_time = tally.errors, tally.last_error, tally.nanoseconds
        stats.average_processing_time = tally.nanoseconds // max(stats.num_requests, 1)

    async def accept_public(self, endpoint: _Endpoint, request: nats.micro.request.Request) -> None:
        await self.accept(endpoint, request._msg)

    async def accept(self, endpoint: _Endpoint, message: Msg) -> None:
        # nats-py runs one callback at a time, and a call may wait for a commit.
        size_class = _size_class(message)
        is_full = size_class and self._bodies[size_class] > limits.WAITING_REQUEST_BYTES
        if is_full or self._calls[endpoint.verb.name] >= limits.CONCURRENT_CALLS:
            return await self._reply(message, Problem("unavailable", "Too many calls. Try again."))
        try:
            self._service.tasks.create_task(call := self._call(endpoint, message))
        except RuntimeError:  # nats-py would answer it with an empty body.
            call.close()
            return await self._reply(message, Problem("unavailable", "The service is stopping."))
        self._calls[endpoint.verb.name] += 1
        self._bodies[size_class] += len(message.data)
        return None

    async def _call(self, endpoint: _Endpoint, message: Msg) -> None:
        CALLER_TRACE.set(traceparent_of(message.headers))
        CALL_BYTES.set(len(message.data))
        callers.CALL.set(message)
        began = time.perf_counter_ns()
        try:
            async with AsyncExitStack() as held:
                key = (message.headers or {}).get(SEAL_HEADER)
                if key and not seals.is_key(key):
                    await self._reply(message, _BAD_KEY)
                else:
                    await self._reply(message, await self._answer(endpoint, message.data, held), key)
        finally:
            self._calls[endpoint.verb.name] -= 1
            self._bodies[_size_class(message)] -= len(message.data)
            self._tallies[message.subject].nanoseconds += time.perf_counter_ns() - began

    async def _answer(self, endpoint: _Endpoint, body: bytes, held: AsyncExitStack) -> object:
        verb = endpoint.verb.name
        try:
            async with asyncio.timeout(CALL_SECONDS):
                if len(body) > limits.KIB:
                    size = decoded_size(body)
                    await Room(self._requests, held, verb, size.bit_length()).grow_to(size)
                request = _decode(endpoint.verb, body)
                if token := callers.token_of_call():
                    ACTING_FOR.set(await self._holder(token))
                REPLY_ROOM.set(Room(self._replies, held, verb, getattr(request, "session", None)))
                return await endpoint.handle(request)
        except RetinueError as error:
            return error.problem
        except TimeoutError:
            return Problem("unavailable", f"`{verb}` was not confirmed in time. It may still take effect. Try again.")
        except sqlite3.DatabaseError:
            log.exception("a call could not read the database", extra={"verb": verb})
            return Problem("unavailable", "The service cannot read its database just now. Try again.")
        except (NewerFormat, LogWentBackwards):
            raise
        except Exception:
            log.exception("a call failed", extra={"verb": verb})
            return Problem("internal", f"`{verb}` met a fault. The service's log has the details.")

    async def _holder(self, token: str) -> str:
        """This only records who made a call, so an unknown or revoked token counts as no token."""
        if (person := self._holders.get(token)) is None:
            person = self._holders[token] = await token_holder(self._service.stores, token) or ""
        return person

    async def _reply(self, message: Msg, reply: object, key: str | None = None) -> None:
        headers = None
        if isinstance(reply, Problem):
            tally = self._tallies[message.subject]
            tally.errors, tally.last_error = tally.errors + 1, reply.code
            # A client of NATS services knows a failure by these. Its message may quote the caller, so is in the body.
            headers = {ERROR_HEADER: reply.code, ERROR_CODE_HEADER: _STATUSES.get(reply.code, "400")}
            reply = ErrorReply(reply)
        if self._service.bus.names.may_reply_to(message.reply):
            body = seals.seal(key, _encode(reply)) if key else _encode(reply)
            await self._service.bus.publish(message.reply, body, headers=headers)


def _size_class(message: Msg) -> int:
    return bisect.bisect((limits.SMALL_CALL_BYTES // 8, limits.LARGE_CALL_BYTES // 2), len(message.data))


def _decode(verb: Verb[Request, Reply], body: bytes) -> Request:
    try:
        return msgspec.json.decode(body or b"{}", type=verb.request)
    except (ValueError, RecursionError) as error:
        fields = ", ".join(verb.request.__struct_fields__)
        raise RetinueError(
            "invalid", f"{str(error)[: limits.ERROR_CHARACTERS]}. `{verb.name}` takes a JSON object with: {fields}."
        ) from None
