"""The examples, run with the fixtures that users get."""

import dataclasses
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import retinue
from support.scripts import calls, delegate, repeat_results, told
from support.waiting import open_requests

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
def test_the_research_lead_has_claims_reviewed_and_the_best_draft_chosen(retinue_system, scripted_model):
    standards = [{"source_id": "standards", "revision": "r1"}]
    lead = [
        calls(("search_notes", {"query": "orders charged twice"})),
        calls(
            *(delegate("reviewer", claim, evidence=standards) for claim in ("Orders were doubled", "Refunds were lost"))
        ),
        calls(delegate("editor", "212 orders were charged twice")),
    ]

    def script(request):
        if request.instructions.startswith("You lead"):
            return lead[request.turn] if request.turn < len(lead) else told(request)[-1]
        if "Standards for a finding" in request.user_text:
            return '{"supported": true, "reason": "The note says so."}'
        if request.tools == ["delegate"]:
            return repeat_results(request) or calls(delegate("writer", request.user_text))
        return '{"scores": [1, 2, 3]}' if "Rubric" in request.user_text else f"Draft: {request.user_text}"

    scripted_model.script = script
    with retinue_system(EXAMPLES / "research").blocking_client() as client:
        result = client.run("lead", "What went wrong?")
    assert result.result == "Draft: 212 orders were charged twice"
    assert "queue-outage.md" in told(scripted_model.requests[1])[0]
    assert result.usage.requests == 4 + 2 + 2 + 3 + 1


@pytest.mark.slow
async def test_the_support_desk_hands_off_twice_and_a_refund_waits(retinue_system, scripted_model, tmp_path):
    scripted_model.script = [
        calls(("handoff", {"agent": "shipping"})),
        calls(("find_order", {"order": "A-1002"})),
        calls(("handoff", {"agent": "billing"})),
        calls(("refund", {"order": "A-1002", "amount": 260})),
        "Your money is on its way.",
    ]
    books = tmp_path / "refunds.db"
    async with retinue_system(EXAMPLES / "support_desk", env={"REFUNDS_DB": str(books)}).client() as client:
        session = await client.delegate("triage", "My chair never came.", context={"customer": "customer-1"})
        [request] = await open_requests(client, session)
        assert (request.path, request.to, books.exists()) == (("triage", "shipping", "billing"), ("support",), False)
        await client.approve(request.id)
        assert (await client.result(session)).result == "Your money is on its way."
    with closing(sqlite3.connect(books)) as stored:
        assert stored.execute("SELECT order_number, amount FROM refunds").fetchall() == [("A-1002", 260)]


def test_the_support_desks_tools_keep_to_the_customer_and_pay_once_for_a_key(monkeypatch, tmp_path):
    monkeypatch.setenv("REFUNDS_DB", str(tmp_path / "refunds.db"))
    tools = runpy.run_path(EXAMPLES / "support_desk/app.py")
    call = retinue.ToolCall("s", 2, key="k", context={"customer": "customer-1"})
    with pytest.raises(retinue.NotDone, match="no order A-2001"):
        tools["refund"]("A-2001", 1, call)
    with pytest.raises(retinue.NotDone, match="no order A-1001"):
        tools["find_order"]("A-1001", retinue.ToolCall("s", 2))
    assert tools["refund"]("A-1001", 40, call) == tools["refund"]("A-1001", 40, call)
    with pytest.raises(retinue.NotDone, match="at most"):
        tools["refund"]("A-1001", 1, dataclasses.replace(call, key="another"))
