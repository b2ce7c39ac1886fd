"""Run sessions on a cluster while its members are killed, paused and cut off, then check the ledger."""

import argparse
import asyncio
import contextlib
import logging
import os
import shutil
import statistics
import sys
import tempfile
import time
import traceback
from pathlib import Path

import uvloop
from msgspec.structs import replace

from chaos.cluster import BROKER, PROJECT, SERVICES, Cluster
from chaos.faults import AWAY_SECONDS, RECOVERY_SECONDS, Faults
from chaos.load import KINDS, Load, Person, read_ledger
from chaos.model import Script
from chaos.pruner import Pruner
from chaos.schedules import Timetable
from chaos.verdict import Verdict
from retinue import Client
from retinue.testing import ScriptedModelServer
from retinue_cli.broker.binary import probe
from retinue_cli.broker.search import find_broker
from retinue_core.auth.tokens import issue_token
from retinue_core.bus.connection import Bus
from retinue_core.bus.stores import Stores
from retinue_core.catalog.deploys import deploy
from retinue_core.config.settings import Settings
from retinue_core.project.loader import load_project
from retinue_proto.catalog import OWNER

DRAIN_SECONDS = 120  # After the last fault. A session that is live after this is stuck.
SHOWN_PROBLEMS = 20
BESIDE = ["threads", "signals", "schedules"]
BEGAN = time.monotonic()


def say(text):
    print(f"{time.strftime('%H:%M:%S')} {time.monotonic() - BEGAN:6.1f} s  {text}", flush=True)


def broker_at(path):
    if (binary := probe(Path(path).resolve(), "as given")) is None:
        raise argparse.ArgumentTypeError(f"{path} is not a nats-server that runs here")
    return binary


def read_options():
    kinds = [BROKER, *SERVICES]
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the orders, and the faults of each lane")
    parser.add_argument("--sessions", type=int, default=2000)
    parser.add_argument("--rate", type=float, default=4, help="sessions started each second")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="who takes the orders")
    parser.add_argument("--beside", nargs="*", choices=BESIDE, default=BESIDE, help="what runs beside the orders")
    parser.add_argument("--faults", type=int, default=200, help="at least this many; they go on while sessions start")
    parser.add_argument("--targets", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--actions", nargs="+", choices=AWAY_SECONDS, default=["kill", "pause", *AWAY_SECONDS])
    parser.add_argument("--retention", type=float, default=90, help="prunes forget sessions closed this many s ago")
    parser.add_argument("--broker", type=broker_at, help="a nats-server program; by default, the one `up` would use")
    parser.add_argument("--seconds", type=float, default=1500, help="fail if the load and the faults take longer")
    parser.add_argument("--keep", action="store_true", help="keep the logs and data of a run that passes")
    return parser.parse_args()


async def connect(stack, settings, **options):
    bus = await Bus.connect(settings, "chaos", **options)
    stack.push_async_callback(bus.close)
    return bus


async def bring_up(cluster, faults, stack, model_url):
    """The services' view of the broker, and the owner's token."""
    for link in cluster.links:
        await stack.enter_async_context(link.proxy)
    brokers = cluster.of_kind(BROKER)
    for broker in brokers:
        broker.start()
    await faults.until_ready(brokers)
    bus = await connect(stack, cluster.settings)
    async with asyncio.timeout(RECOVERY_SECONDS):  # A new cluster calls itself healthy before it can place a stream.
        stores = await bus.persist(lambda: Stores.open(bus, cluster.settings.partitions))
    project = load_project(PROJECT)
    models = {name: replace(model, base_url=model_url) for name, model in project.catalog.models.items()}
    await deploy(stores, replace(project.catalog, models=models), project.sources)
    for service in SERVICES:
        for member in cluster.of_kind(service):
            member.start()
    await faults.until_ready(cluster.members)
    say(f"ready: {cluster.binary}, logs in {cluster.folder}")
    return stores, await issue_token(stores, OWNER)


async def tell_progress(load):
    while True:
        await asyncio.sleep(10)
        say(f"{load.started} sessions started, {load.ended} ended")


async def storm(load, faults, seconds, *meanwhile):
    async with asyncio.timeout(seconds) as limit, asyncio.TaskGroup() as tasks:
        loops = [tasks.create_task(loop) for loop in (*meanwhile, faults.restart_whatever_exits(), tell_progress(load))]
        sessions = tasks.create_task(load.run())
        await faults.inject(load.has_started_all)
        say("the faults are over")
        if load.has_started_all():
            limit.reschedule(asyncio.get_running_loop().time() + DRAIN_SECONDS)
        await sessions
        for loop in loops:
            loop.cancel()


async def run(cluster, options, model_server):
    faults, verdict = Faults(cluster, options, say), Verdict()
    async with contextlib.AsyncExitStack() as stack:
        stores, token = await bring_up(cluster, faults, stack, f"{model_server.url}/v1")
        url = cluster.settings.nats_url
        clients = [
            await stack.enter_async_context(Client(url, token=token, patience=options.seconds)) for _ in range(4)
        ]
        load = Load(clients[1:], await connect(stack, Settings(nats_url=url), inbox_prefix="_INBOX"), options)
        person = Person(clients[0], load.orders, cluster.ledger, faults)
        pruner = Pruner(await connect(stack, cluster.settings), verdict, options.retention, say)
        timetable, has_schedules = Timetable(verdict), "schedules" in options.beside
        if has_schedules:
            await timetable.deploy(stores, cluster.zones)
        async with asyncio.TaskGroup() as tasks:
            following = tasks.create_task(verdict.follow(stores))
            try:
                await storm(load, faults, options.seconds, person.run(), pruner.run())
                if has_schedules:
                    await timetable.finish(clients[0])
                await pruner.finish()
            except Exception as error:
                traceback.print_exc()
                verdict.problems.append(f"the run broke off: {error!r}")
            await verdict.see_end(stores)
            following.cancel()
    verdict.check(load, timetable, read_ledger(cluster.ledger), model_server)
    verdict.counts["workers that the poison killed"] = faults.poisoned_workers
    verdict.counts["replicas that restarted from a checkpoint"] = faults.replicas_pruned_past
    report(verdict, faults, [order.seconds for order in load.orders.values() if order.seconds])
    return verdict.problems + faults.problems


def report(verdict, faults, durations):
    for name, count in [
        *sorted(verdict.counts.items()),
        ("faults", faults.counts.total()),
        *sorted(faults.counts.items()),
    ]:
        print(f"{count:10,}  {name}")
    timings = {f"takeover after {what}": seconds for what, seconds in sorted(faults.takeovers.items())}
    for what, seconds in ({"session": durations} | timings).items():
        if seconds:
            print(f"{what}: median {statistics.median(seconds):.1f} s, longest {max(seconds):.1f} s, of {len(seconds)}")


def main():
    options = read_options()
    # A run must never reach the broker or the collector that the shell points at.
    for name in [name for name in os.environ if name.startswith(("RETINUE_", "OTEL_"))]:
        del os.environ[name]
    folder = Path(tempfile.mkdtemp(prefix="retinue-chaos-"))
    logging.basicConfig(filename=folder / "clients.log", level="INFO", format="%(asctime)s %(message)s")
    binary = options.broker or find_broker(fetch=True)
    with Cluster(folder, binary) as cluster, ScriptedModelServer(Script(options.seed)) as model_server:
        problems = uvloop.run(run(cluster, options, model_server))
    for problem in problems[:SHOWN_PROBLEMS]:
        print(problem)
    say(f"Seed {options.seed} failed with {len(problems)} problems. See {folder}." if problems else "Passed.")
    if not problems and not options.keep:
        shutil.rmtree(folder)
    return bool(problems)


sys.exit(main())
