"""What each format version stored opens whole, and its sessions go on from where they were."""

import tarfile
from pathlib import Path

import pytest

import retinue
from release import since_format_2
from release.stored_system import running
from retinue_cli.broker.search import find_broker
from retinue_proto.codec import FORMAT
from support.waiting import open_requests

HERE = Path(__file__).parent
WAITING = {"checkpointed": "pay", "model": "pay", "sdk": "credit", "mission": None}
LATER = (*since_format_2.SIDES, "original")  # How the ids of the sessions that format 1 lacks begin.


def test_every_format_version_has_its_data():
    assert {path.parent.name for path in HERE.glob("*/data.tar.xz")} == {f"format_{n + 1}" for n in range(FORMAT)}


@pytest.mark.parametrize("databases", ["kept", pytest.param("lost", marks=pytest.mark.slow)])
@pytest.mark.parametrize("folder", ["format_1", pytest.param("format_2", marks=pytest.mark.slow)])
async def test_stored_data_opens_and_its_sessions_finish(tmp_path, folder, databases):
    if find_broker().version < (2, 10):
        pytest.skip("The data is a store of nats-server 2.10, which an earlier one cannot read.")
    with tarfile.open(HERE / folder / "data.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    for file in tmp_path.glob("*.db*") if databases == "lost" else ():
        file.unlink()

    with running(HERE / folder, tmp_path) as (system, server):
        async with system.client() as client, system.client((tmp_path / "support.token").read_text()) as support:
            assert (await client.get("completed")).result == ["opened B", 100_000, "paid B", []]
            assert (await client.get("failed")).error.code == "rejected"
            entries = [entry for entry in (await client.audit()).entries if not entry.session.startswith(LATER)]
            decided = [(entry.session, entry.decision) for entry in entries if entry.decision]
            assert decided == [("completed", "approve"), ("failed", "reject"), ("paused", "answer")]

            await client.retry("failed", new_session="retried")
            for session, tool in (WAITING | {"retried": "pay"}).items():
                [request] = await open_requests(support, session)
                assert request.tool == tool
                await support.approve(request.id)
            assert (await client.summary("paused")).paused
            await client.resume("paused")
            [doubt] = await open_requests(client, "cut-off")
            await client.decide(doubt.id, "done", answer="checked")

            expected = {
                "checkpointed": ["opened A", 100_000, "paid A", ["Be fair."]],
                "retried": ["opened C", 100_000, "paid C", []],
                "model": "Saw Saw paid M",
                "sdk": "Saw credited 5",
                "mission": "noted A thought",
                "paused": "Yes",
                "cut-off": "checked",
                **dict.fromkeys(["asleep", "in-commands", "in-intake"], "awake"),
            }
            assert {session: (await client.result(session)).result for session in expected} == expected
            with pytest.raises(retinue.RetinueError, match="conflict"):
                await client.delegate("sleeper", "1", session="pruned")

        # Nothing that was recorded is done or asked again.
        assert sorted(system.ledger.read("effects")) == ["credited 5", "noted A thought", "paid A", "paid C", "paid M"]
        assert len(server.requests) == 3

        if folder != "format_1":
            await since_format_2.finish(system)
