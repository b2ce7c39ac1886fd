"""Asks the services whether they are ready, and answers for the whole system."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

from retinue_proto import limits
from retinue_proto.base import RetinueError

PATHS = ("/healthz", "/readyz", "/targets")
_TARGET = re.compile(r"([\w-]+)=([\w.-]+):(\d{1,5})")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class SystemHealth:
    namespace: str
    services: dict[str, Address]

    async def unready(self) -> list[str]:
        answers = await asyncio.gather(*map(service_is_ready, self.services.values()))
        return [name for name, ready in zip(self.services, answers, strict=True) if not ready]

    async def answer(self, path: str) -> tuple[HTTPStatus, object]:
        match path:
            case "/healthz":
                return HTTPStatus.OK, {"healthy": True}
            case "/readyz":
                unready = await self.unready()
                status = HTTPStatus.SERVICE_UNAVAILABLE if unready else HTTPStatus.OK
                return status, {"ready": not unready, "waiting_for": unready}
            case "/targets":
                return HTTPStatus.OK, [
                    {"targets": [str(address)], "labels": {"service": service_of(name), "namespace": self.namespace}}
                    for name, address in self.services.items()
                ]
        return HTTPStatus.NOT_FOUND, {"error": {"code": "missing", "message": "Try /healthz, /readyz or /targets."}}


def worker_name(number: int) -> str:
    return "worker" if number == 1 else f"worker-{number}"


def service_of(name: str) -> str:
    """Which service the process of that name runs."""
    return "worker" if re.fullmatch(r"worker-\d+", name) else name


def write_targets(services: Mapping[str, Address]) -> str:
    return ",".join(f"{name}={address}" for name, address in services.items())


def read_targets(text: str) -> dict[str, Address]:
    services = {}
    for target in text.replace(",", " ").split():
        if not (match := _TARGET.fullmatch(target)) or int(match[3]) > 65535:
            raise RetinueError("invalid", f"RETINUE_CONSOLE_TARGETS: {target!r} is not like scheduler=10.0.0.5:9100.")
        services[match[1]] = Address(match[2], int(match[3]))
    return services


async def service_is_ready(address: Address) -> bool:
    import httpx2

    try:
        # It is plain HTTP, so `verify=False` only spares each probe the loading of certificates.
        async with asyncio.timeout(limits.PROBE_TIMEOUT), httpx2.AsyncClient(trust_env=False, verify=False) as http:
            return (await http.get(f"http://{address}/readyz")).status_code == HTTPStatus.OK
    except (httpx2.HTTPError, httpx2.InvalidURL, TimeoutError):
        return False
