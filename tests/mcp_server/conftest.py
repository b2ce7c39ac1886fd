from pathlib import Path

import pytest

from mcp_server.clients import NEWEST, connected
from retinue.testing import ScriptedModelServer, ScriptedReply
from support.scripts import by_agent, calls, told
from support.system import BreakableSystem

PROJECT = Path(__file__).parent / "project"
SCRIPT = by_agent(
    clerk=[
        ScriptedReply(pieces=["Let me ", "look."], calls=[("ask_user", {"question": "Which order?"})]),
        lambda request: calls(("refund", {"order": told(request)[-1]})),
        lambda request: ScriptedReply(pieces=["Done: ", told(request)[-1]]),
    ],
    judge=["[3, 5]"],
)


@pytest.fixture(scope="session")
def system():
    with ScriptedModelServer(SCRIPT) as models, BreakableSystem(PROJECT, model_server=models, console=True) as running:
        yield running
        assert "Traceback" not in running.output


@pytest.fixture(scope="session")
def tokens(system):
    return {person: system.token(person) for person in ("owner", "shop", "rival", "support")}


@pytest.fixture
def url(system):
    return f"{system.runtime.http_url}/mcp"


@pytest.fixture
def connect(url, tokens):
    def connecting(version=NEWEST, person="owner", *, at=url, wait=None, **options):
        return connected(at if wait is None else f"{at}?wait={wait}", tokens[person], version, **options)

    return connecting
