"""Guardrails and memory on an agent of its own, outside any mission."""

import json

import pytest

import retinue
from model_agents.worlds import transcript, world_of
from retinue.testing import ScriptedModelServer
from support.scripts import by_agent, calls, repeat_results, told

EMAIL = "ada@example.com"
APP = f"""
@app.tool(effect="read")
async def echo(text: str) -> str:
    return f"{{text}} and {EMAIL}"

@app.guardrail
def polite(value):
    return "It is rude." if "rubbish" in str(value) else None

SANITIZE = {{"input": ["pii"], "output": ["pii"], "on_violation": "sanitize"}}
app.model_agent("clean", "You are clean.", tools=[echo], guardrails=SANITIZE, memory=True)
app.model_agent("warned", "You are plain.", guardrails=["polite"])
app.model_agent("plain", "You are plain.")
app.model_agent(
    "strict",
    "You are strict.",
    guardrails={{"output": ["polite"], "on_violation": "block"}},
    handoffs=["plain"],
    delegation={{"allow": ["plain"]}},
    memory=True,
)
app.model_agent(
    "typed",
    "You are plain.",
    guardrails=SANITIZE,
    output_schema={{"properties": {{"to": {{"pattern": "@"}}}}}},
)
app.model_agent("asker", "You are asker.")
app.model_agent("discreet", "You are discreet.", guardrails=SANITIZE, delegation={{"allow": ["asker"]}})
for name, memory in {{
    "keeper": True,
    "other": True,
    "brief": {{"scope": "session"}},
    "public": {{"scope": "namespace"}},
    "lurker": {{"scope": "namespace", "write": False, "read": {{"max_traces": 1}}}},
}}.items():
    app.model_agent(name, "You are plain.", memory=memory)
"""


@pytest.fixture
def server():
    with ScriptedModelServer() as running:
        yield running


async def test_guardrails_check_the_brief_each_call_and_the_result(server, tmp_path):
    server.script = by_agent(clean=[calls(("echo", {"text": EMAIL})), lambda r: f"{told(r)[0]}, says {EMAIL}"])
    async with world_of(tmp_path, server, APP) as world:
        for _ in range(2):
            session = await world.delegate("clean", {"task": f"Write to {EMAIL}", "constraints": [f"Copy {EMAIL}"]})
            assert await world.result(session) == "[EMAIL] and [EMAIL], says [EMAIL]"
        assert EMAIL not in json.dumps(await transcript(world, session))
        assert "sanitized" in (await world.outcome(session)).warnings[0]
    assert "recalled note 1" in server.requests[-1].user_text
    assert not any(EMAIL in json.dumps(request.body) for request in server.requests)


async def test_guardrails_check_data_and_the_text_of_files(server, tmp_path):
    server.script = [calls(("attach", {})), "Done."]
    code = f"""{APP}
def attach() -> retinue.File:
    return retinue.File.from_bytes(b"Or {EMAIL}", name="more.txt")

app.model_agent("filer", tools=[attach], guardrails=SANITIZE)
"""
    async with world_of(tmp_path, server, code) as world:
        brief = {
            "task": "Read.",
            "data": {"to": EMAIL},
            "files": [retinue.File.from_bytes(f"Ask {EMAIL}".encode(), name="a.txt")],
        }
        await world.result(await world.delegate("filer", brief))
    sent = server.requests[-1]
    assert '{"to":"[EMAIL]"}' in sent.user_text
    assert "Ask [EMAIL]" in sent.user_text
    assert "Or [EMAIL]" in told(sent)[0]


async def test_an_objection_warns_or_blocks_and_a_hand_off_is_no_way_round(server, tmp_path):
    server.script = by_agent(plain=["What rubbish."], strict=[calls(("handoff", {"agent": "plain"}))])
    async with world_of(tmp_path, server, APP) as world:
        warned = await world.outcome(await world.delegate("warned", "Judge it."))
        blocked = await world.outcome(session := await world.delegate("strict", "Judge it."))
        assert "rubbish" not in json.dumps(await transcript(world, session))
        assert not any(step for commit in world.commits for step in commit.events if getattr(step, "memories", ()))
        assert world.catalog.agents["warned"].route != world.catalog.agents["clean"].route
    assert (warned.status, warned.warnings) == ("completed", ("The guardrail 'polite' objects: It is rude.",))
    assert blocked.error.code == "blocked"


async def test_a_sanitized_result_must_still_fit_its_schema(server, tmp_path):
    server.script = [json.dumps({"to": EMAIL})]
    async with world_of(tmp_path, server, APP) as world:
        assert (await world.outcome(await world.delegate("typed", "Who?"))).error.code == "invalid_output"


async def test_an_answer_to_a_colleague_is_checked(server, tmp_path):
    def discreet(request):
        return f"It is {EMAIL}" if "asks you this" in request.user_text else "Done."

    server.script = by_agent(
        discreet=[calls(("delegate", {"agent": "asker", "task": "Ask."})), discreet],
        asker=[calls(("ask_colleague", {"agent": "parent", "question": "Address?"})), repeat_results],
    )
    async with world_of(tmp_path, server, APP) as world:
        await world.result(await world.delegate("discreet", "Go."))
    assert ["It is [EMAIL]"] in map(told, server.requests)
    assert not any(EMAIL in json.dumps(request.body) for request in server.requests)


async def test_notes_are_recalled_within_their_scope(server, tmp_path):
    server.script = lambda request: "Noted."
    async with world_of(tmp_path, server, APP) as world:

        async def recalled(agent, task):
            await world.result(await world.delegate(agent, task))
            return server.requests[-1].user_text.removeprefix(task)

        for agent in ("keeper", "brief", "public"):
            assert await recalled(agent, f"The parrot of {agent} is blue") == ""
        assert "Task: The parrot of keeper is blue\nResult: Noted." in await recalled("keeper", "Parrot colour?")
        assert await recalled("keeper", "Something unrelated") == ""
        assert await recalled("other", "Parrot colour?") == ""
        assert await recalled("brief", "Parrot colour?") == ""
        for _ in range(2):
            notes = await recalled("lurker", "Parrot colour?")
            assert ("of public" in notes, notes.count("recalled note")) == (True, 1)
