"""An agent of pydantic-ai on a real system, whose worker is killed."""

from pathlib import Path

import pytest

from support.scripts import calls
from support.system import BreakableSystem
from support.waiting import open_requests


@pytest.mark.slow
async def test_a_killed_worker_repeats_nothing(server, name):
    server.script = [calls(("find_order", {})), calls(("refund", {"amount": 5})), "Refunded."]
    with BreakableSystem(Path(__file__).parent / "project", model_server=server) as system:
        async with system.client() as client:
            session = await client.delegate("support", "Refund 5.", context={"ledger": name})
            [request] = await open_requests(client, session)
            assert system.command("deploy", "--check", system.project).returncode == 0
            await system.kill("worker")
            await client.approve(request.id)
            assert (await client.result(session)).result == "Refunded."
        assert system.ledger.read(name) == ["found by a child", "refunded 5 on A-1"]
    assert len(server.requests) == 3
