"""`retinue.testing.run`, as a project's own tests use it."""

import asyncio
import importlib
import logging
import os
import re
import sys
import textwrap
from typing import Annotated
from unittest import mock

import pytest

import retinue
from retinue.testing import ScriptedReply, run

WEEK = 7 * 86_400
app = retinue.App()
closed = []


def charge(amount):
    raise AssertionError("the real bank")


@app.resource
def pool():
    yield "pool"
    closed.append("pool")


@app.tool(effect="once", approval={"deadline": "1h"}, isolate=True)
def refund(amount: int, pool: Annotated[str, retinue.Use(pool)]):
    logging.getLogger("bank").warning("refunding %d", amount)
    return charge(amount)


@app.tool(effect="read")
async def hang():
    await asyncio.Event().wait()


@app.agent
async def patient(ctx, brief):
    await ctx.sleep(WEEK)
    return await ctx.call(refund, 5)


@app.agent
async def curious(ctx, brief):
    return [await ctx.ask_user("Why?"), await ctx.receive("go"), ctx.context, ctx.labels]


@app.agent
async def hasty(ctx, brief):
    return (await ctx.first([ctx.call(hang), ctx.sleep(0.01)]))[0]


app.model_agent("clerk", "Refund.", tools=[refund])


def test_a_week_and_an_approval_pass_and_a_patch_reaches_even_an_isolated_tool(monkeypatch):
    monkeypatch.setitem(globals(), "charge", lambda amount: f"paid {amount}")
    closed.clear()
    ran = run(app, "patient", "Go", people="approve")
    assert (ran.status, ran.result, closed) == ("completed", "paid 5", ["pool"])
    assert WEEK <= ran.seconds < WEEK + 3600
    assert [(request.tool, request.args) for request in ran.requests] == [("refund", {"amount": 5})]
    assert [(record.name, record.message) for record in ran.logs] == [("refund", "refunding 5")]


def test_a_request_that_nobody_decides_expires():
    ran = run(app, "patient", "Go")
    assert (ran.error.code, ran.seconds >= WEEK + 3600, ran.logs) == ("expired", True, [])


def test_a_tool_that_raises_leaves_its_traceback():
    ran = run(app, "patient", "Go", people=True)
    assert ran.error.message == "AssertionError: the real bank"
    assert re.findall(r", in (\w+)", ran.logs[-1].traceback) == ["refund", "charge"]  # The user's frames alone.


@pytest.mark.parametrize(
    ("people", "amount"),
    [
        (["approve"], 5),
        ({"refund": True}, 5),
        ({refund: True}, 5),
        ({"approval": "approve"}, 5),
        ({"decision": "approve", "args": {"amount": 3}}, 3),
        (lambda request: {"decision": "approve", "args": {"amount": request.args["amount"] - 1}}, 4),
        ({"refund": False}, None),
    ],
)
def test_each_way_to_decide(people, amount):
    ran = run(app, "patient", "Go", people=people, tools={refund: lambda amount: amount})
    assert (ran.result, ran.calls[0].args) == (amount, {"amount": amount or 5})


@pytest.mark.parametrize(
    ("stand_in", "result"), [("done", "done"), (mock.AsyncMock(return_value=1), 1), (OSError(), None)]
)
def test_each_kind_of_stand_in(stand_in, result):
    assert run(app, "patient", "Go", people="approve", tools={"refund": stand_in}).result == result


def test_a_stand_in_that_is_a_class_of_exception_is_raised():
    assert run(app, "patient", "Go", people="approve", tools={refund: KeyError}).error.message.startswith("KeyError")


def test_a_tool_can_be_patched_in_its_module(monkeypatch):
    monkeypatch.setitem(globals(), "refund", fake := mock.Mock(return_value="fake"))
    assert run(app, "patient", "Go", people="approve").result == "fake"
    fake.assert_called_once_with(amount=5)


async def test_an_async_test_awaits_it_and_keeps_its_own_loop():
    async def people(request):
        return str(asyncio.get_running_loop() is loop)

    loop, given = asyncio.get_running_loop(), {"context": {"user": 1}, "labels": {"a": "b"}}
    ran = await run(app, "curious", "Go", people=people, signals={"go": [1]}, **given)
    assert ran.result == ["True", [1], *given.values()]


def test_a_timer_beats_a_tool_that_hangs():
    assert run(app, "hasty", "Go").result == 1


def test_a_script_drives_a_model_agent_and_the_environment_is_restored(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the user's own")
    script = [ScriptedReply(calls=[("refund", {"amount": 9})]), "Refunded"]
    ran = run(app, "clerk", "Go", model=script, people="approve", tools={"refund": "ok"})
    assert (ran.result, ran.usage.requests, ran.model_requests[1].tool_results[0].content) == ("Refunded", 2, "ok")
    assert os.environ["OPENAI_API_KEY"] == "the user's own"


@pytest.mark.parametrize(
    ("agent", "options", "advice"),
    [
        ("clerk", {}, "Give its replies"),
        ("patent", {}, "Did you mean 'patient'"),
        ("patient", {"tools": {"refnd": 1}}, "Did you mean 'refund'"),
        ("patient", {"people": "yes"}, "Give one of approve, reject"),
        ("patient", {"people": []}, "has run out"),
        ("patient", {"people": [{"decision": "approve", "args": {"amount": "x"}}]}, "do not fit refund"),
        ("curious", {"people": "Because"}, "waits for the signal 'go'"),
    ],
)
def test_a_mistake_in_the_test_is_raised(agent, options, advice):
    with pytest.raises(retinue.RetinueError, match=advice):
        run(app, agent, "Go", **options)


def test_the_files_beside_app_py_are_loaded(tmp_path, monkeypatch):
    files = {
        "app.py": """
            import retinue
            app = retinue.App()
            @app.agent
            async def reader(ctx, brief):
                return ctx.evidence[0].text
        """,
        "retinue.yaml": "sources: [{source_id: terms, revision: v1, text: Be kind}]",
        "missions/read.yaml": """
            name: read
            goalTemplate: Read
            plannerConfig:
              plan:
                steps:
                  - {id: a, phase: deliver, action: delegate, agent: reader, task: Go,
                     evidence: [{source_id: terms, revision: v1}]}
        """,
    }
    (tmp_path / "missions").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(textwrap.dedent(text))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "app", raising=False)
    assert run(importlib.import_module("app").app, "read", {}).result == "Be kind"


def test_a_misspelt_key_of_people_is_refused():
    with pytest.raises(retinue.RetinueError, match=r"`people` has 'refnud'.*refund"):
        run(app, "patient", "Go", people={"refnud": "approve"})


def test_a_refused_call_is_among_the_calls():
    ran = run(app, "clerk", "Go", model=[ScriptedReply(calls=[("wipe", {"disk": "a"})]), "Sorry."])
    assert [(call.tool, call.args, call.status) for call in ran.calls] == [("wipe", {"disk": "a"}, "refused")]
