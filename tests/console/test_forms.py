"""Forms that are made from a schema, in a real Chromium."""

import datetime
import decimal
import enum
import json
from typing import Any, Literal

import pydantic
import pytest
from playwright.async_api import expect

import retinue
from support.browser import IN_BROWSER, button, failing, fits

pytestmark = IN_BROWSER

SHOW = """async ([schema, value, draft]) => {
    const [{ schemaForm }, { parse }] = [await import("./lib/forms.js"), await import("./lib/api.js")];
    [window.given, window.draft] = [parse(value), draft];
    window.form = schemaForm(JSON.parse(schema), window.given, { draft });
    document.querySelector("main").replaceChildren(window.form.element);
}"""
READ = "() => { try { return JSON.stringify(form.read()) } catch (error) { return JSON.stringify(error.message) } }"


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Place(pydantic.BaseModel):
    city: str
    inside: "Place | None" = None


class Card(pydantic.BaseModel):
    kind: Literal["card"]
    digits: str


class Bank(pydantic.BaseModel):
    kind: Literal["bank"]
    iban: str


class Order(pydantic.BaseModel):
    account: int
    amount: float = pydantic.Field(gt=0, description="In euros.")
    memo: str
    price: decimal.Decimal = decimal.Decimal(1)
    speed: Speed = Speed.SLOW
    gift: bool = False
    coupon: str | None = None
    due: datetime.date | None = None
    at: datetime.datetime | None = None
    place: Place | None = None
    method: Card | Bank | None = None
    tags: list[str] = []
    counts: dict[str, int] = {}
    pair: tuple[int, str] = (0, "")
    scan: retinue.File | None = None
    extra: Any = None


FULL = {
    "memo": "one\r\ntwo \u202eevil",
    "amount": 0.1,
    "account": 2**63 - 1,
    "price": "1.10",
    "coupon": None,
    "at": "2031-05-01T10:00:00+02:00",
    "place": {"city": "", "inside": {"city": "Oslo", "inside": None}},
    "method": {"kind": "bank", "iban": "NO93"},
    "tags": ["a", "b"],
    "counts": {"__proto__": 1},
    "pair": [1, "x"],
    "extra": {"deep": [None, [], {}, True]},
    "unlisted": "kept",
    "gift": "not a boolean",
}


async def show(page, value, draft=None):
    await page.goto("/#/nowhere")
    await page.evaluate(SHOW, [json.dumps(Order.model_json_schema()), json.dumps(value), draft or {}])


async def read(page):
    return json.loads(await page.evaluate(READ))


def field(page, label):
    return page.get_by_label(label, exact=True)


async def test_an_edit_changes_only_what_was_touched(open_page):
    page = await open_page(phone=True)
    await show(page, FULL)
    assert await page.evaluate("form.read() === given")
    assert await fits(page)
    await expect(field(page, "Memo")).to_have_value("one\ntwo \\u202eevil")
    await expect(field(page, "Account")).to_have_attribute("inputmode", "numeric")
    await field(page, "Memo").press("Control+End")
    await page.keyboard.type("!")
    await field(page, "Amount").fill("12,5")
    await field(page, "Account").fill(str(2**63 - 2))
    await button(page, "Remove Tags 1").click()
    edited = FULL | {"memo": FULL["memo"] + "!", "amount": 12.5, "account": 2**63 - 2, "tags": ["b"]}
    assert list((await read(page)).items()) == list(edited.items())
    await show(page, FULL, await page.evaluate("JSON.parse(JSON.stringify(draft))"))
    assert await read(page) == edited


@pytest.mark.slow
async def test_faulty_fields_are_marked_in_plain_words(page):
    await show(page, {})
    assert await read(page) == "Check Account, Amount, Memo."
    await expect(field(page, "Account")).to_be_focused()
    for label, written, complaint in [
        ("Account", "1.5", "Write a whole number."),
        ("Account", "fifty", "Write a number in plain digits, such as 1200."),
        ("Amount", "1,200", "In euros. Write a number in plain digits, such as 1200.50."),
        ("Amount", "0", "In euros. It must be more than 0."),
        ("Amount", "0.12345678901234567891", "In euros. That has too many digits to be kept exactly."),
    ]:
        await field(page, label).fill(written)
        await read(page)
        await expect(field(page, label)).to_have_accessible_description(complaint)


@pytest.mark.slow
async def test_an_empty_form_is_filled_in(page, api):
    await show(page, {})
    for label, written in {"Account": "7", "Amount": "3", "Memo": "Hi", "Due": "2031-05-01"}.items():
        await field(page, label).fill(written)
    await field(page, "Speed").select_option(label="fast")
    await field(page, "Gift").check()
    await field(page, "Place").select_option(label="Fill in")
    await field(page, "City").fill("Oslo")
    await field(page, "Method").select_option(label="Card")
    await field(page, "Digits").fill("0042")
    await button(page, "Add to Counts").click()
    await page.keyboard.type("boxes")
    await field(page, "Value").fill("2")
    chosen = {"name": "scan.json", "mimeType": "application/json", "buffer": b'{"a": 1}'}
    async with failing(page, "files.put"):
        await field(page, "Scan").set_input_files(chosen)
        await expect(page.get_by_text("scan.json was not stored")).to_be_visible()
    assert await read(page) == "Check Scan."
    await field(page, "Scan").set_input_files(chosen)
    await button(page, "Remove").wait_for()
    value = await read(page)
    assert await api.read_file(retinue.File.from_json(value.pop("scan"))) == chosen["buffer"]
    assert value == {
        "account": 7,
        "amount": 3,
        "memo": "Hi",
        "speed": "fast",
        "gift": True,
        "due": "2031-05-01",
        "place": {"city": "Oslo"},
        "method": {"kind": "card", "digits": "0042"},
        "counts": {"boxes": 2},
    }
