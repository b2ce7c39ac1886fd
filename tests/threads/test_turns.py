"""Threads on every engine, in process. The scripted model server refuses a history that a provider would."""

import json
import re
import threading

import pytest

from model_agents.test_compaction import is_summary
from model_agents.worlds import world_of
from retinue.testing import ScriptedFailure, ScriptedReply
from retinue_proto import codec, limits
from retinue_proto import events as ev
from support.scripts import calls, delegate, who
from threads.chats import app, code_for, said


async def test_the_model_sees_earlier_turns_with_their_roles_and_results(desk, server):
    server.script = [calls(("look", {"what": "A-1"})), "It has shipped.", "On Monday.", "Hello."]
    async with desk() as world:
        first, second = await world.post("desk", "Where is A-1?"), await world.post("desk", "When?")
        assert [await world.result(first), await world.result(second)] == ["It has shipped.", "On Monday."]
        await world.result(await world.post("desk", "Hi", thread="another"))
    assert said(server.requests[2]) == [
        "user: Where is A-1?",
        "call: look",
        "tool: found A-1",
        "assistant: It has shipped.",
        "user: When?",
    ]
    assert said(server.requests[3]) == ["user: Hi"]


@pytest.mark.parametrize("has_died", [False, True])
async def test_steering_messages_join_before_the_next_request(desk, server, has_died):
    server.script = [calls(("dig", {"what": "here"})), calls(("look", {"what": "there"})), "Both.", "Yes."]
    async with desk() as world:
        live = await world.post("desk", "Dig.")
        await world.run_until(lambda: app().ran)
        steers = [await world.post("desk", text, when_busy="steer") for text in ("And look.", "Quickly.")]
        if has_died:
            world.after_command = lambda command: len(server.requests) == 2 and is_first() and world.kill_worker()
            is_first = iter([True, *[False] * 99]).__next__
        app().gate.set()
        assert [await world.result(session) for session in (live, *steers)] == ["Both."] * 3
        await world.result(await world.post("desk", "Done?"))
    steered = ["user: Dig.", "call: dig", "tool: dug here", "user: And look.", "user: Quickly."]
    assert " ".join(said(server.requests[1])).replace("\n\n", " user: ") == " ".join(steered)
    assert said(server.requests[3])[-4:] == ["call: look", "tool: found there", "assistant: Both.", "user: Done?"]
    assert all(request.user_text.count("And look.") == 1 for request in server.requests[1:])


async def test_a_steering_message_that_comes_too_late_is_the_next_turn(desk, server):
    server.script = [ScriptedReply(pieces=["One", gate := threading.Event(), "."]), "Two."]
    async with desk() as world:
        live = await world.post("desk", "First.")
        await world.run_until(lambda: server.requests)
        late = await world.post("desk", "Second.", when_busy="steer")
        gate.set()
        assert [await world.result(live), await world.result(late)] == ["One.", "Two."]
    assert said(server.requests[1]) == ["user: First.", "assistant: One.", "user: Second."]


async def test_an_interrupt_keeps_finished_results_and_doubts(desk, server, monkeypatch):
    monkeypatch.setattr("retinue_worker.durable.attempt.ONCE_GRACE", 0)
    dig = "dig", {"what": "here"}
    server.script = [calls(("look", {"what": "A-1"}), dig), "Stopped.", calls(dig), "I may not."]
    async with desk() as world:
        live = await world.post("desk", "Do both.")
        await world.run_until(lambda: app().ran and world.events(ev.TaskEnded))
        assert await world.result(await world.post("desk", "Stop.", when_busy="interrupt")) == "Stopped."
        assert (await world.outcome(live)).status == "aborted"
        asked = []
        again = await world.post("desk", "Go on.")
        await world.result(again, lambda request: (asked.append(request.question), ("reject", {}))[1])
    looked, dug = server.requests[1].tool_results
    assert looked.content == "found A-1" and "may have taken effect" in dug.content
    assert said(server.requests[1])[-2].startswith("assistant: [This turn ended")
    assert app().ran == ["here"] and live in asked[0]


async def test_a_turn_that_is_interrupted_before_it_begins_keeps_its_message(desk, server):
    server.script = ["Both."]
    async with desk() as world:
        await world.post("desk", "Cancel A-1.")
        await world.result(await world.post("desk", "And A-2.", when_busy="interrupt"))
    assert [line for line in said(server.requests[0]) if "user" in line] == ["user: Cancel A-1.", "user: And A-2."]


async def test_what_a_provider_refused_is_not_sent_again(desk, server):
    def script(request):
        if "poison" in json.dumps(request.body).replace('\\"poison', ""):
            return ScriptedFailure(400, "That is not allowed.")
        return calls(("look", {"what": "poison"})) if request.user_text.endswith("Look.") else "Fine."

    server.script = script
    async with desk() as world:
        for text in ("Some poison.", "Look."):
            assert (await world.outcome(await world.post("desk", text))).error.code == "model_request"
        assert await world.result(await world.post("desk", "Hello.")) == "Fine."


async def test_after_a_hand_off_every_turn_goes_to_that_agent(desk, server, engine):
    if engine.startswith("pydantic-ai"):
        pytest.skip("pydantic-ai has no hand-offs")
    handoff = ("handoff", {"agent": "billing"}) if engine == "model" else ("transfer_to_billing", {})
    server.script = lambda request: calls(handoff) if who(request) == "desk" else request.user_text[-2:]
    async with desk() as world:
        for agent, text in [("desk", "m1"), ("desk", "m2"), ("billing", "m3"), ("desk", "m4")]:
            assert await world.result(await world.post(agent, text)) == text
        assert (await world.history.threads.summary("chat")).agent == "billing"
    assert list(map(who, server.requests)) == ["desk", *["billing"] * 4]


async def test_another_agent_cannot_take_a_thread_over(desk, server):
    server.script = ["One.", "Two."]
    async with desk() as world:
        await world.result(await world.post("desk", "First."))
        for _ in range(2):
            assert (await world.outcome(await world.post("billing", "Mine."))).error.code == "conflict"
        await world.result(await world.post("desk", "Second."))
    assert said(server.requests[1]) == ["user: First.", "assistant: One.", "user: Second."]


async def test_a_retry_takes_the_place_of_its_turn(desk, server):
    server.script = ["One.", calls(("look", {"what": "it"})), ScriptedFailure(401), "Two.", "Three."]
    async with desk() as world:
        await world.result(await world.post("desk", "First."))
        assert (await world.outcome(failed := await world.post("desk", "Second."))).status == "failed"
        assert await world.result(world.retry(failed)) == "Two."
        await world.result(await world.post("desk", "Third."))
    before = ["user: First.", "assistant: One.", "user: Second.", "call: look", "tool: found it"]
    assert said(server.requests[3]) == before
    assert said(server.requests[4]) == [*before, "assistant: Two.", "user: Third."]


@pytest.mark.parametrize("pages", [0, pytest.param(4, marks=pytest.mark.slow)])
async def test_a_long_thread_compacts_and_loses_no_fact(desk, server, pages):
    """Each message has a number, and the model answers with all that it can see. With `pages`, turns are long too."""

    def script(request):
        known = sorted(set(map(int, re.findall(r"#(\d+)", json.dumps(request.body)))))
        if is_summary(request):
            return " ".join(f"#{number}" for number in known)
        looked = max(map(int, re.findall(r"page (\d+)", json.dumps(request.body))), default=0)
        if (asked.append(known[-1]), asked.count(known[-1]))[1] <= pages:
            return calls(("look", {"what": f"page {looked + 1} {'word ' * 300}"}))
        assert f"#{known[-1]} {filler}" in request.user_text, "the turn's own message is not verbatim"
        return str(len(known))

    server.script, server.context_bytes, filler, asked = script, 14_000, "blah " * 250, []
    turns = 6 if pages else 30
    async with desk() as world:
        for number in range(1, turns + 1):
            assert await world.result(await world.post("desk", f"#{number} {filler}")) == str(number)
    assert 2 <= sum(map(is_summary, server.requests)) <= (4 * turns if pages else turns // 3)


@pytest.mark.slow
async def test_a_late_turn_stores_no_more_than_an_early_one(desk, server):
    server.script = lambda request: ScriptedReply("Fine.", input_tokens=9, output_tokens=2)
    async with desk() as world:
        sessions = [await world.post("desk", "Hello.") for _ in range(3)]
        for _ in range(20):
            await world.result(sessions[-1])
            sessions.append(await world.post("desk", "Hello."))
        await world.result(sessions[-1])
        early, late = (len(codec.pack([c for c in world.commits if c.session == sessions[n]])) for n in (12, -1))
    assert late <= early + 8  # Numbers such as the size of a reservation take a byte or two more.


GUARDED = """
@app.guardrail
def no_names(value):
    text = str(value)
    return retinue.Violation("a name", text.replace("Secret", "X") if isinstance(value, str) else {"task": "X"}) \\
        if "Secret" in text else None

app.model_agent("desk", "You are desk.", guardrails={"input": ["no_names"], "on_violation": "%s"})
"""


@pytest.mark.parametrize("on_violation", ["block", "sanitize"])
async def test_a_guardrail_checks_what_a_stopped_turn_left_unchecked(server, tmp_path, on_violation):
    server.script = lambda request: "Fine."
    async with world_of(tmp_path, server, GUARDED % on_violation) as world:
        await world.post("desk", "Secret one")
        live = await world.post("desk", "Hello.", when_busy="interrupt")
        steer = await world.post("desk", "Secret two", when_busy="steer")
        assert await world.result(live) == "Fine."
        assert (await world.outcome(steer)).status == ("failed" if on_violation == "block" else "completed")
        await world.result(await world.post("desk", "Bye."))
    assert "Hello." in server.requests[-1].user_text
    assert not any("Secret" in request.user_text for request in server.requests)


TEAM = """
app.model_agent("lead", "You are lead.", delegation={"allow": ["helper"]})
app.model_agent("helper", "You are helper.")
"""


async def test_a_colleague_is_answered_from_the_whole_thread(server, tmp_path):
    asking = calls(("ask_colleague", {"agent": "parent", "question": "Which order?"}))
    server.script = ["Noted.", calls(delegate("helper")), asking, "A-1", "Found.", "Done."]
    async with world_of(tmp_path, server, TEAM) as world:
        await world.post("lead", "It is about A-1.")
        await world.result(await world.post("lead", "Find it."))
    assert "It is about A-1." not in server.requests[2].user_text
    assert "It is about A-1." in server.requests[3].user_text and "Which order?" in server.requests[3].user_text


PYTHON = """
@app.agent(delegation={"allow": ["helper"]})
async def counter(ctx, brief):
    if brief.task == "fail":
        raise ValueError("no")
    await ctx.sleep(1)
    seen = [f"{m['role']}: {m['content']}"[:16] for m in ctx.history]
    return {"seen": seen, "below": await ctx.delegate("helper", "x")}

@app.agent
async def helper(ctx, brief):
    return len(ctx.history)
"""


async def test_a_python_agent_has_the_history_after_a_crash_too(server, tmp_path):
    async with world_of(tmp_path, server, PYTHON) as world:
        *_, last = [await world.post("counter", text, when_busy="steer") for text in ("one", "fail", "three")]
        await world.settle()
        world.pass_time()
        await world.settle()
        world.kill_worker()
        assert await world.result(last) == {"seen": ["user: one", 'assistant: {"see', "user: fail"], "below": 0}


@pytest.mark.parametrize(("limit", "value"), [("THREAD_TURNS", 2), ("THREAD_BYTES", 1500)])
async def test_a_thread_past_a_limit_takes_no_more_turns(server, tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    async with world_of(tmp_path, server, PYTHON) as world:
        errors = [(await world.outcome(await world.post("counter", "go"))).error for _ in range(4)]
    assert [error and error.code for error in errors] == [None, None, "oversized", "oversized"]


async def test_a_prune_takes_a_thread_whole_or_not_at_all(server, tmp_path):
    server.script = lambda request: "Fine."
    async with world_of(tmp_path, server, TEAM) as world:
        await world.post("helper", "One.")
        await world.result(await world.post("helper", "And more.", when_busy="steer"))
        world.now += 100
        await world.result(await world.post("helper", "Two."))
        for closed_before, forgotten in [(world.now - 50, 0), (world.now + 1, 3)]:
            await world.history.threads.expire(closed_before)
            assert await world.history.pruning.forget(closed_before) == forgotten
        assert await world.history.threads.summary("chat") is None
        await world.result(await world.post("helper", "Three."))
    assert [request.user_text for request in server.requests[::2]] == ["One.\n\nAnd more.", "Three."]


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_other_providers_accept_a_steered_and_interrupted_thread(server, tmp_path, provider, monkeypatch):
    dig = ScriptedReply(calls=[("look", {"what": "it"}), ("dig", {"what": "here"})], thinking="Hmm.")
    look = ScriptedReply(pieces=[gate := threading.Event()], calls=[("look", {"what": "it"})])
    server.script = [look, "One.", dig, "Stopped."]
    monkeypatch.setattr("retinue_worker.durable.attempt.ONCE_GRACE", 0)
    async with world_of(tmp_path, server, code_for("model", server), provider) as world:
        first = await world.post("desk", "First.")
        await world.run_until(lambda: server.requests)
        await world.post("desk", "Steer.", when_busy="steer")
        gate.set()
        await world.result(first)
        await world.post("desk", "Second.")
        await world.run_until(lambda: app().ran)
        assert await world.result(await world.post("desk", "Stop.", when_busy="interrupt")) == "Stopped."
    assert server.requests[-1].user_text.split() == ["First.", "Steer.", "Second.", "Stop."]
