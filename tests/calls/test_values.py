"""A value arrives equal to what was sent, or is refused with the reason."""

import dataclasses
import hashlib
import json
import math
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Annotated, Any, Optional
from uuid import UUID

import msgspec
import pydantic
import pytest
from typing_extensions import TypedDict

from calls.replay_values import PROJECT
from retinue_core.formats.typed_values import UNKNOWN, decode_result, encode_argument
from retinue_core.formats.values import to_json
from retinue_core.project.app_module import load_registry
from retinue_core.project.loader import load_project
from retinue_core.project.registry import ToolCode
from retinue_proto import codec
from retinue_proto import events as ev
from retinue_proto.base import RetinueError
from retinue_worker.engines.python.arguments import given_arguments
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


DAY = date(2030, 1, 2)


class Order(pydantic.BaseModel):
    id: int


class Rush(Order):
    pass


class Noted(pydantic.BaseModel):
    id: int
    tags: Sequence[str] = []


@dataclasses.dataclass
class Row:
    id: int


@dataclasses.dataclass
class Keyed:
    id: int

    def __eq__(self, other):
        return self.id == other.id

    __hash__ = None


class Lax(pydantic.BaseModel):
    price: Decimal = 0.1


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


class Revealed(Login):
    @pydantic.field_serializer("password")
    def reveal(self, password):
        return password.get_secret_value()


class Event(pydantic.BaseModel):
    when: date | str
    meta: dict = {}


class Entry(TypedDict):
    when: date | str
    meta: dict


def arriving(value, annotation):
    def tool(x, on: date): ...

    tool.__annotations__["x"] = annotation
    code = ToolCode("tool", tool)
    given = given_arguments({"x": value, "on": DAY}, code)
    if given.refusal:
        raise given.refusal
    return code.bind(given.form, "key")["x"]


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize(
    ("value", "annotation", "arrived"),
    [
        (Order(id=1), Optional["Order"], Order(id=1)),
        ([Order(id=1)], list["Order"], [Order(id=1)]),
        (("a", "b"), Sequence[str], ["a", "b"]),
        (Noted(id=1, tags=("a",)), Noted, Noted(id=1, tags=["a"])),
        (PurePosixPath("/a"), str | PurePosixPath, "/a"),
        (UUID(int=1), UUID | str, str(UUID(int=1))),
        (Rush(id=1), Order, Order(id=1)),
        (Lax(), Lax, Lax(price=Decimal("0.1"))),
        (Keyed(1), Keyed, Keyed(1)),
        (Row(1), Noted, Noted(id=1)),
        (Order(id=1), Noted, Noted(id=1)),
        (Hidden(), dict, {}),
        (Revealed(password="p"), dict, {"password": "p"}),
        (Event(when="now", meta={"on": DAY}), Event, Event(when="now", meta={"on": "2030-01-02"})),
        ({"when": "now", "meta": {1: DAY}}, Entry, {"when": "now", "meta": {"1": "2030-01-02"}}),
    ],
)
def test_a_value_that_loses_nothing_arrives(value, annotation, arrived):
    assert arriving(value, annotation) == arrived


@pytest.mark.parametrize("value", [["a"], ("a",), {"a"}])
def test_a_collection_arrives_at_an_iterable(value):
    assert list(arriving(value, Iterable[str])) == ["a"]


@pytest.mark.parametrize(
    ("value", "annotation", "reason"),
    [
        (Login(password="sk-secret"), dict, "password is a secret"),
        ({"a": [Login(password="sk-secret")]}, Any, r"a\[0\].password is a secret"),
        (pydantic.SecretStr("sk-secret"), Any, "cannot be recorded"),
        (Hidden(token="sk-secret"), dict, "token is a field that its model excludes"),
        ([Hidden(token="sk-secret")], Any, "excludes"),
        (Event(when=DAY), Event, "when would go from date to str"),
        ({"when": DAY, "meta": {}}, Entry, "when would go from date to str"),
        ({DAY}, set[date | str], "from date to str"),
        ({DAY: 1}, dict[date | str, int], "another dict"),
        (datetime.fromisoformat("2030-01-02"), date | datetime, "from datetime to date"),
        (Rush(id=1), Order | Rush, "from Rush to Order"),
        (Noted(id=1, tags=["a"]), Order, "from Noted to Order"),
        ({1: "a", "1": "b"}, dict, "another dict"),
        ((math.inf,), Any, "no infinity"),
        (iter("ab"), Iterable[str], "would not arrive whole"),
    ],
)
def test_a_value_that_would_change_is_refused(value, annotation, reason):
    with pytest.raises(RetinueError, match=reason) as caught:
        arriving(value, annotation)
    assert "sk-secret" not in caught.value.message


def test_whatever_the_check_raises_waits_until_the_child_is_built():
    def tool(x: Annotated[date, pydantic.AfterValidator(lambda _: {}["gone"])]): ...

    refusal = given_arguments({"x": DAY}, ToolCode("tool", tool)).refusal
    assert (refusal.code, "KeyError" in refusal.message) == ("invalid", True)


def test_format_1_signed_extra_arguments_as_one_dict_only_beside_positional_ones():
    def tool(a: int, **extra): ...

    code = ToolCode("tool", tool)
    mixed, named = given_arguments({"b": 2}, code, (1,)), given_arguments({"a": 1, "b": 2}, code)
    assert (mixed.form, mixed.digest) == ({"a": 1, "b": 2}, named.digest)
    assert mixed.former_digest == hashlib.blake2b(b'{"a":1,"extra":{"b":2}}', digest_size=6).hexdigest()
    assert named.former_digest == hashlib.blake2b(b'{"a":1,"b":2}', digest_size=6).hexdigest()


@pydantic.dataclasses.dataclass
class Blob:
    data: bytes


class Holder(msgspec.Struct):
    order: Order
    path: PurePosixPath


class Doubled(pydantic.BaseModel, extra="forbid"):
    id: int

    @pydantic.computed_field
    def double(self) -> int:
        return 2 * self.id


@pytest.mark.parametrize(
    ("value", "shape"),
    [
        (Blob(b"hi"), Blob),
        ([Blob(b"\xff")], list[Blob]),
        (Holder(Order(id=1), PurePosixPath("/a")), Holder),
        (Doubled(id=1), Doubled),
    ],
)
def test_a_result_is_read_back_as_its_own_type(value, shape):
    assert decode_result(to_json(value), shape) == value


@pytest.mark.parametrize(
    ("content", "shape"), [(b'{"id":1,"other":2}', Doubled), (b'{"order":{},"path":"/a"}', Holder)]
)
def test_a_result_of_another_shape_is_refused(content, shape):
    with pytest.raises(RetinueError, match="The result is not a"):
        decode_result(content, shape)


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
