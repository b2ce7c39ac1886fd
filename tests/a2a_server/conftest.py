import contextlib
import functools
from pathlib import Path

import httpx
import pytest

from retinue.testing import ScriptedModelServer
from support.system import BreakableSystem


@pytest.fixture(scope="session")
def models():
    with ScriptedModelServer() as running:
        yield running


@pytest.fixture(scope="session")
def system(models):
    with BreakableSystem(Path(__file__).parent / "project", model_server=models, console=True) as running:
        yield running


@pytest.fixture(scope="session")
def token(system):
    return functools.cache(system.token)


@pytest.fixture
async def http(system, token):
    """`http(person)` gives a client with that person's token."""

    def client_of(person="shop", url=None):
        headers = {"Authorization": f"Bearer {token(person)}"} if person else {}
        options = {"base_url": url or system.runtime.http_url, "trust_env": False, "verify": False, "timeout": 40}
        stack.push_async_callback((client := httpx.AsyncClient(headers=headers, **options)).aclose)
        return client

    async with contextlib.AsyncExitStack() as stack:
        yield client_of


@pytest.fixture
def connect(http):
    """`await connect(name)` gives the official client, made from the agent's card."""
    from a2a.client import ClientConfig, create_client

    async def connected(name, person="shop", *, streaming=False, url=None):
        client = http(person, url)
        config = ClientConfig(httpx_client=client, streaming=streaming)
        return await create_client(str(client.base_url.join(f"/a2a/{name}")), config)

    return connected
