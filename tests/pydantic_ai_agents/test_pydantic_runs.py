"""Agents of pydantic-ai in process, on their own model at the scripted model server."""

import hashlib
import json
import sys
import textwrap

import pytest

from model_agents.worlds import world_of
from retinue.testing import ScriptedFailure, ScriptedReply
from retinue_core.project.app_module import load_registry
from retinue_proto import events as ev
from support.scripts import by_agent, calls, delegate, repeat_results, told, who

HEADER = """
import asyncio
from dataclasses import dataclass
from typing import Annotated
from pydantic import AfterValidator, BaseModel
from pydantic_ai import *
from pydantic_ai.capabilities import *
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

def model(name="scripted"):
    return OpenAIChatModel(name, provider=OpenAIProvider(base_url="URL/v1", api_key="KEY"))

def agent(name, on=None, **options):
    return Agent(on or model(), name=name, instructions=f"You are {name}.", **options)

ran = []
"""
PNG = bytes.fromhex(
    "89504e470d0a1a0a0000000d4948445200000001000000010806000000"
    "1f15c4890000000d49444154789c6360000002000001e221bc330000000049454e44ae426082"
)


@pytest.fixture
def project(server, tmp_path):
    header = HEADER.replace("URL", server.url).replace("KEY", server.api_key)
    return lambda code: world_of(tmp_path, server, header + textwrap.dedent(code), api_key_env="MODEL_KEY")


@pytest.fixture(autouse=True)
def key(server, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", server.api_key)


def ran():
    return sys.modules["app"].ran


def dying(world, choice="approve", **fields):
    """A person who decides only once the worker has died, so that the job is replayed."""

    def person(request):
        assert not world.worker.attempts
        world.asked = [*getattr(world, "asked", ()), request]
        world.kill_worker()
        return choice, fields

    return person


def requests_counted(world):
    return len(world.events(ev.Reserved))


PAYING = {
    "requires_approval": "desk.tool_plain(requires_approval=True)(pay); app.pydantic_agent(desk)",
    "option": "desk.tool_plain(pay); app.pydantic_agent(desk, tools={'pay': {'approval': True}})",
    "toolset": "app.pydantic_agent(agent('desk', toolsets=[FunctionToolset([pay], id='bank').approval_required()]))",
    "ApprovalRequired": """
@desk.tool(name="pay")
def careful(ctx: RunContext, amount: int) -> str:
    if not ctx.tool_call_approved:
        raise ApprovalRequired
    return pay(amount)
app.pydantic_agent(desk, tools={"pay": {"effect": "once"}})
""",
}
PAY = """
desk = agent("desk", output_type=[str, DeferredToolRequests])
def pay(amount: int) -> str:
    ran.append(amount)
    return f"paid {amount}"
"""


@pytest.mark.parametrize("how", PAYING)
async def test_a_call_waits_for_a_person_with_no_worker(project, server, how):
    server.script = by_agent(desk=[calls(("pay", {"amount": 5})), repeat_results])
    async with project(PAY + PAYING[how]) as world:
        assert "rejected" in await world.result(await world.delegate("desk", "Go"), dying(world, "reject"))
        assert ran() == []
        edited = await world.result(await world.delegate("desk", "Go"), dying(world, "approve", args={"amount": 2}))
        assert edited == 'A person changed the arguments to {"amount":2}.\npaid 2'
        assert await world.result(await world.delegate("desk", "Go"), dying(world)) == "paid 5"
        assert (ran(), len(world.asked), len(server.requests)) == ([2, 5], 3, 6)


@pytest.mark.parametrize(
    "change", ["desk.tool_plain(name='other')", "desk.instructions(lambda: 1 / 0); desk.tool_plain"]
)
async def test_a_changed_agent_blocks_its_job(project, server, tmp_path, change):
    server.script = by_agent(desk=[calls(("pay", {"amount": 5})), repeat_results])
    async with project(PAY + PAYING["requires_approval"]) as world:
        session = await world.delegate("desk", "Go")
        await world.settle()
        [app] = tmp_path.glob("*/project/app.py")
        code = app.read_text()
        app.write_text(code.replace("desk.tool_plain(requires_approval=True)", change))
        world.registry = load_registry(app.parent)
        world.kill_worker()
        world.decide(next(iter(world.requests)), "reject")
        await world.settle()
        assert "departs from its record" in world.events(ev.TaskReleased)[-1].reason
        assert len(server.requests) == 1 and not world.views[session].is_closed


async def test_a_replay_that_skips_a_call_blocks_before_it_starts_another(project, server, tmp_path):
    server.script = [calls(("look", {})), calls(("pay", {"amount": 5}))]
    async with project(f"{PAY}desk.tool_plain(name='look')(lambda: 1)\n{PAYING['ApprovalRequired']}") as world:
        # The worker dies once the second reply is recorded, and the next one has no `look`.
        def change(command):
            if getattr(command, "spent", None) and len(server.requests) == 2:
                [app] = tmp_path.glob("*/project/app.py")
                app.write_text(app.read_text().replace("name='look'", "name='see'"))
                world.registry = load_registry(app.parent)
                world.kill_worker()

        world.after_command = change
        await world.delegate("desk", "Go")
        await world.settle()
        assert "departs from its record" in world.events(ev.TaskReleased)[-1].reason
        assert [event.spec.name for event in world.events(ev.TaskCreated)] == ["desk", "look"]


@pytest.mark.parametrize("fields", ["", "model='default'"])
async def test_typed_output_is_validated_once(project, server, fields):
    def answer(request, total):
        has_tool = "final_result" in json.dumps(request.body.get("tools"))
        return calls(("final_result", {"total": total})) if has_tool else json.dumps({"total": total})

    server.script = by_agent(
        desk=[lambda r: answer(r, -1), calls(("ask_user", {"question": "?"})), lambda r: answer(r, 3)]
    )
    code = f"""
    class Bill(BaseModel):
        total: int
    desk = agent("desk", output_type=Bill)
    @desk.output_validator
    def positive(bill: Bill) -> Bill:
        ran.append(bill.total)
        if bill.total < 0:
            raise ModelRetry("No credit.")
        return Bill(total=bill.total * 2)
    app.pydantic_agent(desk, ask_user=True, {fields})
    """
    async with project(code) as world:
        assert await world.result(await world.delegate("desk", "Go"), dying(world, "answer", answer="3")) == {
            "total": 6
        }
        assert ran() == [-1, 3] and "No credit." in json.dumps(server.requests[1].body)
        server.script = lambda request: answer(request, -1)
        error = (await world.outcome(await world.delegate("desk", "Go"))).error
        assert error.code == "invalid_output" and "No credit." in error.message


@pytest.mark.parametrize("as_text", [False, True])
async def test_an_output_function_runs_once_for_each_answer(project, server, as_text):
    def answer(text):
        return text if as_text else calls(("final_result", {"text": text}))

    server.script = by_agent(desk=[answer("no"), calls(("ask_user", {"question": "?"})), answer("yes")])
    code = f"""
    def save(text: str) -> int:
        ran.append(text)
        if text == "no":
            raise ModelRetry("Say yes.")
        return 1
    app.pydantic_agent(agent("desk", output_type={"TextOutput(save)" if as_text else "save"}), ask_user=True)
    """
    async with project(code) as world:
        assert await world.result(await world.delegate("desk", "Go"), dying(world, "answer", answer="!")) == 1
        assert ran() == ["no", "yes"]


async def test_a_failure_that_a_hook_gets_over_is_met_again_in_a_replay(project, server):
    server.script = [ScriptedFailure(400), "Done."]
    code = """
    class Stubborn(AbstractCapability):
        id = "stubborn"
        @durable_operation("fail")
        async def fail(self) -> None:
            ran.append("fail")
            raise KeyError
        async def before_run(self, ctx):
            try:
                await self.fail()
            except retinue.RetinueError:
                pass
        async def on_model_request_error(self, ctx, *, request_context, error):
            return ModelResponse([ToolCallPart("ask_user", {"question": error.code}, "call")])
    app.pydantic_agent(agent("desk", capabilities=[Stubborn()]), ask_user=True)
    """
    async with project(code) as world:
        assert await world.result(await world.delegate("desk", "Go"), dying(world, "answer", answer="!")) == "Done."
        assert (ran(), len(server.requests), world.asked[0].question) == (["fail"], 2, "model_request")


async def test_dependencies_come_from_the_context_and_keep_their_changes(project, server):
    server.script = by_agent(desk=[calls(("find", {})), calls(("refund", {})), repeat_results])
    code = """
    @dataclass
    class Case:
        user: int
        order: str = ""
    desk = agent("desk", deps_type=Case)
    @desk.tool
    def find(ctx: RunContext[Case]) -> str:
        ctx.deps.order = f"order of {ctx.deps.user}"
        return "found"
    @desk.tool(requires_approval=True)
    def refund(ctx: RunContext[Case]) -> str:
        return ctx.deps.order
    app.pydantic_agent(desk)
    app.pydantic_agent(desk, "other", deps=lambda context: Case(len(context)))
    """
    async with project(code) as world:
        for name, context, said in [("desk", {"user": 7}, "order of 7"), ("other", {"a": 1}, "order of 1")]:
            assert await world.result(await world.delegate(name, "Go", context), dying(world)) == f"found | {said}"
        error = (await world.outcome(await world.delegate("desk", "Go", {"user": "s3cret"}))).error
        assert error.code == "invalid" and "user: " in error.message and "s3cret" not in error.message


async def test_a_tool_gets_the_values_that_the_run_had(project, server):
    asked = [("cents", {"amount": 5}), ("cents", {"amount": 13}), ("lax", {"n": "4"}), ("bank_whole", {"total": 1})]
    server.script = by_agent(desk=[calls(*asked), repeat_results])
    code = """
    class Bill(BaseModel):
        total: int
    def cents(amount: Annotated[int, AfterValidator(lambda n: n * 100)]) -> int:
        return amount
    def lax(n: int, limit: int = None) -> int:
        return n
    def whole(bill: Bill) -> Bill:
        return bill
    async def change(ctx, *, call, tool_def, args):
        await asyncio.sleep(0.01 * len(call.tool_name))
        if args == {"amount": 1300}:
            raise SkipToolExecution("unlucky")
        return {"bill": Bill(total=9)} if "bill" in args else args
    bank = FunctionToolset([whole], id="bank").prefixed("bank")
    hooks = Hooks(before_tool_execute=change)
    app.pydantic_agent(agent("desk", tools=[cents, lax], toolsets=[bank], capabilities=[hooks]))
    """
    async with project(code) as world:
        assert await world.result(await world.delegate("desk", "Go")) == '500 | unlucky | 4 | {"total":9}'
        assert len(world.events(ev.TaskWaiting)) == 1, "the calls did not start together"


async def test_a_tools_failure_is_what_it_is_to_the_library(project, server):
    code = """
    def fail(how: str) -> str:
        raise {"retry": ModelRetry, "failed": ToolFailed, "bug": KeyError, "later": lambda _: CallDeferred()}[how](how)
    def peek(ctx: RunContext) -> int:
        return len(ctx.messages)
    app.pydantic_agent(agent("desk", tools=[fail, peek]))
    """
    async with project(code) as world:

        async def outcome(*call):
            server.script = by_agent(desk=[calls(call), repeat_results])
            return await world.outcome(await world.delegate("desk", "Go"))

        for how in ("retry", "failed"):
            assert how.encode() in (await outcome("fail", {"how": how})).result
        assert "The tool fail failed. KeyError" in (await outcome("fail", {"how": "bug"})).error.message
        assert (await outcome("fail", {"how": "later"})).error.code == "not_durable"
        assert "no `ctx.messages`" in (await outcome("peek", {})).error.message


async def test_a_once_call_that_asked_for_a_retry_is_not_repeated_without_a_person(project, server):
    server.script = [calls(("pay", {})), calls(("pay", {})), "Gave up."]
    code = """
    def pay() -> str:
        ran.append("pay")
        raise ModelRetry("The bank hung up.")
    app.pydantic_agent(agent("desk", tools=[pay]), tools={"pay": {"effect": "once"}})
    """
    async with project(code) as world:
        assert await world.result(await world.delegate("desk", "Go"), dying(world, "reject")) == "Gave up."
        assert ran() == ["pay"]


async def test_a_call_whose_result_is_too_large_is_not_repeated_in_a_thread(project, server, monkeypatch):
    monkeypatch.setattr("retinue_proto.limits.VALUE_BYTES", 100_000)
    server.script = [calls(("pay", {})), calls(("pay", {})), "Gave up."]
    code = """
    def pay(ctx: RunContext[dict]) -> str:
        ran.append("pay")
        ctx.deps["paid"] = len(ran)
        return "x" * 200_000
    app.pydantic_agent(agent("desk", tools=[pay], deps_type=dict), deps=lambda context: {})
    """
    async with project(code) as world:
        assert await world.result(await world.post("desk", "Go"), dying(world, "reject")) == "Gave up."
        assert ran() == ["pay"]


NESTED = """
inner = agent("inner")
@inner.tool_plain
def pun() -> str:
    return "pun"
desk = agent("desk")
@desk.tool
async def joke(ctx: RunContext) -> str:
    return (await inner.run("Joke.", usage=ctx.usage)).output
"""


async def test_an_agent_that_a_tool_runs_is_held_to_the_budget(project, server):
    server.script = by_agent(desk=[calls(("joke", {})), repeat_results], inner=[calls(("pun", {})), repeat_results])
    code = """
app.pydantic_agent(desk, tools={"joke": {"effect": "read"}})
app.pydantic_agent(desk, "poor", limits={"max_requests": 2})
"""
    async with project(NESTED + code) as world:
        assert await world.result(await world.delegate("desk", "Go")) == "pun"
        assert requests_counted(world) == len(server.requests) == 4
        assert (await world.outcome(await world.delegate("poor", "Go"))).error.code == "budget"
        assert len(server.requests) == 6


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("app.pydantic_agent(desk)", 'Give it the effect "read"'),
        (
            "app.pydantic_agent(desk, tools={'joke': {'effect': 'read'}}); app.pydantic_agent(inner)",
            "outside its rules",
        ),
    ],
)
async def test_a_nested_run_that_would_escape_is_refused(project, server, code, said):
    server.script = [calls(("joke", {}))]
    async with project(NESTED + code) as world:
        error = (await world.outcome(await world.delegate("desk", "Go"))).error
    assert error.code == "not_durable" and said in error.message


async def test_an_agent_that_a_history_processor_runs_is_recorded(project, server):
    server.script = by_agent(desk=[calls(("ask_user", {"question": "?"})), "Done."], inner=["Short."])
    code = """
    async def shorten(messages):
        await agent("inner").run(f"Shorten {len(messages)}.")
        return messages
    app.pydantic_agent(agent("desk", capabilities=[ProcessHistory(shorten)]), ask_user=True)
    """
    async with project(code) as world:
        await world.result(await world.delegate("desk", "Go"), dying(world, "answer", answer="!"))
        assert list(map(who, server.requests)) == ["inner", "desk"] * 2 and requests_counted(world) == 4


async def test_requests_are_capped_retried_and_counted_by_retinue_alone(project, server):
    code = """
    app.pydantic_agent(agent("desk", model_settings={"max_tokens": 77}))
    app.pydantic_agent(agent("poor"), limits={"max_output_tokens": 40})
    """
    async with project(code) as world:
        server.script = [
            ScriptedFailure(500),
            ScriptedFailure(429),
            "Hello.",
            "Hi.",
            ScriptedFailure(401, server.api_key),
        ]
        assert await world.result(await world.delegate("desk", "Go")) == "Hello."
        await world.result(await world.delegate("poor", "Go"))
        assert [request.body["max_completion_tokens"] for request in server.requests] == [77, 77, 77, 40]
        assert requests_counted(world) == 4
        error = (await world.outcome(await world.delegate("desk", "Go"))).error
        assert error.code == "model_auth" and server.api_key not in repr(world.commits)


@pytest.mark.parametrize(
    "how",
    [
        "on=FallbackModel(model('down'), model())",
        "on=model('down'), capabilities=[ModelFallback('up'), ResolveModelId(lambda ctx, name: model())]",
        "on=model('down'), capabilities=[ModelFallback(model())]",
    ],
)
async def test_the_librarys_fallbacks_are_counted_and_replayed(project, server, how):
    replies = by_agent(desk=[calls(("ask_user", {"question": "?"})), "Done."])
    server.script = lambda request: ScriptedFailure(503) if request.model == "down" else replies(request)
    async with project(f"app.pydantic_agent(agent('desk', {how}), ask_user=True)") as world:
        assert await world.result(await world.delegate("desk", "Go"), dying(world, "answer", answer="!")) == "Done."
        assert [request.model for request in server.requests] == ["down", "scripted"] * 2
        assert requests_counted(world) == 4


async def test_the_librarys_retries_wait_on_a_timer(project, server):
    server.script = [ScriptedFailure(503), "Done."]
    async with project("app.pydantic_agent(agent('desk', capabilities=[RetryOnModelErrors()]))") as world:
        assert await world.result(await world.delegate("desk", "Go")) == "Done."
        assert [event.spec.kind for event in world.events(ev.TaskCreated)] == ["agent", "timer"]


async def test_it_delegates_and_keeps_its_tools_to_itself(project, server):
    server.script = by_agent(desk=[calls(delegate("helper")), repeat_results])
    code = """
    def own() -> str: ...
    app.pydantic_agent(agent("desk", tools=[own]), delegation={"allow": ["helper"]})
    @app.agent
    async def helper(ctx, brief):
        try:
            await ctx.call("own")
        except retinue.TaskFailed as error:
            return error.code
    """
    async with project(code) as world:
        assert await world.result(await world.delegate("desk", "Go")) == "not_allowed"


async def test_guardrails_check_each_value_once(project, server):
    pay = calls(("pay", {"to": "SECRET"}))
    server.script = by_agent(desk=[pay, calls(("ask_user", {"question": "?"})), "It is SECRET."])
    code = """
    import json
    @app.guardrail
    def quiet(value):
        ran.append(text := json.dumps(value))
        return retinue.Violation("secret", json.loads(text.replace("SECRET", "***"))) if "SECRET" in text else None
    def pay(to: str) -> str:
        return f"paid {to} from " + "secret".upper()
    guardrails = {"input": ["quiet"], "output": ["quiet"], "on_violation": "sanitize"}
    app.pydantic_agent(agent("desk", tools=[pay]), guardrails=guardrails, ask_user=True)
    """
    async with project(code) as world:
        outcome = await world.outcome(await world.delegate("desk", "Pay SECRET"), dying(world, "answer", answer="!"))
        assert outcome.result == b'"It is ***."' and outcome.warnings
        assert len(ran()) == len(set(ran())) == 6
        assert "SECRET" not in repr([[r.body for r in server.requests], world.said, world.events(ev.StepRecorded)])
    assert told(server.requests[1]) == ["paid *** from ***"]


@pytest.mark.parametrize("fields", ["", "model='default'"])
async def test_files_reach_the_model_and_a_long_result_is_cut(project, server, fields):
    file = {"name": "b.png", "media_type": "image/png", "file_id": hashlib.sha256(PNG).hexdigest()}
    server.script = [calls(("draw", {}), ("paint", {}), ("ramble", {}), ("size", {"file": file})), "Seen."]
    code = f"""
    def draw() -> retinue.File:
        return retinue.File.from_bytes({PNG + b"a"!r}, "a.png")
    def paint() -> BinaryContent:
        return BinaryContent({PNG!r}, media_type="image/png")
    async def size(file: retinue.File) -> int:
        return len(await file.read())
    def ramble() -> str:
        return "word " * 40_000
    app.pydantic_agent(agent("desk", tools=[draw, paint, ramble, size]), {fields})
    """
    async with project(code) as world:
        await world.blobs.put_file(PNG)
        assert await world.result(await world.delegate("desk", {"task": "Look.", "files": [file]})) == "Seen."
    assert [json.dumps(request.body).count("data:image/png;base64") for request in server.requests] == [1, 3]
    assert len(told(server.requests[1])[2]) < 100_000 and told(server.requests[1])[3] == str(len(PNG))


async def test_a_fork_takes_over_the_work_before_its_task(project, server):
    server.script = by_agent(desk=[calls(("look", {"n": 1})), calls(("look", {"n": 2})), ScriptedReply("Done.")])
    async with project("def look(n: int): ran.append(n)\napp.pydantic_agent(agent('desk', tools=[look]))") as world:
        await world.result(first := await world.delegate("desk", "Go"))
        assert await world.result(await world.fork(first, at=3)) == "Done."
        assert ran() == [1, 2, 2] and [request.turn for request in server.requests[3:]] == [2]
