"""A system of their own for the overview, starting and chat. The fixtures of the browser are one folder up."""

from pathlib import Path

import pytest

from retinue.testing import ScriptedModelServer, ScriptedReply
from support.system import BreakableSystem


@pytest.fixture(scope="package")
def models():
    with ScriptedModelServer() as server:
        yield server


@pytest.fixture(scope="package")
def system(models):
    with BreakableSystem(Path(__file__).parent / "project", model_server=models, console=True) as running:
        yield running


@pytest.fixture(autouse=True)
def script(models):
    """The model gives the replies that a test puts in this list, and then "Done."."""
    replies = []
    models.script = lambda _: replies.pop(0) if replies else ScriptedReply("Done.", input_tokens=100, output_tokens=1)
    return replies
