"""A tool for each annotation, and an agent that sends them values made from a seed."""

import dataclasses
import enum
import random
import string
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Annotated

import pydantic

import retinue

app = retinue.App()
arrived = {}  # By the call's number.


class Colour(enum.Enum):
    RED = "red"
    BLUE = 2


class Options(pydantic.BaseModel):
    dry_run: bool = pydantic.Field(False, alias="dryRun")
    tags: set[str] = pydantic.Field(set(), alias="tagSet")
    limit: float = 0.0


class Strict(pydantic.BaseModel, strict=True, frozen=True):
    day: date
    amount: Decimal


class Binary(pydantic.BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    content: bytes


class Login(pydantic.BaseModel):
    password: pydantic.SecretStr


@dataclasses.dataclass
class Parcel:
    labels: frozenset[str]
    options: list[Options]
    note: bytes


def text(r):
    return "".join(r.choices(string.ascii_letters + 'é☃"\\\n', k=r.randint(0, 6)))


def texts(r):
    return {text(r) for _ in range(r.randint(0, 5))}


def number(r):
    return r.choice([0.0, -0.0, 5e-324, 1.7976931348623157e308, 0.1 + 0.2, r.random(), float("inf"), float("nan")])


def day(r):
    return date(2000, 1, 1) + timedelta(r.randint(0, 20_000))


def decimal(r):
    return Decimal(f"{r.randint(-(10**30), 10**30)}E{r.randint(-9, 0)}")


def options(r):
    return Options(dryRun=r.random() < 0.5, tagSet=texts(r), limit=number(r) if r.random() < 0.3 else 1.5)


# Each with its annotation and a maker of values.
KINDS = {
    "options": (Options, options),
    "strict": (Strict, lambda r: Strict(day=day(r), amount=decimal(r))),
    "binary": (Binary, lambda r: Binary(content=r.randbytes(6))),
    "parcel": (Parcel, lambda r: Parcel(frozenset(texts(r)), [options(r)], text(r).encode())),
    "colour": (Colour, lambda r: r.choice(list(Colour))),
    "texts": (set[str], texts),
    "nested": (dict[str, frozenset[tuple[int, str]]], lambda r: {k: frozenset(enumerate("ab")) for k in texts(r)}),
    "keyed": (dict[int, date], lambda r: {r.randint(0, 9): day(r)}),
    "data": (bytes, lambda r: r.choice([text(r).encode(), r.randbytes(4)])),
    "moment": (datetime, lambda r: datetime.fromtimestamp(r.random() * 2e9, r.choice([UTC, None]))),
    "period": (timedelta, lambda r: timedelta(seconds=r.uniform(-1e6, 1e6))),
    "amount": (Decimal, decimal),
    "number": (float, number),
    "huge": (int, lambda r: r.randint(-(2**63), 2**63)),
    "id": (uuid.UUID, lambda r: uuid.UUID(int=r.getrandbits(128))),
    "either": (date | str | None, lambda r: r.choice([day(r), str(day(r)), text(r), None])),
    "mixed": (int | Decimal | list[Colour], lambda r: r.choice([7, decimal(r), list(Colour)])),
    "positive": (Annotated[list[int], pydantic.Field(min_length=1)], lambda r: [r.randint(1, 9)]),
    "secret": (Login, lambda r: Login(password=text(r) + "!")),
    "address": (pydantic.AnyHttpUrl, lambda r: pydantic.AnyHttpUrl(f"http://localhost/{r.randint(0, 9)}")),
}

for kind, (annotation, _) in KINDS.items():

    async def receive(number: int, value: annotation):
        arrived[number] = value

    app.tool(receive, name=kind, effect="read")


def values(seed):
    r = random.Random(seed)
    return [(kind, make(r)) for kind, (_, make) in KINDS.items()]


@app.agent
async def sender(ctx, brief):
    ended = await ctx.join([ctx.call(kind, n, value) for n, (kind, value) in enumerate(values(int(brief.task)))])
    await ctx.sleep("1h")
    return [each.error and each.error.message for each in ended]
