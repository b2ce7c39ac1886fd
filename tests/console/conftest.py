from pathlib import Path

import httpx2
import pytest

from retinue.testing import ScriptedModelServer
from support.scripts import by_agent, calls
from support.system import BreakableSystem

PROJECT = Path(__file__).parent / "project"
HOSTS = {"RETINUE_CONSOLE_ALLOWED_HOSTS": "ops.example, other.example"}


@pytest.fixture(scope="session")
def system():
    with (
        ScriptedModelServer(by_agent(clerk=[calls(("look_up", {})), "It is on the shelf."])) as models,
        BreakableSystem(PROJECT, env=HOSTS, model_server=models, console=True) as running,
    ):
        yield running


@pytest.fixture
def owner_token(system):
    return (system.data / "owner.token").read_text()


@pytest.fixture
async def anonymous(system):
    async with httpx2.AsyncClient(base_url=system.runtime.http_url, trust_env=False, timeout=30) as http:
        yield http


@pytest.fixture
def http(anonymous, owner_token):
    anonymous.headers["Authorization"] = f"Bearer {owner_token}"
    return anonymous
