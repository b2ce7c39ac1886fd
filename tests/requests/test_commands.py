"""The command line's side of requests."""

import json

from retinue_cli.checkup.namespace import check_calls
from retinue_proto import limits
from support.waiting import until


def test_a_context_and_labels_reach_the_tools_and_the_list(system, name):
    attached = ["--context", '{"user": "Åse"}', "--label", f"tenant={name}", "--label", "sum=1+1=2", "--priority=high"]
    labels = {"tenant": name, "sum": "1+1=2"}
    result = json.loads(system.command("delegate", "asker", "Go", *attached, "--json").stdout)
    assert result["result"] == [{"user": "Åse"}, labels]
    system.command("run", "refund", "--input", '{"gate": "shut", "amount": 1}', *attached, "--session", name)
    listed = json.loads(system.command("ls", "--label", f"tenant={name}", "--json").stdout)["sessions"]
    assert [(each["session"], each["labels"]) for each in listed] == [(name, labels), (result["session"], labels)]
    assert {each["priority"] for each in listed} == {"high"}
    wrong = system.command("ls", "--label", "tenant")
    assert (wrong.returncode, "KEY=VALUE" in wrong.stderr) == (2, True)


async def test_doctor_points_out_a_call_that_has_run_for_long(client, system, stores, name, monkeypatch):
    await client.delegate("hanger", name, session=name)
    await until(lambda: system.ledger.read(name))
    assert (await check_calls(stores.bus)).status == "ok"
    monkeypatch.setattr(limits, "LONG_CALL", 0.0)
    finding = await check_calls(stores.bus)
    assert (finding.status, "`timeout`" in finding.fix) == ("warning", True)
    assert f"pay in session {name} (task 2, " in finding.message
    system.ledger.open_gate(name)
    await client.result(name)
    assert name not in (await check_calls(stores.bus)).message
