import shutil
import uuid
from pathlib import Path

import pytest

from support.plain import connect
from support.system import BreakableSystem

PROJECT = Path(__file__).parent / "project"


@pytest.fixture(scope="session")
def system():
    """Shared by the tests that leave it whole."""
    with BreakableSystem(PROJECT) as running:
        yield running


@pytest.fixture
def own_system(tmp_path):
    """For a test that kills processes or edits the project."""
    with BreakableSystem(shutil.copytree(PROJECT, tmp_path / "project")) as running:
        yield running


@pytest.fixture
async def client(system):
    async with system.client() as connected:
        yield connected


@pytest.fixture
def name():
    """A session id, and the name of that session's ledger and gate."""
    return f"t{uuid.uuid4().hex[:10]}"


@pytest.fixture
async def plain(system):
    async with connect(system.runtime.nats_url) as connected:
        yield connected
