from pathlib import Path

import pytest

from retinue.testing import ScriptedModelServer
from support.system import BreakableSystem


@pytest.fixture(scope="session")
def shared_server():
    with ScriptedModelServer(api_key="sk-scripted-0123456789") as running:
        yield running


@pytest.fixture
def server(shared_server):
    shared_server.requests.clear()
    return shared_server


@pytest.fixture(scope="session")
def system(shared_server):
    with BreakableSystem(Path(__file__).parent / "project", model_server=shared_server) as running:
        yield running
