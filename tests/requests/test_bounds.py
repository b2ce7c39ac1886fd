"""The parts that bound a request's cost, in process."""

import asyncio
import json
import os
import signal

import pytest

from retinue_console.holding import HeldBytes, HeldReply
from retinue_core.bounds.budgets import ByteBudget
from retinue_core.bounds.json_size import decoded_size
from retinue_core.bounds.processes import Limited, OverLimit
from retinue_core.service.database import Database
from retinue_proto import limits
from retinue_proto.base import RetinueError
from retinue_proto.subjects import check_session

LIMITED = Limited(0.1, 100 * limits.MIB, warm_up=int)


def test_a_function_is_stopped_at_either_limit_and_the_next_one_runs():
    for function, argument in ((sum, range(10**12)), (bytearray, 200 * limits.MIB)):
        with pytest.raises(OverLimit):
            LIMITED.run(function, argument)
    with pytest.raises(RetinueError, match="invalid: A session id"):
        LIMITED.run(check_session, "not an id")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        LIMITED.run(divmod, 1, 0)
    os.kill(LIMITED.run(os.getppid), signal.SIGKILL)
    assert LIMITED.run(sum, [1, 2]) == 3


def test_values_are_counted_before_they_are_decoded_and_text_is_not():
    text = json.dumps({"text": '{"a\\": [1, 2]},\\' * 400_000, "after": [[]] * 10}).encode()
    assert decoded_size(text) < len(text) + 10_000
    assert decoded_size(b"[" + b"[]," * (limits.MIB // 3)) > 50 * limits.MIB
    with pytest.raises(RetinueError, match="oversized"):
        decoded_size(text[:-1] + b',"more":[' + b"1," * limits.REQUEST_VALUES)


async def test_callers_take_turns_at_a_budget_and_one_that_gives_up_takes_nothing():
    budget, order = ByteBudget(10), []

    async def use(caller):
        async with budget.hold(1000, caller):
            order.append(caller)
            await asyncio.sleep(0)
            assert order[-1] == caller

    async with budget.hold(1):
        gone, *calls = (asyncio.create_task(use(caller)) for caller in ["gone", *["flood"] * 3, "neighbour"])
        await asyncio.sleep(0)
        gone.cancel()
        assert not order
    await asyncio.gather(*calls)
    assert order == ["flood", "neighbour", "flood", "flood"]


async def test_a_page_of_rows_ends_at_its_bytes_and_has_at_least_one(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 10)
    rows = "INSERT INTO rows VALUES (1, zeroblob(4)), (2, zeroblob(6)), (3, zeroblob(50)), (4, zeroblob(1));"
    database = await Database.open(tmp_path / "test.db", [f"CREATE TABLE rows (id, content); {rows}"])
    pages = [await database.scan_page("rows", "id", "content", "id > ?", after, most=9) for after in (0, 2, 3, 4)]
    await database.close()
    assert [[id for id, _ in page] for page in pages] == [[1, 2], [3], [4], []]


async def test_the_console_holds_only_so_much_for_slow_readers(monkeypatch):
    monkeypatch.setattr(limits, "CONSOLE_HELD_BYTES", limits.MIB)
    held, large, reading, sent = HeldBytes(), b"x" * limits.MIB, asyncio.Event(), []

    async def send(message):
        sent.append(message.get("body", b""))

    stalled = asyncio.create_task(HeldReply(large, held)({}, None, lambda _: reading.wait()))
    await asyncio.sleep(0)
    with pytest.raises(RetinueError, match="unavailable"):
        await HeldReply(large, held)({}, None, send)
    await HeldReply(b"small", held)({}, None, send)
    reading.set()
    await stalled
    await HeldReply(large, held)({}, None, send)
    assert b"".join(sent) == b"small" + large
