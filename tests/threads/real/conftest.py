from pathlib import Path

import pytest

from support.system import BreakableSystem

PROJECT = Path(__file__).parent / "project"


@pytest.fixture(scope="session")
def system(shared_server):
    with BreakableSystem(PROJECT, model_server=shared_server) as running:
        yield running


@pytest.fixture
def server(shared_server):
    shared_server.requests.clear()
    return shared_server
