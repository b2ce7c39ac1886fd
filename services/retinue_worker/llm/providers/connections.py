"""The HTTP client that the providers' SDKs are given. aiohttp carries its requests.

httpx2's own transport looks at every connection of its pool for each request, and takes a third of a turn's CPU.
"""

import functools
import urllib.request
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import aiohttp
import httpx2

from retinue_proto import limits
from retinue_worker.llm.providers.window import Window

_trust = functools.cache(httpx2.create_ssl_context)  # Slow to make.


@dataclass(slots=True)
class Exchange:
    """The one HTTP request of a model request, and how far it got."""

    window: Window
    was_tried: bool = False
    was_sent: bool = False  # Or may have been.
    has_begun: bool = False  # The response has.
    response: httpx2.Response | None = None
    # Of Chat Completions: the field that had the limit on output, and the reasoning that the reply had.
    limit_name: str = ""
    attached: dict[str, Any] | None = None


current: ContextVar[Exchange] = ContextVar("exchange")  # The library has no way to hand it to an SDK.


class Connections(httpx2.AsyncClient):
    """There are as many connections as there are requests in flight, which the worker's slots bound.

    `headers` and `query` are added to each request.
    """

    def __init__(self, headers: dict[str, str], query: str) -> None:
        self._more_headers, self._query = headers, httpx2.QueryParams(query)
        self._session: aiohttp.ClientSession | None = None  # Made on the event loop, unlike this object.
        self._proxy_for = functools.cache(_proxy_for)
        super().__init__(verify=_trust(), timeout=None)

    async def send(self, request: httpx2.Request, *, auth: Any = None, **_: Any) -> httpx2.Response:
        """A stream is read to its end first, since only a whole answer is of use."""
        exchange = current.get()
        if exchange.was_tried:
            raise RuntimeError("The provider's SDK tried a second request, which nothing has reserved.")
        exchange.was_tried = True
        request = await self._completed(request, auth)
        session = self._session = self._session or _session()
        exchange.was_sent = True
        try:
            async with session.request(
                request.method,
                str(request.url),
                headers=request.headers.multi_items(),
                data=await request.aread(),
                proxy=self._proxy_for(request.url.scheme, request.url.netloc.decode()),
                allow_redirects=False,  # That would be a second request, and would take the key to another host.
            ) as response:
                exchange.has_begun = True
                if response.status >= 300:  # It is refused, even if the body breaks off.
                    exchange.response = httpx2.Response(response.status, headers=response.raw_headers, content=b"")
                content = await response.read()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            exchange.was_sent = False
            raise httpx2.ConnectError(str(error), request=request) from None
        except aiohttp.ClientHttpProxyError as error:  # Its own text has the proxy's address, password and all.
            exchange.was_sent = False
            raise httpx2.ConnectError(f"The proxy answered {error.status}.", request=request) from None
        except aiohttp.ClientError as error:
            raise httpx2.ReadError(str(error), request=request) from None
        whole = httpx2.Response(response.status, headers=response.raw_headers, content=content, request=request)
        exchange.response = whole
        return whole

    async def _completed(self, request: httpx2.Request, auth: Any) -> httpx2.Request:
        if self._query:
            request.url = request.url.copy_merge_params(self._query)
        if self._more_headers:
            request.headers.update(self._more_headers)
        for hook in self.event_hooks["request"]:
            await hook(request)
        return await anext(auth.async_auth_flow(request)) if isinstance(auth, httpx2.Auth) else request

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()
        await super().aclose()


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=_trust(), limit=0, keepalive_timeout=limits.MODEL_KEEP_ALIVE),
        timeout=aiohttp.ClientTimeout(sock_connect=limits.MODEL_CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,  # httpx2 does it.
    )


def _proxy_for(scheme: str, address: str) -> str | None:
    """aiohttp's own look-up takes a thread for each request, and adds credentials from ~/.netrc."""
    proxies = {} if urllib.request.proxy_bypass(address) else urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
