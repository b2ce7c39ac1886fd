"""The inbox's order, search and pages, on its database."""

import sqlite3

import msgspec
import pytest

from retinue_approvals.checks import audience_of, may_decide
from retinue_approvals.inbox import SCHEMA, InboxItem, InboxStore
from retinue_core.auth.roles import own_prefix
from retinue_core.service.database import Database
from retinue_core.service.migrations import migrate
from retinue_proto.api import InboxRequest
from retinue_proto.catalog import Access, Catalog
from retinue_proto.events import RequestOpened

CATALOG = Catalog(
    people=("support", "manager", "shop"), groups={"leads": ("manager",)}, access={"shop": Access("caller")}
)


def item(number):
    session = f"{own_prefix('shop') * (number % 5 == 0)}s{number}"
    kind, to = ("approval", "question")[number % 2], [(), ("support",), ("leads",)][number % 3]
    args = msgspec.json.encode({"order": f"Ærø_{number}%"})
    return InboxItem(session, RequestOpened(2, kind, "", ("clerk",), to, 1000 - number // 4, args=args), 0, number)


ITEMS = [item(number) for number in range(1, 121)]


@pytest.fixture
async def inbox(tmp_path):
    """Its requests were stored by the first release."""
    migrate(path := tmp_path / "approvals.db", SCHEMA[:1])
    with sqlite3.connect(path) as connection:
        rows = [(one.position, one.id, one.session, one.opening.kind, msgspec.msgpack.encode(one)) for one in ITEMS]
        connection.executemany("INSERT INTO requests VALUES (?, ?, ?, ?, ?)", rows)
    connection.close()
    database = await Database.open(path, SCHEMA)
    yield InboxStore(database)
    await database.close()


async def listed(inbox, person="owner", now=0, **asked):
    found, totals, after = [], set(), None
    while True:
        page = await inbox.open_to(audience_of(CATALOG, person), InboxRequest("", limit=7, **asked), after, now)
        found += page.requests
        totals.add(page.total)
        if not page.cursor:
            assert totals == {len(found) if len(found) > 7 else None}
            return found
        after = int(page.cursor)


async def test_pages_hold_each_request_once_in_either_order(inbox):
    assert await listed(inbox) == ITEMS
    assert await listed(inbox, order="deadline") == sorted(ITEMS, key=lambda one: one.opening.deadline)
    assert await listed(inbox, now=999) == ITEMS[:3]


async def test_a_search_needs_every_word_in_any_case(inbox):
    assert await listed(inbox, search=" ærØ_97%  CLERK ") == [ITEMS[96]]
    assert await listed(inbox, search="_97% approval") == await listed(inbox, search="%97") == []
    assert await listed(inbox, search="question", session="s97") == [ITEMS[96]]


@pytest.mark.parametrize("person", ["owner", *CATALOG.people])
async def test_a_person_gets_exactly_those_that_they_may_decide(inbox, person):
    assert await listed(inbox, person) == [i for i in ITEMS if may_decide(CATALOG, person, i)]
