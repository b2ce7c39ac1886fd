"""Asks the processes whether they are ready, and answers for the whole system over HTTP."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from retinue_proto import limits

_NO_ANSWER = (OSError, TimeoutError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


async def broker_answers(address: Address, name: str) -> bool:
    """A broker greets clients once JetStream is up. Its name shows that no other server took the port."""
    return name.encode() in await _exchange(address, b"", until=b"\r\n")


async def service_is_ready(address: Address) -> bool:
    head = await _exchange(address, b"GET /readyz HTTP/1.0\r\n\r\n", until=b"\r\n\r\n")
    return head.split()[1:2] == [b"200"]


@dataclass(frozen=True)
class SystemHealth:
    namespace: str
    services: dict[str, Address]

    async def unready(self) -> list[str]:
        answers = await asyncio.gather(*map(service_is_ready, self.services.values()))
        return [name for name, ready in zip(self.services, answers, strict=True) if not ready]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Python 3.11 logs a traceback for a connection handler that is cancelled.
        with suppress(*_NO_ANSWER, ValueError, asyncio.CancelledError):
            head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), limits.PROBE_TIMEOUT)
            method, target, _ = head.split(maxsplit=2)
            status, content = await self._answer(target.partition(b"?")[0])
            body = json.dumps(content).encode() + b"\n"
            writer.write(
                f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
                f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode()
                + (b"" if method == b"HEAD" else body)
            )
        writer.close()

    async def _answer(self, path: bytes) -> tuple[HTTPStatus, object]:
        match path:
            case b"/healthz":
                return HTTPStatus.OK, {"healthy": True}
            case b"/readyz":
                unready = await self.unready()
                status = HTTPStatus.SERVICE_UNAVAILABLE if unready else HTTPStatus.OK
                return status, {"ready": not unready, "waiting_for": unready}
            case b"/targets":
                return HTTPStatus.OK, [
                    {"targets": [str(address)], "labels": {"service": name, "namespace": self.namespace}}
                    for name, address in self.services.items()
                ]
        return HTTPStatus.NOT_FOUND, {"error": {"code": "missing", "message": "Try /healthz, /readyz or /targets."}}


async def _exchange(address: Address, request: bytes, until: bytes) -> bytes:
    with suppress(*_NO_ANSWER):
        async with asyncio.timeout(limits.PROBE_TIMEOUT):
            reader, writer = await asyncio.open_connection(address.host, address.port)
            try:
                writer.write(request)
                answer = await reader.readuntil(until)
                if request:
                    await reader.read()  # A service logs a traceback if its reader leaves early.
                return answer
            finally:
                writer.close()
    return b""
