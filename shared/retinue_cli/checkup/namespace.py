"""Checks of a namespace: its streams, its services and its workers."""

import asyncio
import re
import time

from nats.aio.msg import Msg
from nats.js.api import StreamInfo

from retinue_cli.checkup.findings import Finding
from retinue_cli.output import counted, listed
from retinue_core.bus.backlog import command_backlog
from retinue_core.bus.calls import ask
from retinue_core.bus.connection import Bus, Unavailable
from retinue_core.bus.stores import CLUSTER_REPLICAS, Stores
from retinue_core.bus.waits import wait_at_most
from retinue_core.catalog.catalogs import Catalogs
from retinue_core.catalog.deploys import code_of
from retinue_proto import codec, limits, subjects, verbs
from retinue_proto.reports import ListRequest, LongCallsRequest
from retinue_proto.work import Heartbeat

LISTEN_SECONDS = 2.0
NOTABLE_LAG = 1000
DEPLOY = "Run `retinue deploy`, or check RETINUE_NAMESPACE."


async def streams_of(stores: Stores) -> dict[str, StreamInfo]:
    """By name, with those behind its buckets. A namespace's name may begin with another's, so no prefix will do."""
    prefix = stores.names.store("")
    ours = re.compile(f"{prefix}[A-Z]+|(KV|OBJ)_{prefix}[a-z]+")
    found: dict[str, StreamInfo] = {}
    offset = 0
    while page := await stores.jetstream.streams_info(offset):
        offset += len(page)
        found |= {name: info for info in page if ours.fullmatch(name := str(info.config.name))}
    return found


def check_replicas(bus: Bus, streams: dict[str, StreamInfo]) -> Finding:
    if not bus.is_clustered:
        return Finding("replicas", "ok", "One server, so each stream has one copy.")
    if few := [name for name, info in streams.items() if (info.config.num_replicas or 1) < CLUSTER_REPLICAS]:
        message = f"This is a cluster, but {listed(few)} cannot outlive the loss of a server."
        return Finding(
            "replicas", "problem", message, f"For each: `nats stream edit NAME --replicas {CLUSTER_REPLICAS}`."
        )
    peers = [peer for info in streams.values() if info.cluster for peer in info.cluster.replicas or ()]
    if away := {
        str(peer.name) for peer in peers if peer.offline or (not peer.current and (peer.lag or 0) > NOTABLE_LAG)
    }:
        message = f"The copies on {listed(sorted(away))} are offline or behind."
        return Finding("replicas", "problem", message, "Bring those servers back before another one fails.")
    return Finding("replicas", "ok", f"Each stream has {CLUSTER_REPLICAS} or more copies, all up to date.")


def check_set_aside(stores: Stores, streams: dict[str, StreamInfo]) -> Finding:
    name = stores.names.store(subjects.ASIDE)
    if count := streams[name].state.messages:
        fix = f"The services' logs say why. Read them with `nats stream view {name}`, then `nats stream purge {name}`."
        return Finding("aside", "problem", f"{counted(count, 'message')} could not be processed.", fix)
    return Finding("aside", "ok", "No message has been set aside.")


async def check_lag(stores: Stores, streams: dict[str, StreamInfo], most_backlog: int) -> Finding:
    readers = await stores.jetstream.consumers_info(stores.names.store(subjects.COMMITS))
    lags = {
        subjects.INTAKE: streams[stores.names.store(subjects.INTAKE)].state.messages,
        subjects.COMMANDS: await command_backlog(stores),
        subjects.COMMITS: max((reader.num_pending or 0 for reader in readers), default=0),
    }
    message = f"Messages waiting: {', '.join(f'{count:,} in {stream}' for stream, count in lags.items())}."
    fix = "The compiler reads INTAKE, the scheduler COMMANDS and the others COMMITS. Start or scale the one behind."
    if lags[subjects.COMMANDS] >= most_backlog:
        return Finding("lag", "problem", f"{message} New requests are refused.", fix)
    return (
        Finding("lag", "warning", message, fix) if max(lags.values()) > NOTABLE_LAG else Finding("lag", "ok", message)
    )


async def check_service(bus: Bus, service: str) -> Finding:
    try:
        await bus.request(f"$SRV.PING.{bus.names.namespace}-{service}", b"", timeout=LISTEN_SECONDS)
    except Unavailable:
        return Finding(service, "problem", "It does not answer.", _start(service))
    return Finding(service, "ok", "It answers.")


async def check_scheduler(stores: Stores) -> Finding:
    """A partition's owner keeps a pull open on COMMANDS, except for the moments in which it commits."""
    unserved = {stores.names.commands(number) for number in range(stores.partitions)}
    give_up_at, positions = time.monotonic() + LISTEN_SECONDS, dict[str, object]()
    while unserved and time.monotonic() < give_up_at:
        for reader in await stores.jetstream.consumers_info(stores.names.store(subjects.COMMANDS)):
            position = reader.delivered and reader.delivered.consumer_seq
            if reader.num_waiting or positions.setdefault(reader.name, position) != position:
                unserved.discard(reader.config.filter_subject or "")
        await asyncio.sleep(0.1 if unserved else 0)
    if unserved:
        message = f"Nothing reads {len(unserved)} of {counted(stores.partitions, 'partition')}."
        return Finding("scheduler", "problem", message, _start("scheduler"))
    return Finding("scheduler", "ok", "Every partition has an owner.")


async def check_workers(stores: Stores) -> Finding:
    catalogs = Catalogs(stores)
    if not await catalogs.is_deployed():
        return Finding("worker", "problem", "No project has been deployed.", DEPLOY)
    missing = code_of((await catalogs.current())[1])
    workers: set[str] = set()
    has_all = asyncio.Event()

    async def hear(message: Msg) -> None:
        heartbeat = codec.unpack(message.data, Heartbeat)
        workers.add(heartbeat.worker)
        for route in heartbeat.routes:
            missing.pop(route, None)
        if not missing:
            has_all.set()

    subscription = await stores.bus.subscribe(stores.names.heartbeat, hear)
    await wait_at_most(3 * limits.HEARTBEAT_PERIOD, has_all)
    await stores.bus.unsubscribe(subscription)
    if not workers:
        return Finding("worker", "problem", "No worker is alive.", _start("worker"))
    if missing:
        fix = "Start a worker on the project that was deployed, or deploy the one that the workers have."
        return Finding("worker", "problem", f"No live worker has {listed(list(missing.values()))}.", fix)
    return Finding("worker", "ok", "Live workers have every deployed agent and tool.")


async def check_calls(bus: Bus) -> Finding:
    """A tool has no timeout unless it is given one, so nothing else would end a call that hangs."""
    try:
        calls = await ask(bus, verbs.CALLS_LONG, LongCallsRequest(limits.LONG_CALL))
    except Unavailable:
        return Finding("calls", "unknown", "The projection did not say which tool calls are running.", "Read its log.")
    period = f"over {limits.LONG_CALL / limits.MINUTE:g} minutes"
    if not calls:
        return Finding("calls", "ok", f"No tool call has run for {period}.")
    named = [f"{c.tool} in session {c.session} (task {c.task}, {c.seconds / limits.MINUTE:.0f} min)" for c in calls]
    fix = "Give the tool a `timeout`, which holds for new sessions. End one that hangs with `retinue abort SESSION`."
    return Finding("calls", "warning", f"These tool calls have run for {period}: {listed(named)}.", fix)


async def check_blocked(bus: Bus) -> Finding:
    try:
        page = await ask(bus, verbs.SESSIONS_LIST, ListRequest("blocked", limit=limits.PAGE_ITEMS))
    except Unavailable:
        return Finding("blocked", "unknown", "The projection did not say which sessions are blocked.", "Read its log.")
    if not page.sessions:
        return Finding("blocked", "ok", "No session is blocked.")
    named = listed([f"{each.session} ({each.name})" for each in page.sessions])
    fix = "`retinue why SESSION` gives the reason. Start a worker with the earlier code, or abort the session."
    return Finding("blocked", "problem", f"No worker's code can go on with these sessions: {named}.", fix)


def _start(service: str) -> str:
    return f"Read its log, and start it with `retinue serve {service}`."
