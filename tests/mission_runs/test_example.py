from pathlib import Path

from mission_runs.plans import sections
from retinue_core.errors.mistakes import Findings
from retinue_core.project.mission_file import read_mission
from support.waiting import open_requests

BRIEFING = Path(__file__).parents[2] / "examples/research/missions/briefing.yaml"


async def test_the_briefing_is_redacted_and_waits_for_a_person(client, server, name):
    server.script = ["Seen by ann@example.com", "Ask ann@example.com", "A draft", "Write to bob@example.com"]
    await client.start_mission(read_mission(BRIEFING, Findings())[0], {"topic": "refunds"}, session=name)
    [request] = await open_requests(client, name)
    assert (request.args, len(server.requests)) == ({"result": "Ask [EMAIL]"}, 2)
    await client.approve(request.id)
    assert (await client.result(name)).result == "Write to [EMAIL]"
    assert list(sections(server.requests[2])) == ["input", "steps.process-info", "goal", "task"]
