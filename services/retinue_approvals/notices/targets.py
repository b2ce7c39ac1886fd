"""Where notices go. A secret or a Slack address stays in its target: no name, error or log line holds one."""

import asyncio
import base64
import contextlib
import hashlib
import os
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

import msgspec
import standardwebhooks

from retinue_approvals.notices.wording import slack_message
from retinue_core.bus.clock import broker_clock
from retinue_core.bus.connection import REQUEST_TIMEOUT, TRANSIENT, Bus
from retinue_core.errors.messages import safe_message
from retinue_core.formats.fields import is_web_address, rfc3339
from retinue_proto import limits
from retinue_proto.api import Notice
from retinue_proto.catalog import Slack, Webhook

if TYPE_CHECKING:
    import httpx2

SECRET_PREFIX = "whsec_"
REASON_BYTES = 300
REASON_SECONDS = 1.0


class Undelivered(Exception):
    def __init__(self, reason: str, retry_after: float = 0.0, is_gone: bool = False) -> None:
        super().__init__(reason)
        self.is_gone = is_gone  # The receiver wants no more notices.
        self.retry_after = retry_after


class Unusable(Exception):
    """The environment lacks what a target needs."""


class Target(Protocol):
    name: str  # For logs and metrics, and the key of its progress.
    reaches_people: bool

    async def send(self, notice: Notice, key: str, at: float) -> None:
        """`key` is the same for every try of one notice. Raises Undelivered."""

    async def confirm(self) -> None:
        """Raises Undelivered unless all that was sent has arrived. Over HTTP, `send` already knows."""
        return


class InboxSubject(Target):
    name = "inbox"
    reaches_people = False

    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def send(self, notice: Notice, key: str, at: float) -> None:
        if not self._bus.is_connected:
            raise Undelivered("the connection to NATS is down")
        await self._bus.publish(self._bus.names.inbox(notice.kind), msgspec.json.encode(notice))

    async def confirm(self) -> None:
        try:
            for _ in range(2):  # nats-py writes a PING ahead of what it has buffered, so the first proves nothing.
                await self._bus.nats.flush(int(REQUEST_TIMEOUT))
        except TRANSIENT:
            raise Undelivered("the broker did not answer") from None


class Poster:
    """The HTTP client that all targets share. A system with none never imports it."""

    def __init__(self) -> None:
        self._client: httpx2.AsyncClient | None = None

    async def post(self, url: str, body: bytes, headers: dict[str, str]) -> None:
        import httpx2

        # A redirect would take the notice to a host that nobody named.
        self._client = self._client or httpx2.AsyncClient(follow_redirects=False, timeout=None)
        headers = {
            "content-type": "application/json",
            "user-agent": "Retinue",
            "accept-encoding": "identity",
            **headers,
        }
        try:
            async with (
                asyncio.timeout(limits.NOTICE_TIMEOUT),
                self._client.stream("POST", url, content=body, headers=headers) as response,
            ):
                reason = "" if response.is_success else await _reason(response, url)
        except Exception as error:  # Whatever a receiver does, the service goes on. The text may quote the address.
            raise Undelivered(type(error).__name__) from None
        if not response.is_success:
            status, pause = response.status_code, retry_after(response.headers.get("retry-after", ""))
            raise Undelivered(f"HTTP {status}{reason}", pause, is_gone=status == HTTPStatus.GONE)


async def _reason(response: "httpx2.Response", url: str) -> str:
    """The start of a refusal's body, without the parts of the address that it may quote."""
    body = b""
    with contextlib.suppress(Exception):  # The status stands, whatever becomes of the body.
        async with asyncio.timeout(REASON_SECONDS):
            async for chunk in response.aiter_raw():
                if len(body := body + chunk) > REASON_BYTES + len(url):
                    break
    text, address = safe_message(body.decode(errors="replace")), urlsplit(url)
    for part in re.findall(r"[\w-]{8,}", f"{address.password} {address.path} {address.query}"):
        text = text.replace(part, "[hidden]")
    return f": {text.strip()[:REASON_BYTES]!r}" if text.strip() else ""


def retry_after(header: str) -> float:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    seconds = 0.0
    with contextlib.suppress(ValueError, OverflowError):
        seconds = float(header) if header.isdigit() else parsedate_to_datetime(header).timestamp() - broker_clock.now()
    return min(max(seconds, 0.0), limits.LONGEST_RETRY_AFTER)


class _WebhookTarget(Target):
    """Signed as the Standard Webhooks specification has it."""

    reaches_people = True

    def __init__(self, definition: Webhook, poster: Poster) -> None:
        digest = hashlib.sha256(definition.url.encode()).hexdigest()
        self.name = f"webhook:{urlsplit(definition.url).netloc}:{digest[:8]}"
        self._url = definition.url
        self._poster = poster
        self._signer = standardwebhooks.Webhook(_signing_key(definition.secret_env)) if definition.secret_env else None

    async def send(self, notice: Notice, key: str, at: float) -> None:
        body = msgspec.json.encode({"type": f"request.{notice.event}", "timestamp": rfc3339(at), "data": notice})
        now = datetime.fromtimestamp(broker_clock.now(), UTC)
        headers = {"webhook-id": key, "webhook-timestamp": str(int(now.timestamp()))}
        if self._signer:
            headers["webhook-signature"] = self._signer.sign(key, now, body.decode())
        await self._poster.post(self._url, body, headers)


class _SlackTarget(Target):
    reaches_people = True

    def __init__(self, definition: Slack, poster: Poster) -> None:
        self.name = f"slack:{definition.url_env}"
        self._url = _required(definition.url_env)
        self._poster = poster
        if not is_web_address(self._url):
            raise Unusable(f"{definition.url_env} does not hold an http or https address")

    async def send(self, notice: Notice, key: str, at: float) -> None:
        await self._poster.post(self._url, msgspec.json.encode(slack_message(notice)), {})


def make_target(definition: Webhook | Slack, poster: Poster) -> Target:
    """Raises Unusable."""
    return _SlackTarget(definition, poster) if isinstance(definition, Slack) else _WebhookTarget(definition, poster)


def _required(variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    raise Unusable(f"{variable} is not set")


def _signing_key(variable: str) -> bytes:
    """The library would read any secret as base64, and skip the characters that are not."""
    secret = _required(variable)
    if not secret.startswith(SECRET_PREFIX):
        return os.fsencode(secret)
    encoded = secret.removeprefix(SECRET_PREFIX)
    with contextlib.suppress(ValueError):
        if key := base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True):
            return key
    raise Unusable(f"{variable} starts with {SECRET_PREFIX}, but no base64 follows")
