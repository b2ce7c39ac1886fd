from pathlib import Path

import pytest

from support.system import BreakableSystem


@pytest.fixture(scope="session")
def system(shared_server):
    with BreakableSystem(Path(__file__).parent / "project", model_server=shared_server) as running:
        yield running


@pytest.fixture
def run(client, name):
    """Runs a mission to its end. The first run of a test is the session `name`."""
    sessions = []

    async def run(config, **input):
        sessions.append(f"{name}-{len(sessions)}" if sessions else name)
        return await client.result(await client.start_mission(config, input, session=sessions[-1]))

    return run
