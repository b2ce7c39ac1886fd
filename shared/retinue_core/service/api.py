"""Serve `<namespace>.api.<verb>` as a NATS service, with JSON in and out."""

import asyncio
import logging
import sqlite3
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any, TypeVar

import msgspec
import nats.micro
from nats.micro.request import ERROR_CODE_HEADER, ERROR_HEADER, Request
from nats.micro.service import Service as MicroService

from retinue_core.bus.readers import LogWentBackwards
from retinue_core.service.lifecycle import Service
from retinue_proto import limits
from retinue_proto.api import ErrorReply
from retinue_proto.base import Problem, RetinueError
from retinue_proto.codec import NewerFormat
from retinue_proto.traces import traceparent_of

CALL_SECONDS = 8.0
_STATUSES = {"internal": "500", "unavailable": "503", "overloaded": "503"}
# Of the call being served. Each call runs in a task of its own.
CALLER_TRACE: ContextVar[str | None] = ContextVar("traceparent")
CALL_BYTES: ContextVar[int] = ContextVar("bytes")

T = TypeVar("T")
log = logging.getLogger(__name__)
_encode = msgspec.json.Encoder().encode


class Api:
    def __init__(self, service: Service, registration: MicroService) -> None:
        self._service = service
        self._registration = registration
        self._calls = 0

    @classmethod
    async def register(cls, service: Service, name: str) -> "Api":
        release = ".".join(version("retinue").split(".")[:3])
        namespace = service.settings.namespace
        return cls(service, await nats.micro.add_service(service.bus.nats, name=f"{namespace}-{name}", version=release))

    async def serve(self, verb: str, shape: type[T], handle: Callable[[T], Awaitable[object]]) -> None:
        decode = msgspec.json.Decoder(shape).decode

        async def answer(body: bytes) -> object:
            try:
                request = decode(body or b"{}")
            except (ValueError, RecursionError) as error:
                fields = ", ".join(getattr(shape, "__struct_fields__", ()))
                raise RetinueError("invalid", f"{error}. `{verb}` takes a JSON object with: {fields}.") from None
            async with asyncio.timeout(CALL_SECONDS):
                return await handle(request)

        async def accept(request: Request) -> None:
            # nats-py runs one callback at a time, and a call may wait for a commit.
            if self._calls >= limits.CONCURRENT_CALLS:
                return await self._reply(request, ErrorReply(Problem("unavailable", "Too many calls. Try again.")))
            try:
                self._service.tasks.create_task(call := self._call(verb, request, answer))
            except RuntimeError:  # nats-py would answer it with an empty body.
                call.close()
                return await self._reply(request, ErrorReply(Problem("unavailable", "The service is stopping.")))
            self._calls += 1
            return None

        subject = self._service.bus.names.api(verb)
        await self._registration.add_endpoint(name=verb.replace(".", "-"), subject=subject, handler=accept)

    async def _call(self, verb: str, request: Request, answer: Callable[[bytes], Awaitable[Any]]) -> None:
        CALLER_TRACE.set(traceparent_of(request.headers))
        CALL_BYTES.set(len(request.data))
        try:
            reply = await answer(request.data)
        except RetinueError as error:
            reply = ErrorReply(error.problem)
        except TimeoutError:
            reply = ErrorReply(
                Problem("unavailable", f"`{verb}` was not confirmed in time. It may still take effect. Try again.")
            )
        except sqlite3.DatabaseError:
            log.exception("a call could not read the database", extra={"verb": verb})
            reply = ErrorReply(Problem("unavailable", "The service cannot read its database just now. Try again."))
        except (NewerFormat, LogWentBackwards):
            raise
        except Exception:
            log.exception("a call failed", extra={"verb": verb})
            reply = ErrorReply(Problem("internal", f"`{verb}` met a fault. The service's log has the details."))
        finally:
            self._calls -= 1
        await self._reply(request, reply)

    async def _reply(self, request: Request, reply: object) -> None:
        bus, subject = self._service.bus, request._msg.reply
        if bus.names.may_reply_to(subject):
            await bus.publish(subject, _encode(reply), headers=_error_headers(reply))


def _error_headers(reply: object) -> dict[str, str] | None:
    """By which a client of NATS services knows a failure. The message, which may quote the caller, is in the body."""
    if not isinstance(reply, ErrorReply):
        return None
    code = reply.error.code
    return {ERROR_HEADER: code, ERROR_CODE_HEADER: _STATUSES.get(code, "400")}
