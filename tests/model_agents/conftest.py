import shutil
from pathlib import Path

import pytest

from support.system import BreakableSystem

PROJECT = Path(__file__).parent / "project"


@pytest.fixture(scope="session")
def system(shared_server):
    """Shared by the tests that leave it whole."""
    with BreakableSystem(PROJECT, model_server=shared_server) as running:
        yield running


@pytest.fixture
def own_system(tmp_path, server):
    with BreakableSystem(shutil.copytree(PROJECT, tmp_path / "project"), model_server=server) as running:
        yield running
