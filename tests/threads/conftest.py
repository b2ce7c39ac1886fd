import pytest

from model_agents.worlds import world_of
from retinue.testing import ScriptedModelServer
from threads.chats import ENGINES, code_for


@pytest.fixture
def server():
    with ScriptedModelServer() as running:
        yield running


@pytest.fixture(params=ENGINES)
def engine(request):
    return request.param


@pytest.fixture
def desk(engine, server, tmp_path):
    """As `async with desk() as world`, with the settings of the default model."""
    return lambda **settings: world_of(tmp_path, server, code_for(engine, server), **settings)
