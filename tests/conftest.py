"""Fixtures for any folder whose conftest defines `system`."""

import gc
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from retinue.testing import ScriptedModelServer
from support.plain import connect

CHEAP_FIXTURES = {"shared_server", "tmp_path_factory", "event_loop_policy", "released"}

gc.set_threshold(50_000, 20, 100)  # As in the services. The SDKs' classes make each full collection slow.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_server():
    with ScriptedModelServer(api_key="sk-scripted-0123456789") as running:
        yield running


@pytest.fixture
def server(shared_server):
    shared_server.requests.clear()
    return shared_server


@pytest.fixture
async def client(system):
    async with system.client() as connected:
        yield connected


@pytest.fixture
async def stores(system):
    async with system.stores() as opened:
        yield opened


@pytest.fixture
async def plain(system):
    async with connect(system.runtime.nats_url) as connected:
        yield connected


@pytest.fixture
def name():
    """A session id, and the name of that session's ledger and gate."""
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a system, or another costly fixture, run on one xdist worker, so that it is started once."""
    for item in items:
        fixtures = {name: definitions[-1] for name, definitions in item._fixtureinfo.name2fixturedefs.items()}
        shared = {name for name, fixture in fixtures.items() if fixture.scope != "function"} - CHEAP_FIXTURES
        if "system" in shared:
            item.add_marker(pytest.mark.xdist_group(Path(fixtures["system"].baseid).stem))
        elif shared:
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
