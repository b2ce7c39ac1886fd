from pathlib import Path

import pytest

from support.system import BreakableSystem

PROJECT = Path(__file__).parents[1] / "system" / "project"


@pytest.fixture
def system():
    with BreakableSystem(PROJECT) as running:
        yield running
