"""What a server really reads and generates stays within a token limit. The real kernel and worker, in this process."""

import json
import random
import threading

import pytest

from retinue.testing import ScriptedFailure, ScriptedReply
from retinue_core.project.app_module import load_registry
from retinue_core.project.loader import load_project
from retinue_proto import events as ev
from retinue_proto.base import NO_USAGE
from retinue_worker import metrics
from support.in_process import in_process
from support.scripts import delegate, who

pytestmark = pytest.mark.xdist_group("models")  # The SDKs take seconds to import, so one process does it.

APP = '''
from retinue import App

app = App()


@app.tool(effect="read")
def look() -> str:
    """Looks."""
    return "Nothing yet."
'''
OWN_MODEL = """
import agents, openai
from retinue import App

app = App()
client = openai.AsyncOpenAI(api_key="unused", base_url={url!r}, max_retries=0)
model = agents.OpenAIChatCompletionsModel("scripted", client)
tools = [agents.function_tool(lambda: "Nothing yet.", name_override="look")]
settings = agents.ModelSettings(timeout=0.25)
app.openai_agent(agents.Agent("own", instructions="You are own.", model=model, tools=tools, model_settings=settings))
"""


@pytest.fixture
def run(tmp_path, server, providers):
    """Gives the outcome and the usage of one job."""

    async def run(provider="openai-compatible", limits=None, **fields):
        is_own = provider == "own"
        model = server.model_config("openai" if is_own else provider, **fields)
        (tmp_path / "agents").mkdir(exist_ok=True)
        files = {
            "retinue.yaml": json.dumps({"models": {"default": model}, "limits": limits or {}}),
            "app.py": OWN_MODEL.format(url=f"{server.url}/v1") if is_own else APP,
            "agents/lead.yaml": "{prompt: You are lead., tools: [look], delegation: {allow: [helper]}}",
            "agents/helper.yaml": "{prompt: You are helper., tools: [look]}",
        }
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        project, data = (load_project(tmp_path).catalog, load_registry(tmp_path)), tmp_path / str(len(server.requests))
        async with in_process(data, *project, providers) as world:
            outcome = await world.outcome(await world.delegate("own" if is_own else "lead", "Go"))
            return outcome, sum((event.usage for event in world.events(ev.Spent)), NO_USAGE)

    return run


def unreliable(seed):
    def script(request):
        chance = random.Random(f"{seed} {next(numbers)}")
        if chance.random() < 0.1:
            return ScriptedFailure(chance.choice([429, 503]), retry_after=0)
        helpers = [delegate("helper")] * 3 if "delegate" in request.tools else []
        calls = chance.choice([[("look", {})], [("look", {})], helpers, helpers if who(request) == "lead" else []])
        return ScriptedReply(
            "word " * chance.choice([0, 5, 900]),
            calls or [("look", {})] * (who(request) != "helper"),
            thinking="Hm. " * chance.choice([0, 0, 300]),
            hidden_tokens=chance.choice([0, 500, 3000, 20_000]),
            finish_reason=chance.choice([None] * 9 + ["insufficient_system_resource"]),
            fault=chance.choice([None] * 7 + ["break", "break", "hang"]),
        )

    numbers = iter(range(10**6))
    return script


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 25))])
@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic", "openai", "own"])
async def test_timeouts_broken_streams_and_hidden_reasoning_stay_within_the_limit(run, server, provider, seed):
    limit = random.Random(seed).choice([5000, 30_000, 80_000])
    server.script = unreliable(f"{provider} {seed}")
    outcome, usage = await run(provider, {"max_total_tokens": limit}, timeout="0.25s")
    assert outcome.error.code in ("budget", "model_unavailable", "output_cut_off"), outcome
    assert 0 < server.generated_tokens <= usage.output_tokens
    assert server.read_tokens + server.generated_tokens <= usage.total_tokens <= limit


@pytest.mark.parametrize("provider", ["openai-compatible", "anthropic", "openai", "own"])
async def test_with_no_max_tokens_a_model_has_room_to_think(run, server, provider):
    server.script = [ScriptedReply("Done", hidden_tokens=25_000)]
    assert (await run(provider))[0].status == "completed"


async def test_under_a_limit_siblings_run_side_by_side_and_a_thinker_still_gets_room(run, server):
    together = threading.Barrier(5)

    def script(request):
        if who(request) == "helper":
            return str(together.wait(30))
        return (
            ScriptedReply("Done", hidden_tokens=9000) if request.turn else ScriptedReply("", [delegate("helper")] * 5)
        )

    server.script = script
    assert (await run(limits={"max_total_tokens": 60_000}))[0].status == "completed"
    assert [request.max_tokens for request in server.requests] == [4096] * 7 + [32_000]


@pytest.mark.parametrize(
    ("refusal", "most", "then"),
    [
        ("max_tokens is too large: {0}. This model supports at most 16384 completion tokens.", 16_384, [16_384]),
        ("Invalid max_tokens value", 4096, [8000, 4096]),
        ("The maximum context length is 4096 tokens. You requested {0} in the completion.", 3500, [1024]),
    ],
)
async def test_a_server_that_refuses_so_much_is_asked_for_less_from_then_on(run, server, refusal, most, then):
    server.script = lambda r: ScriptedFailure(400, refusal.format(r.max_tokens)) if r.max_tokens > most else "Done"
    assert [(await run())[0].status for _ in range(2)] == ["completed"] * 2
    assert [request.max_tokens for request in server.requests] == [32_000, *then, then[-1]]


async def test_a_max_tokens_that_is_set_is_never_changed(run, server):
    server.script = [ScriptedFailure(400, "max_tokens is too large"), ScriptedReply("Done", hidden_tokens=9000)]
    assert [(await run(max_tokens=8000))[0].error.code for _ in range(2)] == ["model_request", "output_cut_off"]


async def test_a_reply_that_the_server_cut_short_does_not_ask_for_a_higher_max_tokens(run, server):
    server.script = [ScriptedReply("Half", finish_reason="length")]
    assert "server's own limit" in (await run())[0].error.message


@pytest.mark.parametrize("provider", ["openai-compatible", "own"])
async def test_an_empty_reply_is_asked_for_again_and_then_fails(run, server, provider):
    server.script = [
        "",
        ScriptedReply("Half", finish_reason="abort"),
        ScriptedReply(calls=[("look", {})], loose=True),
        "Done",
    ]
    assert (await run(provider))[0].result == b'"Done"'
    server.script = lambda _: ScriptedReply(thinking="Hm")
    error = (await run(provider))[0].error
    assert (error.code, "empty reply" in error.message, len(server.requests)) == ("model_unavailable", True, 4 + 6)


async def test_an_sdk_agents_own_model_is_read_as_any_other(run, server):
    def script(request):
        if "max_tokens" in request.body:
            return ScriptedFailure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if not request.turn:
            return ScriptedReply(calls=[("look", {})], thinking="Hm")
        return ScriptedFailure(402, "Pay up", under_200=True)

    server.script = script
    error = (await run("own"))[0].error
    assert ("out of quota" in error.message, "Pay up" in error.message) == (True, True)
    assert server.requests[-1].thinking == ["Hm"]


async def test_an_expired_key_is_counted(run, server):
    errors = metrics.MODEL_ERRORS.labels("expired", "model_auth")
    server.api_key = "another"
    assert (await run(model="expired"))[0].error.code == "model_auth"
    assert [sample.value for sample in errors.collect()[0].samples if sample.name.endswith("_total")] == [1]
