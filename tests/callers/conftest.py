import contextlib
import functools
from pathlib import Path

import httpx2
import pytest

from retinue_proto.verbs import VERBS
from support.system import BreakableSystem


@pytest.fixture(scope="session")
def system():
    with BreakableSystem(Path(__file__).parent / "project", console=True) as running:
        running.token = functools.cache(running.token)
        yield running


class Person:
    def __init__(self, http):
        self.http = http

    def send(self, verb, headers=None, /, **fields):
        method = VERBS[verb].http if verb in VERBS else "GET"
        given = {"params": fields} if method == "GET" else {"json": fields}
        return self.http.request(method, f"/api/{verb}", headers=headers, **given)

    async def __call__(self, verb, headers=None, /, **fields):
        response = await self.send(verb, headers, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    async def refused(self, verb, /, **fields):
        response = await self.send(verb, **fields)
        return response.status_code, response.json()["error"]["message"]


@pytest.fixture
async def person(system):
    """Gives the HTTP API as that person, to be called with a verb and its fields."""
    async with contextlib.AsyncExitStack() as stack:

        def sign_in(name):
            headers = {"Authorization": f"Bearer {system.token(name)}"}
            http = httpx2.AsyncClient(base_url=system.runtime.http_url, headers=headers, trust_env=False, timeout=30)
            stack.push_async_callback(http.aclose)
            return Person(http)

        yield sign_in
