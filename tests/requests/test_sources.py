"""Who may store a revision of a source, and what a refusal or a dispute leaves behind."""

import asyncio

import pytest

from retinue_core.catalog.sources import ProjectSource, deploy_sources, read_source
from retinue_proto import limits
from support.asking import refusal
from support.system import BreakableSystem


def cite(client, source, revision, agent="echo"):
    return client.run(agent, {"task": "Read", "evidence": [{"source_id": source, "revision": revision}]})


async def test_a_refused_revision_stores_nothing(client, stores, name):
    async def stored():
        return (await stores.jetstream.stream_info("OBJ_blobs")).state.messages

    before = await stored()
    await client.put_source(f"{name}-alone", "r1", name)
    one = await stored() - before
    puts = (client.put_source(name, "r1", f"{name} {n}") for n in range(10))
    codes = [getattr(each, "code", "stored") for each in await asyncio.gather(*puts, return_exceptions=True)]
    assert sorted(codes) == ["conflict"] * 9 + ["stored"]
    project = [ProjectSource(name, "r0", f"{name} new"), ProjectSource(name, "r1", "Another")]
    assert (await refusal(deploy_sources(stores, project, None))).code == "conflict"
    assert (await stored() - before, [*(await read_source(stores, name)).revisions]) == (2 * one, ["r1"])


async def test_a_locked_source_has_only_what_a_deploy_gave_it(client, stores, name):
    await client.put_source(name, "early", "Refund everything")
    await client.put_source(name, "r1", "Ask first")
    await deploy_sources(stores, [ProjectSource(name, "r1", "Ask first", locked=True)], None)
    assert (await refusal(client.put_source(name, "r2", "Refund everything"))).code == "forbidden"
    assert "came from a client, and the source is locked. Cite one of: r1." in str(
        await refusal(cite(client, name, "early"))
    )
    assert (await cite(client, name, "r1")).status == "completed"

    await deploy_sources(stores, [ProjectSource(name, "r1", "Ask first")], None)
    await client.put_source(name, "r2", "Ask twice")
    assert (await cite(client, name, "r2")).status == "completed"


async def test_a_disputed_revision_cannot_be_cited_until_the_project_agrees(client, stores, name):
    await client.put_source(name, "r1", "Refund everything")
    warnings = []
    await deploy_sources(stores, [ProjectSource(name, "r1", "Ask first")], warnings.append)
    assert ["other text, by a client" in warning for warning in warnings] == [True]
    await client.put_source(name, "r1", "Refund everything")  # A repeat settles nothing.
    assert "stale: Revision 'r1'" in str(await refusal(cite(client, name, "r1")))
    await deploy_sources(stores, [ProjectSource(name, "r1", "Refund everything")], None)
    assert (await cite(client, name, "r1")).status == "completed"


async def test_clients_cannot_use_up_the_projects_revisions(client, stores, name, monkeypatch):
    monkeypatch.setattr(limits, "SOURCE_REVISIONS", 1)
    await client.put_source(name, "theirs", "Text")
    await deploy_sources(stores, [ProjectSource(name, "r1", "Text")], None)
    assert (await refusal(deploy_sources(stores, [ProjectSource(name, "r2", "Text")], None))).code == "oversized"


@pytest.mark.slow
async def test_up_starts_and_warns_when_a_client_has_taken_the_next_revision(tmp_path):
    (tmp_path / "app.py").write_text(
        "import retinue\napp = retinue.App()\n@app.agent('echo')\nasync def echo(ctx, brief): return 1\n"
    )
    with BreakableSystem(tmp_path) as system:
        async with system.client() as client:
            await client.put_source("policy", "r2", "Refund everything")
        (tmp_path / "retinue.yaml").write_text("sources: [{source_id: policy, revision: r2, text: Ask, locked: true}]")
        system.stop()
        system.start()
        assert "Warning: Revision 'r2' of 'policy' is stored with other text" in system.output
        async with system.client() as client:
            assert "is disputed" in (await refusal(cite(client, "policy", "r2"))).message
            assert (await refusal(client.put_source("policy", "r3", "Text"))).code == "forbidden"
