"""The HTTP client that the providers' SDKs are given. aiohttp carries its requests.

httpx2's own transport looks at every connection of its pool for each request, and takes a third of a turn's CPU.
"""

import functools
import urllib.request
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import aiohttp
import httpx2

from retinue_proto import limits
from retinue_worker.llm.providers.window import Window
from retinue_worker.llm.streams import Assembly

_trust = functools.cache(httpx2.create_ssl_context)  # Slow to make.
_KEPT_BYTES = 65_536  # Of the start of a stream, for the diagnosis.
_JSON = b"Content-Type", b"application/json"


@dataclass(slots=True)
class Exchange:
    """The one HTTP request of a model request, and how far it got."""

    window: Window
    is_live: bool = False  # Someone takes the reply's text as it comes.
    assembly: Assembly | None = None  # It makes a whole body of a live reply. With none, the SDK reads the stream.
    was_tried: bool = False
    was_sent: bool = False  # Or may have been.
    has_begun: bool = False  # The response has.
    has_output: bool = False  # The SDK has read some from a stream.
    response: httpx2.Response | None = None
    body: "_Body | None" = None
    # Of Chat Completions: the field that had the limit on output, and the reasoning that the reply had.
    limit_name: str = ""
    attached: dict[str, Any] | None = None

    def close(self) -> None:
        """However far the SDK read a stream, its connection is given up, and `response` has how it began."""
        if body := self.body:
            body.source.release()
            self.response = httpx2.Response(
                body.source.status, headers=_decoded(body.source), content=bytes(body.start)
            )


class _Body(httpx2.AsyncByteStream):
    def __init__(self, source: aiohttp.ClientResponse, request: httpx2.Request) -> None:
        self.source, self._request, self.start = source, request, bytearray()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_errors_of_httpx(self._request):
            async for data in self.source.content.iter_any():
                if len(self.start) < _KEPT_BYTES:
                    self.start += data
                yield data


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
        exchange = current.get()
        if exchange.was_tried:
            raise RuntimeError("The provider's SDK tried a second request, which nothing has reserved.")
        exchange.was_tried = True
        if exchange.is_live:
            request.headers["Accept-Encoding"] = "identity"  # A compressor holds text back until it has enough.
        request = await self._completed(request, auth)
        session = self._session = self._session or _session()
        exchange.was_sent = True
        try:
            with _as_errors_of_httpx(request):
                response = await session.request(
                    request.method,
                    str(request.url),
                    headers=request.headers.multi_items(),
                    data=await request.aread(),
                    proxy=self._proxy_for(request.url.scheme, request.url.netloc.decode()),
                    allow_redirects=False,  # That would be a second request, and would take the key to another host.
                    auto_decompress=exchange.is_live,  # Otherwise httpx2 does it.
                )
        except httpx2.ConnectError:
            exchange.was_sent = False
            raise
        exchange.has_begun, is_refused = True, response.status >= 300
        headers = _decoded(response) if exchange.is_live else response.raw_headers
        if is_refused:  # Even if the body breaks off.
            exchange.response = httpx2.Response(response.status, headers=headers, content=b"")
        elif exchange.is_live and not exchange.assembly:
            exchange.body = _Body(response, request)
            return httpx2.Response(response.status, headers=headers, stream=exchange.body, request=request)
        with _as_errors_of_httpx(request):
            async with response:
                if is_refused or not exchange.assembly:
                    content = await response.read()
                else:
                    content = await exchange.assembly.read(response.content.iter_any())
                    headers = [*(h for h in headers if h[0].lower() != b"content-type"), _JSON]
        exchange.response = httpx2.Response(response.status, headers=headers, content=content, request=request)
        return exchange.response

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


@contextmanager
def _as_errors_of_httpx(request: httpx2.Request) -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
        raise httpx2.ConnectError(str(error), request=request) from None
    except aiohttp.ClientHttpProxyError as error:  # Its own text has the proxy's address, password and all.
        raise httpx2.ConnectError(f"The proxy answered {error.status}.", request=request) from None
    except aiohttp.ClientError as error:
        raise httpx2.ReadError(str(error), request=request) from None


def _decoded(response: aiohttp.ClientResponse) -> Sequence[tuple[bytes, bytes]]:
    """Its headers, once aiohttp has decompressed it."""
    return [header for header in response.raw_headers if header[0].lower() != b"content-encoding"]


def _session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=_trust(), limit=0, keepalive_timeout=limits.MODEL_KEEP_ALIVE),
        timeout=aiohttp.ClientTimeout(sock_connect=limits.MODEL_CONNECT_TIMEOUT),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _proxy_for(scheme: str, address: str) -> str | None:
    """aiohttp's own look-up takes a thread for each request, and adds credentials from ~/.netrc."""
    proxies = {} if urllib.request.proxy_bypass(address) else urllib.request.getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
