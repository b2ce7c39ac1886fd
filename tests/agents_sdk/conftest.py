from pathlib import Path

import pytest

from support.system import BreakableSystem


@pytest.fixture(scope="session")
def system(shared_server):
    with BreakableSystem(Path(__file__).parent / "project", model_server=shared_server) as running:
        yield running
