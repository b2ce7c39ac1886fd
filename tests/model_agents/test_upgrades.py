"""Jobs that are waiting while their project changes. No other test uses the agent or the tool that this one edits."""

import pytest

from support.scripts import calls
from support.waiting import open_requests, until


@pytest.mark.slow
async def test_after_a_deploy_one_job_ends_on_its_pinned_prompt_and_one_is_blocked(client, system, server, name):
    app, veteran = system.project / "app.py", system.project / "agents" / "veteran.yaml"
    pinned, changed = f"{name}-pinned", f"{name}-changed"
    gated = {pinned: ("notify", {"ledger": pinned}), changed: ("reprice", {"ledger": changed, "price": 5})}
    server.script = lambda request: request.instructions if request.turn else calls(gated[request.user_text])
    for session in gated:
        await client.delegate("veteran", session, session=session)
    requests = [(await open_requests(client, session))[0] for session in gated]
    app.write_text(app.read_text().replace("price: int)", "price: int, currency: str)"))
    veteran.write_text(veteran.read_text().replace("You are veteran.", "You are new."))
    assert system.command("deploy", system.project).returncode == 0
    await system.kill("worker")
    for request in requests:
        await client.approve(request.id)
    assert (await client.result(pinned)).result == "You are veteran."

    async def blocked():
        return [task for task in (await client.why(changed)).tasks if task.waits_for == "blocked"]

    [call] = await until(blocked)
    assert (call.name, "changed its parameters" in call.reason) == ("reprice", True)
    assert system.ledger.read(changed) == []
    await client.abort(changed)
