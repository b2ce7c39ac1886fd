import contextlib
import re
from pathlib import Path

import httpx2
import pytest
import pytest_asyncio
from playwright.async_api import async_playwright

from retinue.testing import ScriptedModelServer
from support.browser import CHROMIUM, DESKTOP, PHONE
from support.scripts import by_agent, calls
from support.system import BreakableSystem

PROJECT = Path(__file__).parent / "project"
HOSTS = {"RETINUE_CONSOLE_ALLOWED_HOSTS": "ops.example, other.example"}
BREACH = re.compile("Content Security|Trusted(HTML|Script)")


@pytest.fixture(scope="session")
def system():
    with (
        ScriptedModelServer(by_agent(clerk=[calls(("look_up", {})), "It is on the shelf."])) as models,
        BreakableSystem(PROJECT, env=HOSTS, model_server=models, console=True) as running,
    ):
        yield running


@pytest.fixture
def owner_token(system):
    return (system.data / "owner.token").read_text()


@pytest.fixture
async def anonymous(system):
    async with httpx2.AsyncClient(base_url=system.runtime.http_url, trust_env=False, timeout=30) as http:
        yield http


@pytest.fixture
def http(anonymous, owner_token):
    anonymous.headers["Authorization"] = f"Bearer {owner_token}"
    return anonymous


# The rest is for modules with `pytestmark = IN_BROWSER`. support/browser.py has that, and slow and failing routes.


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=CHROMIUM)


@pytest_asyncio.fixture(loop_scope="module")
async def api(system):
    """A `retinue.Client` on the browser's event loop."""
    async with system.client() as connected:
        yield connected


@pytest_asyncio.fixture(loop_scope="module")
async def open_page(browser, system, owner_token):
    """`await open_page("inbox", phone=True, dark=True)` gives a page at that address, in a browser profile of its own.

    It is signed in as the owner, or with `token`, or not at all if that is None. `clock=True` lets a test move
    `page.clock`. The test fails on a script error, a breach of the policy, another host or a token in an address.
    """
    origin, faults, addresses = system.runtime.http_url, [], []

    async def opened(address=None, *, phone=False, dark=False, token=owner_token, clock=False):
        stored = [{"origin": origin, "localStorage": [{"name": "retinue.token", "value": token}]}] if token else []
        context = await browser.new_context(
            base_url=origin,
            storage_state={"origins": stored},
            viewport=PHONE if phone else DESKTOP,
            has_touch=phone,
            color_scheme="dark" if dark else "light",
            reduced_motion="reduce",
        )
        page = await (await contexts.enter_async_context(context)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: BREACH.search(message.text) and faults.append(message.text))
        page.on("request", lambda request: addresses.append(request.url.removeprefix("blob:")))
        if clock:
            await page.clock.install()
        if address is not None:
            await page.goto(f"/#/{address}")
        return page

    async with contextlib.AsyncExitStack() as contexts:
        yield opened
    assert not faults
    assert all(url.startswith(origin) and owner_token not in url for url in addresses)


@pytest_asyncio.fixture(loop_scope="module", params=["desktop", "phone"])
async def page(request, open_page):
    """Signed in as the owner, and at no address yet. The test runs on a light desktop, and on a dark phone."""
    return await open_page(phone=request.param == "phone", dark=request.param == "phone")
