import json

import pytest
from msgspec.structs import replace

from retinue_cli.commands.doctor import examine
from retinue_cli.connect import open_stores
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.config.settings import Settings
from retinue_proto.catalog import Catalog, Tool


async def faults(settings):
    findings = await examine(settings)
    assert all(finding.fix for finding in findings if finding.status != "ok")
    return {f.check: f"{f.status}: {f.message}" for f in findings if f.status != "ok" and f.check != "version"}


def test_a_healthy_system_passes(composed, binary):
    done = composed.command("doctor", "--json")
    found = {finding["check"]: finding["status"] for finding in json.loads(done.stdout)["findings"]}
    old = ({} if binary.is_supported else {"version": "warning"}) | ({} if binary.can_fsync else {"fsync": "problem"})
    checks = (
        "version fsync max_payload storage accounts replicas lag aside compiler projection calls approvals scheduler "
        "worker health clock blocked"
    )
    assert found == dict.fromkeys(checks.split(), "ok") | old
    assert done.returncode == (0 if binary.can_fsync else 1)


async def test_a_stock_broker_with_nothing_running(start_broker, binary, tmp_path):
    settings = Settings(nats_url=start_broker('jetstream {store_dir: "."}').url, data=str(tmp_path))
    for _ in range(2):  # The first must not create the namespace.
        assert (await faults(settings))["namespace"] == "problem: There is no namespace retinue."
    async with open_stores(settings) as stores:
        await Catalogs(stores).publish(Catalog())
        await stores.set_aside("commands", b"?", ValueError())
    assert {check: text.partition(":")[0] for check, text in (await faults(settings)).items()} == {
        "fsync": "unknown" if binary.can_fsync else "problem",
        "max_payload": "warning",
        "storage": "unknown",
        **dict.fromkeys(["accounts", "aside", "compiler", "projection", "approvals", "scheduler", "worker"], "problem"),
    }


@pytest.mark.slow
async def test_it_names_the_code_that_no_worker_has(composed):
    async with composed.stores() as stores:
        catalogs = Catalogs(stores)
        _, catalog = await catalogs.current()
        await catalogs.publish(replace(catalog, tools=catalog.tools | {"send": Tool("send", {}, version="2")}))
        try:
            done = composed.command("doctor")
        finally:
            await catalogs.publish(catalog)
    assert done.returncode == 1
    assert "No live worker has the tool send at version 2.\n" in done.stdout
    assert "Fix: Start a worker" in done.stdout


async def test_without_the_services_credentials_it_says_so(composed):
    found = await faults(replace(composed.settings, nats_user=None, nats_password=None))
    assert "the services' credentials" in found["jetstream"]
