"""Checks of the broker's settings."""

import asyncio
import contextlib
import re
import secrets

from msgspec.structs import replace
from nats.aio.msg import Msg

from retinue_cli.broker.binary import FIRST_WITH_FSYNC, OLDEST, OLDEST_SUPPORTED, UPGRADE, Version, server_name
from retinue_cli.checkup.findings import Finding
from retinue_core.bus.admission import MAKE_ROOM
from retinue_core.bus.connection import Bus
from retinue_core.bus.credentials import without_credentials
from retinue_core.bus.storage import ServerReport, Space
from retinue_core.config.settings import Settings
from retinue_proto import limits
from retinue_proto.base import RetinueError

SHOW_REPORTS = "Export the system account's JetStream report to the services' account, as deploy/nats.conf does."
TWO_ACCOUNTS = "Give the services and clients an account each, as deploy/nats.conf does."
WARN_AT_RESERVES = 1.5


def check_version(bus: Bus, servers: list[ServerReport]) -> Finding:
    oldest = min(_versions(bus, servers))
    name = server_name(oldest)
    if oldest >= OLDEST_SUPPORTED:
        return Finding("version", "ok", f"{name}.")
    if oldest >= OLDEST:
        return Finding("version", "warning", f"{name} is out of support, and gets no security fixes.", UPGRADE)
    return Finding("version", "problem", f"{name} is too old for Retinue.", UPGRADE)


def check_fsync(bus: Bus, servers: list[ServerReport]) -> Finding:
    fix = "Set `sync_interval: always` in the broker's `jetstream` block, which needs 2.10 or later."
    is_able = min(_versions(bus, servers)) >= FIRST_WITH_FSYNC
    if is_able and not servers:
        return Finding(
            "fsync", "unknown", "This account cannot see whether writes are synced.", f"{fix} {SHOW_REPORTS}"
        )
    if is_able and all(report.data.config.sync_always for report in servers):
        return Finding("fsync", "ok", "Every write is synced before it is acknowledged.")
    # A cluster loses such a write only if most of its servers lose power together.
    message = "Writes are not synced at once, so a power cut can lose acknowledged work."
    return Finding("fsync", "warning" if bus.is_clustered else "problem", message, fix)


def check_payload(bus: Bus) -> Finding:
    size = f"max_payload is {bus.nats.max_payload / limits.MIB:g} MiB"
    if bus.nats.max_payload >= limits.BROKER_PAYLOAD_BYTES:
        return Finding("max_payload", "ok", f"{size}.")
    message = f"{size}, so the largest briefs and sources may not fit."
    return Finding("max_payload", "warning", message, "Set `max_payload: 8MB` on the broker.")


def check_storage(spaces: list[Space]) -> Finding:
    if not spaces:
        message = "No limit on the store can be seen, so requests will be refused only once it is full."
        return Finding("storage", "unknown", message, f"Set `max_file` on the services' account. Or: {SHOW_REPORTS}")
    space = min(spaces, key=lambda each: each.spare)
    state = str(space)[0].upper() + str(space)[1:]
    if space.spare < 0:
        return Finding("storage", "problem", f"{state}, so new requests are refused.", MAKE_ROOM)
    if space.free < WARN_AT_RESERVES * space.reserve:
        return Finding("storage", "warning", f"{state}. New requests will soon be refused.", MAKE_ROOM)
    return Finding("storage", "ok", f"{state}.")


async def check_accounts(bus: Bus, settings: Settings, servers: list[ServerReport]) -> Finding:
    """Ask ourselves a question as a client with no credentials. Between accounts, the reply subject is rewritten."""
    anonymous = replace(settings.without_broker(), nats_url=_address(bus), nats_ca=settings.nats_ca)
    try:
        stranger = await Bus.connect(anonymous, "doctor", inbox_prefix="_INBOX")
    except RetinueError:
        message = "A client with no credentials cannot connect. Which account other users have cannot be seen."
        return Finding("accounts", "unknown", message, f"If they share the services' account: {TWO_ACCOUNTS}")
    subject, heard = bus.names.api(f"doctor.{secrets.token_hex(8)}"), asyncio.Queue[Msg]()
    subscription = await bus.subscribe(subject, heard.put)
    reply_subject, seen_as = stranger.nats.new_inbox(), None
    try:
        await bus.request("$JS.API.INFO", b"")  # Once it is answered, the subscription is in place.
        await stranger.publish(subject, b"", reply_subject)
        with contextlib.suppress(TimeoutError):
            seen_as = (await asyncio.wait_for(heard.get(), limits.PROBE_TIMEOUT)).reply
    finally:
        await bus.unsubscribe(subscription)
        await stranger.close()
    if seen_as == reply_subject:
        message = "A client with no credentials is in the services' account, so it can alter or delete any work."
        return Finding("accounts", "problem", message, TWO_ACCOUNTS)
    if bus.is_clustered and (affected := list(filter(admits_strangers_to_routes, _versions(bus, servers)))):
        message = (
            f"A client with no credentials can connect. With `no_auth_user`, {server_name(min(affected))} also lets "
            "anyone who can reach its cluster port join as a server (NATS advisory 2026-16)."
        )
        return Finding("accounts", "problem", message, f"{UPGRADE} Or remove `no_auth_user`.")
    if seen_as is None:
        message = "A client with no credentials can connect, but cannot reach the API. Its account cannot be seen."
        return Finding("accounts", "unknown", message, f"If it is the services' account: {TWO_ACCOUNTS}")
    return Finding("accounts", "ok", "A client with no credentials is outside the services' account.")


def _address(bus: Bus) -> str:
    url = bus.nats.connected_url
    return without_credentials(url.geturl()) if url else ""


def _versions(bus: Bus, servers: list[ServerReport]) -> list[Version]:
    ours = bus.nats.connected_server_version
    theirs = (tuple(map(int, re.findall(r"\d+", report.server.ver)[:3])) for report in servers)
    return [(ours.major, ours.minor, ours.patch), *theirs]


def admits_strangers_to_routes(version: Version) -> bool:
    """Whether `no_auth_user` also opens a route or leaf listener, by NATS advisory 2026-16."""
    return version < (2, 11, 16) or (2, 12, 0) <= version < (2, 12, 7)
