"""A value arrives equal to what was sent, or is refused with the reason."""

import hashlib
import json
import math
import os
import subprocess
import sys
from collections import Counter
from datetime import date
from pathlib import PurePosixPath
from typing import Any

import pydantic
import pytest

from calls.replay_values import PROJECT
from retinue_core.formats.typed_values import UNKNOWN, encode_argument
from retinue_core.project.app_module import load_registry
from retinue_core.project.loader import load_project
from retinue_proto import codec
from retinue_proto import events as ev
from retinue_proto.base import RetinueError
from support.in_process import in_process

SEEDS = range(25)


def has_no_json_form(kind, value):
    """All that may be refused."""
    match kind:
        case "number":
            return not math.isfinite(value)
        case "options":
            return not math.isfinite(value.limit)
        case "parcel":
            return not math.isfinite(value.options[0].limit)
        case "data":
            return value.decode(errors="replace").encode() != value
        case "either":
            return isinstance(value, date)  # The tool would read its text as the str.
    return kind == "secret"


async def test_generated_values_arrive_whole_and_replay_under_another_hash_seed(tmp_path):
    catalog, registry, refused, expected = load_project(PROJECT).catalog, load_registry(PROJECT), Counter(), []
    app = sys.modules["app"]
    async with in_process(tmp_path, catalog, registry) as world:
        for seed in SEEDS:
            app.arrived.clear()
            start = len(world.commits)
            await world.delegate("sender", str(seed))
            await world.settle()
            events = [event for commit in world.commits[start:] for event in commit.events]
            refusals = {e.spec.call: e.problem.message for e in events if isinstance(e, ev.TaskRefused)}
            for number, (kind, value) in enumerate(app.values(seed)):
                if has_no_json_form(kind, value):
                    assert "'value' would not arrive whole" in refusals[number], (seed, kind)
                    refused[kind] += 1
                else:
                    assert number in app.arrived, (seed, kind, refusals.get(number))
                    assert (type(app.arrived[number]), app.arrived[number]) == (type(value), value), (seed, kind)
            expected.append([refusals.get(number) for number in range(len(app.KINDS))])
    assert refused.keys() == {"number", "options", "parcel", "data", "either", "secret"}

    (folder := tmp_path / "replay").mkdir()
    (folder / "log").write_bytes(codec.pack(world.commits))
    other_seed = "1" if os.environ.get("PYTHONHASHSEED") == "2" else "2"
    env = os.environ | {"PYTHONHASHSEED": other_seed, "PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-m", "calls.replay_values", folder], env=env)
    assert json.loads(printed) == {"results": expected, "called again": 0}


class Aliased(pydantic.BaseModel):
    dry_run: bool = pydantic.Field(False, alias="dryRun")


class Hidden(pydantic.BaseModel):
    token: str = pydantic.Field("", exclude=True)


class Wider(Aliased):
    more: int = 0


@pytest.mark.parametrize(
    ("value", "annotation", "form"),
    [
        (b"hello", bytes, "hello"),
        ((1, {"b", "a"}), Any, [1, ["a", "b"]]),
        ((1, 2), list[int], [1, 2]),
        (PurePosixPath("/a"), str, "/a"),
        (Aliased(dryRun=True), dict, {"dry_run": True}),
        ([Aliased(dryRun=True)], UNKNOWN, [{"dryRun": True}]),
        ({"on": date(2030, 1, 2)}, UNKNOWN, {"on": "2030-01-02"}),
    ],
)
def test_where_no_annotation_names_the_type_its_json_form_arrives(value, annotation, form):
    assert encode_argument("x", value, annotation) == form


@pytest.mark.parametrize(
    ("value", "annotation", "reason"),
    [
        (b"hello", Any, "annotated as bytes"),
        ({"a": [b"hello"]}, UNKNOWN, "no bytes"),
        (b"\xff", bytes, "UTF-8"),
        ([float("nan")], UNKNOWN, "no NaN"),
        ([Hidden(token="sk-secret")], list[Hidden], r"\[0\].token would go from str to another str"),
        (Hidden(token="sk-secret"), UNKNOWN, "token would go"),
        (Wider(more=1), Aliased, "from Wider to Aliased"),
        ((1, 2), int, "valid integer"),
    ],
)
def test_a_refusal_says_where_and_why_and_quotes_no_value(value, annotation, reason):
    with pytest.raises(RetinueError, match=reason) as caught:
        encode_argument("x", value, annotation)
    assert "sk-secret" not in caught.value.message


FORMER = """
import pydantic

class Options(pydantic.BaseModel):
    dry_run: bool = pydantic.Field(False, alias="dryRun")

@app.tool(effect="once")
def pay(options: Options, amount: int):
    ran.append(amount)

@app.agent
async def clerk(ctx, brief):
    await ctx.call(pay, options=Options(dryRun=True), amount=5)
    await ctx.sleep("1h")
    return await ctx.step(lambda: 1 / (len(ran) - 1))
"""


async def test_a_signature_of_format_1_still_matches_in_a_replay_and_in_a_retry(project, monkeypatch):
    from retinue_worker.engines.python import arguments

    async with project(FORMER) as world:
        with monkeypatch.context() as released:
            released.setattr(arguments, "encode_sorted", arguments.encode)
            first = await world.delegate("clerk", "Go")
            await world.settle()
        digest = hashlib.blake2b(b'{"options":{"dry_run":true},"amount":5}', digest_size=6).hexdigest()
        assert world.events(ev.TaskCreated)[1].spec.signature == f"tool pay #{digest}"
        world.kill_worker()
        assert (await world.outcome(first)).error.code == "exception"
        world.ran.append("mended")
        assert (await world.result(world.retry(first)), world.ran) == (1.0, [5, "mended"])


async def test_a_default_that_is_a_set_does_not_look_like_a_change(project):
    code = """
    @app.tool(effect="read", approval=True)
    def tag(tags: frozenset[str] = frozenset("abcdef")): ...

    @app.agent
    async def tagger(ctx, brief):
        await ctx.call(tag)
    """
    async with project(code) as world:
        world.catalog.tools["tag"].parameters["properties"]["tags"]["default"].reverse()
        await world.result(await world.delegate("tagger", "Go"), lambda request: ("approve", {}))
