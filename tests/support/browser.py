"""What tests of the console's page share. The fixtures are in tests/console/conftest.py."""

import asyncio
import contextlib
import re
import shutil

import pytest
from playwright.async_api import Error, expect

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
DESKTOP = {"width": 1280, "height": 800}
PHONE = {"width": 375, "height": 740}
IN_BROWSER = [  # A module's `pytestmark`.
    pytest.mark.skipif(not CHROMIUM, reason="No chromium, chromium-browser or google-chrome is on PATH."),
    pytest.mark.asyncio(loop_scope="module"),
]
expect.set_options(timeout=30_000)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def banner(page):
    return page.locator("#outage")


async def fits(page):
    """Whether the page needs no sideways scroll."""
    return await page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@contextlib.asynccontextmanager
async def _routed(page, verb, handle):
    """Yields the requests that were caught. `verb` is a regular expression, so `.*` is the whole API."""
    caught, address = [], re.compile(rf"/api/({verb})\?")

    async def catch(route):
        caught.append(route.request)
        with contextlib.suppress(Error):  # The page has given the call up.
            await handle(route)

    await page.route(address, catch)
    try:
        yield caught
    finally:
        await page.unroute(address, catch)


def failing(page, verb, status=503, code="unavailable", message="The service is away."):
    """Within the block, calls of `verb` are refused, and do not reach the system."""
    return _routed(
        page, verb, lambda route: route.fulfill(status=status, json={"error": {"code": code, "message": message}})
    )


def losing_replies(page, verb):
    """Within the block, calls of `verb` take effect, and the connection breaks before the reply."""

    async def lose(route):
        await route.fetch()
        await route.abort()

    return _routed(page, verb, lose)


@contextlib.asynccontextmanager
async def slow(page, verb):
    """Calls of `verb` hang until the block ends. `page.clock.fast_forward` brings on their timeout."""
    released = asyncio.Event()

    async def hold(route):
        await released.wait()
        await route.continue_()

    async with _routed(page, verb, hold) as caught:
        try:
            yield caught
        finally:
            released.set()
