import shutil
from pathlib import Path

import pytest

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
