"""Every engine passes this: its worker dies at each boundary of a step in turn, and nothing recorded runs twice."""

import itertools
import json
import re
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from engines import outside
from retinue.testing import ScriptedFailure, ScriptedModelServer, ScriptedReply
from retinue_core.project.app_module import load_registry
from retinue_core.project.loader import load_project
from retinue_proto import events as ev
from retinue_proto.commands import Claim, Step
from retinue_worker.llm import summaries
from retinue_worker.llm.providers.pool import Providers
from support.in_process import in_process
from support.scripts import delegate, told, who

pytestmark = pytest.mark.xdist_group("agents_sdk")  # The SDKs take seconds to import, so one process does it.

PROJECT = Path(__file__).parent / "project"
ONCE = "pay"
WINDOW_BYTES, PAGES = 32_000, 5  # Of 20 KB each.
READING = [f"{what} {n}" for n in range(PAGES) for what in ("ask", "page", "summary")]
READING[-1] = "last"
# To add an engine, give the project a job of it, and say here what that job does when nothing goes wrong.
ENGINES = {
    "python": ["first", "look", "pay", "helper", "last"],
    "model": ["reply 0", "look", "pay", "reply 1", "helper", "reply 2", "reply 3", "again", "last"],
    "sdk": ["guardrail", "hook", "reply 0", "look", "pay", "reply 1", "helper", "reply 2", "reply 3", "again", "last"],
    "pydantic": ["hook", "reply 0", "look", "pay", "reply 1", "helper", "reply 2", "again", "last", "validator"],
    "mission": ["look", "pay", "helper", "thought", "last"],
    "chooser": ["one", "two", "scores", "last"],
    "reader": READING,
    "sdk_reader": READING,
    "pydantic_reader": READING,
}
# Of each agent that a model drives: its tool that pays, and its third call.
OWN_CALLS = {
    "model": ("pay", ("handoff", {"agent": "closer"})),
    "sdk": ("transfer", ("transfer_to_sdk_closer", {})),
    "pydantic": ("charge", ("look", {"name": "again"})),
}
SLOW = {"reader", "sdk", "sdk_reader", "pydantic", "pydantic_reader"}


def script(request):
    pages = sorted(set(re.findall(r"<page \d>", " ".join([request.user_text, *told(request)]))))
    if request.instructions == summaries.INSTRUCTIONS:
        return " ".join([*pages, outside.did(f"summary {len(pages) - 1}")])
    match who(request):
        case "reader" if len(pages) < PAGES:
            return ScriptedReply(outside.did(f"ask {len(pages)}"), [("read", {"name": f"page {len(pages)}"})])
        case "reader":
            return ScriptedFailure(400) if "last" in outside.broken else " ".join([*pages, outside.did("last")])
        case "model" | "sdk" | "pydantic" as agent if request.turn < 3:
            pay, third = OWN_CALLS[agent]
            calls = [[("look", {"name": "look"}), (pay, {"name": ONCE})], [delegate("helper")], [third]]
            return ScriptedReply(outside.did(f"reply {request.turn}"), calls[request.turn])
        case "closer" if request.turn == 3:
            return ScriptedReply(outside.did("reply 3"), [("look", {"name": "again"})])
        case "closer" | "pydantic" if "last" in outside.broken:
            return ScriptedFailure(400)
        case "closer" | "pydantic":
            return " ".join([*told(request), outside.did("last")])
        case "candidate":
            return outside.did(request.model)
    if "candidate-1" in request.user_text:
        return json.dumps({"scores": [1, 2], "why": outside.did("scores")})
    return outside.did("thought")


@pytest.fixture(scope="module")
def project():
    catalog = load_project(PROJECT).catalog
    with ScriptedModelServer(script, context_bytes=WINDOW_BYTES) as server:
        models = {name: replace(model, base_url=f"{server.url}/v1") for name, model in catalog.models.items()}
        yield replace(catalog, models=models), load_registry(PROJECT)


@pytest.fixture
async def providers():
    providers = Providers()
    yield providers
    await providers.close()


def person(request):
    if request.kind == "approval":
        return "approve", {}
    return ("done", {"answer": outside.token(ONCE)}) if ONCE in outside.happened else ("retry", {})


class Crash:
    """Kills the worker at one boundary: just before a claim or a step is stored, or before its verdict is heard."""

    def __init__(self, world, boundary):
        self.world, self.boundaries_left = world, boundary
        self.recorded, self.happened_before = None, 0
        world.before_command = world.after_command = self.cross

    def cross(self, command):
        if isinstance(command, Claim | Step):
            self.boundaries_left -= 1
            if self.boundaries_left == -1:
                self.recorded, self.happened_before = recorded(self.world), len(outside.happened)
                self.world.kill_worker()


def recorded(world):
    log = msgspec.msgpack.encode(world.events(ev.StepRecorded, ev.OutcomeReached))
    return {name for name in outside.happened if outside.token(name).encode() in log}


async def start(world, engine):
    return world.start_mission(engine, {}) if engine == "mission" else await world.delegate(engine, "Go")


async def fail_at_the_last_step(world, engine):
    outside.broken.add("last")
    session = await start(world, engine)
    assert (await world.outcome(session, person)).status == "failed"
    outside.broken.clear()
    return session


@pytest.mark.parametrize(
    "is_retry", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["first session", "retry"]
)
@pytest.mark.parametrize("engine", [pytest.param(e, marks=[pytest.mark.slow] * (e in SLOW)) for e in ENGINES])
async def test_nothing_recorded_runs_twice(engine, is_retry, project, providers, tmp_path):
    results = []
    for boundary in itertools.count():
        outside.happened.clear()
        async with in_process(tmp_path / str(boundary), *project, providers) as world:
            earlier = await fail_at_the_last_step(world, engine) if is_retry else None
            crash = Crash(world, boundary)
            results.append(await world.result(world.retry(earlier) if earlier else await start(world, engine), person))
        if crash.recorded is None:
            break
        assert not crash.recorded.intersection(outside.happened[crash.happened_before :]), boundary
        assert outside.happened.count(ONCE) == ENGINES[engine].count(ONCE), boundary
        assert set(outside.happened) == set(ENGINES[engine]), boundary
    # The last run was over before its boundary came, so it is what every other must agree with.
    assert Counter(outside.happened) == Counter(ENGINES[engine])
    assert results == [results[-1]] * len(results)
    assert boundary >= 8
