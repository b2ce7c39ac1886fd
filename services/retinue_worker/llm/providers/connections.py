"""The HTTP client that the providers' SDKs are given. aiohttp carries its requests.

httpx2's own transport looks at every connection of its pool for each request, and takes a third of a turn's CPU.
"""

import functools
import urllib.request
from typing import Any

import aiohttp
import httpx2

from retinue_proto import limits

_trust = functools.cache(httpx2.create_ssl_context)  # Slow to make.


class Connections(httpx2.AsyncClient):
    """There are as many connections as there are requests in flight, which the worker's slots bound."""

    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None  # Made on the event loop, unlike this object.
        self._proxy_for = functools.cache(_proxy_for)
        super().__init__(verify=_trust(), timeout=None)

    async def send(self, request: httpx2.Request, **_: Any) -> httpx2.Response:
        """A stream is read to its end first, since only a whole answer is of use."""
        session = self._session = self._session or _session()
        try:
            async with session.request(
                request.method,
                str(request.url),
                headers=request.headers.multi_items(),
                data=await request.aread(),
                proxy=self._proxy_for(request.url.scheme, request.url.netloc.decode()),
                allow_redirects=False,  # That would be a second request, and would take the key to another host.
            ) as response:
                content = await response.read()
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            raise httpx2.ConnectError(str(error), request=request) from None
        except aiohttp.ClientHttpProxyError as error:  # Its own text has the proxy's address, password and all.
            raise httpx2.ConnectError(f"The proxy answered {error.status}.", request=request) from None
        except aiohttp.ClientError as error:
            raise httpx2.ReadError(str(error), request=request) from None
        return httpx2.Response(response.status, headers=response.raw_headers, content=content, request=request)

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
