"""What every request must pass, and what every response says about itself."""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retinue_console.metrics import RESPONSES
from retinue_console.responses import refusal
from retinue_core.config.settings import Settings
from retinue_proto.base import RetinueError

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guards:
    """Refuses a foreign Host, which is how DNS rebinding looks, and calls that another site's page makes."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        public = urlsplit((settings.console_url or "").lower())
        self._app = app
        self._public_origin = f"{public.scheme}://{public.netloc}"
        self._hosts = {*_LOOPBACK, settings.console_host.lower(), public.hostname, *_listed_hosts(settings)}
        self._hosts -= {None, "0.0.0.0", "::"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_api = scope["path"].startswith(("/api/", "/mcp", "/a2a"))

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                RESPONSES.labels(int(message["status"])).inc()
                MutableHeaders(scope=message).update(_HEADERS | {"Cache-Control": "no-store" if is_api else "no-cache"})
            await send(message)

        mistake = self._mistake(Headers(scope=scope), is_api)
        app = refusal(RetinueError("forbidden", mistake)) if mistake else self._app
        await app(scope, receive, send_guarded)

    def _mistake(self, headers: Headers, is_api: bool) -> str | None:
        host = headers.get("host", "").lower()
        if _name_of(host) not in self._hosts:
            return f"This console does not answer for the host {host[:200]!r}. Add it to RETINUE_CONSOLE_ALLOWED_HOSTS."
        # A link from anywhere may open the page, which holds no data.
        if is_api and (
            headers.get("sec-fetch-site") not in (None, "same-origin", "none")
            or headers.get("origin") not in (None, f"http://{host}", f"https://{host}", self._public_origin)
        ):
            return "Another site's page may not call this API. Behind a proxy, set RETINUE_CONSOLE_URL."
        return None


def _name_of(host: str) -> str | None:
    return match["address"] or match["name"] if (match := _HOST.fullmatch(host)) else None


def _listed_hosts(settings: Settings) -> list[str | None]:
    hosts = settings.console_allowed_hosts.lower().replace(",", " ").split()
    if wrong := [host for host in hosts if not _name_of(host)]:
        raise RetinueError(
            "invalid", f"RETINUE_CONSOLE_ALLOWED_HOSTS: {wrong[0]!r} is not a host. Give names like ops.example.com."
        )
    return list(map(_name_of, hosts))
