"""`retinue doctor`."""

import asyncio
from collections.abc import AsyncIterator

import typer

from retinue_cli.checkup import broker, namespace, replicas
from retinue_cli.checkup.findings import Finding
from retinue_cli.connect import Destination
from retinue_cli.failures import EXIT_REFUSED
from retinue_cli.output import counted, one_line, report, report_json
from retinue_cli.signals import run_until_signalled
from retinue_core.bus.connection import TRANSIENT, Bus
from retinue_core.bus.storage import BrokerStorage
from retinue_core.bus.stores import Stores
from retinue_core.config.settings import Settings
from retinue_proto import limits, subjects
from retinue_proto.base import RetinueError

ANSWERING_SERVICES = ("compiler", "projection", "approvals")
NEEDS_JETSTREAM = (
    "Use the services' credentials, in an account with JetStream. "
    "If they are right, read the broker's log: it turns JetStream off when its disk is full."
)


def doctor(target: Destination, json: bool) -> None:
    findings = run_until_signalled(examine(target.located(as_service=True)))
    problems = sum(finding.status == "problem" for finding in findings)
    if json:
        report_json({"ok": not problems, "findings": findings})
    else:
        for finding in findings:
            report(f"{finding.status:8} {finding.check:12} {one_line(finding.message)}")
            if finding.fix:
                report(f"{'':21} Fix: {finding.fix}")
        report(f"Found {counted(problems, 'problem')}." if problems else "Found no problems.")
    if problems:
        raise typer.Exit(EXIT_REFUSED)


async def examine(settings: Settings) -> list[Finding]:
    bus, findings = await Bus.connect(settings, "doctor"), []
    try:
        async with asyncio.timeout(limits.CHECKUP_PERIOD):
            async for finding in _findings(bus, settings):
                findings.append(finding)
    except (*TRANSIENT, RetinueError) as error:
        reason = error.message if isinstance(error, RetinueError) else "It did not answer."
        findings.append(Finding("jetstream", "problem", f"JetStream cannot be used. {reason}", NEEDS_JETSTREAM))
    finally:
        await bus.close()
    return findings


async def _findings(bus: Bus, settings: Settings) -> AsyncIterator[Finding]:
    storage, stores = BrokerStorage(bus, settings.broker_disk), Stores(bus)
    servers = await storage.servers()
    yield broker.check_version(bus, servers)
    yield broker.check_fsync(bus, servers)
    yield broker.check_payload(bus)
    yield broker.check_storage(await storage.spaces())
    yield await broker.check_accounts(bus, settings, servers)

    # Opening a namespace would create it, and a mistyped name must leave nothing behind.
    streams = await namespace.streams_of(stores)
    if stores.names.store(subjects.ASIDE) not in streams:
        yield Finding("namespace", "problem", f"There is no namespace {settings.namespace}.", namespace.DEPLOY)
        return
    stores = await Stores.open(bus, settings.partitions, settings.replicas)
    yield namespace.check_replicas(bus, streams)
    yield await namespace.check_lag(stores, streams, settings.max_backlog)
    yield namespace.check_set_aside(stores, streams)
    services = (namespace.check_service(bus, name) for name in ANSWERING_SERVICES)
    reports, findings = await asyncio.gather(
        replicas.ask_replicas(bus),
        asyncio.gather(*services, namespace.check_scheduler(stores), namespace.check_workers(stores)),
    )
    yield replicas.check_health(reports)
    yield replicas.check_clocks(reports)
    for finding in findings:
        yield finding
        if (finding.check, finding.status) == ("projection", "ok"):
            yield await namespace.check_calls(bus)
            yield await namespace.check_blocked(bus)
