"""The broker's clock decides, whatever the services' machine says."""

import json
import os
import time
from types import SimpleNamespace

import pytest

from retinue_core.bus import clock
from support.system import BreakableSystem
from support.waiting import open_requests
from system.conftest import PROJECT

TWO_HOURS = 7200


def test_a_reading_moves_the_clock_only_as_far_as_it_proves(monkeypatch):
    machine = SimpleNamespace(time=lambda: 1000.0, monotonic=lambda: 50.0)
    monkeypatch.setattr(clock, "time", machine)
    broker = clock.BrokerClock()
    broker.adjust(999.9, asked_at=49.5)
    assert (broker.now(), broker.skew()) == (1000, 0)
    broker.adjust(1000 + TWO_HOURS, asked_at=49.5)
    assert broker.skew() == -TWO_HOURS
    broker.adjust(960 + TWO_HOURS, asked_at=5)  # Its reply waited for a blocked loop.
    assert broker.skew() == -TWO_HOURS
    broker.adjust(400, asked_at=49.5)
    assert broker.now() == 400.5
    machine.time = lambda: 0.0
    assert broker.now() == 400.5


async def test_opening_the_stores_sets_the_clock(system, monkeypatch):
    monkeypatch.setattr(clock.broker_clock, "_offset", 0.0)
    async with system.stores():
        assert abs(clock.broker_clock.now() - time.time()) < 60


@pytest.mark.slow
@pytest.mark.parametrize("skew", [TWO_HOURS, -TWO_HOURS])
async def test_timers_deadlines_and_prunes_go_by_the_broker_and_doctor_reports_the_skew(tmp_path, name, skew):
    (tmp_path / "sitecustomize.py").write_text(f"import time\nreal = time.time\ntime.time = lambda: real() + {skew}\n")
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    with BreakableSystem(PROJECT, env={"PYTHONPATH": path}) as system:
        async with system.client(system.token("support")) as client, system.stores() as stores:
            script = f"await ctx.sleep('1s'); return await ctx.call(refund, {name!r}, 5)"
            session = await client.delegate("script", script)
            [request] = await open_requests(client, session)
            report = json.loads((await system.command_in_thread("doctor", "--json")).stdout)
            found = {each["check"]: each for each in report["findings"]}
            await client.approve(request.id)
            assert (await client.result(session)).result == 5
            assert await stores.last_sequence("COMMANDS") < 50
        pruned = [json.loads(system.command("prune", "--older-than", age, "--json").stdout) for age in ("1h", "1ms")]
    assert [report["sessions"] for report in pruned] == [0, 1]
    assert found["clock"]["status"] == "warning"
    assert f"7,200 s {'ahead of' if skew > 0 else 'behind'} the broker" in found["clock"]["message"]
