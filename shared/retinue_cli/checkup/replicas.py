"""Checks of what each running replica says of itself."""

import asyncio

import msgspec
from nats.aio.msg import Msg

from retinue_cli.checkup.findings import Finding
from retinue_cli.output import counted, listed
from retinue_core.bus.clock import broker_clock
from retinue_core.bus.connection import Bus
from retinue_proto import limits
from retinue_proto.health import ReplicaHealth

LISTEN_SECONDS = 0.5  # Nothing says how many replicas there are.


async def ask_replicas(bus: Bus) -> list[ReplicaHealth]:
    reports: dict[tuple[str, int], ReplicaHealth] = {}

    def take(message: Msg) -> None:
        if message.data:  # Or it is the notice that nobody listens.
            report = msgspec.json.decode(message.data, type=ReplicaHealth)
            reports[report.host, report.pid] = report

    inbox = bus.nats.new_inbox()
    subscription = await bus.listen(inbox, take)
    await bus.publish(bus.names.health, b"", inbox)
    await asyncio.sleep(LISTEN_SECONDS + 2 * await bus.nats.rtt())
    await bus.unsubscribe(subscription)
    return sorted(reports.values(), key=_name)


def check_health(reports: list[ReplicaHealth]) -> Finding:
    if impaired := [f"{_name(report)}: {' '.join(report.impairments)}" for report in reports if report.impairments]:
        fix = "Read the log of each. Code that blocks a worker's loop belongs in a plain `def` tool."
        return Finding("health", "problem", listed(impaired, " "), fix)
    return Finding("health", "ok", f"{counted(len(reports), 'replica')} answered, and none is impaired.")


def check_clocks(reports: list[ReplicaHealth]) -> Finding:
    skews = {_name(report): report.clock_skew for report in reports} | {"This command": broker_clock.skew()}
    if wrong := [
        f"{name} is {abs(skew):,.0f} s {'ahead of' if skew > 0 else 'behind'} the broker."
        for name, skew in skews.items()
        if abs(skew) > limits.NOTABLE_SKEW
    ]:
        fix = "Deadlines and timers go by the broker's clock, so check that one first. Run NTP on every machine."
        return Finding("clock", "warning", f"There is clock skew. {listed(wrong, ' ')}", fix)
    return Finding("clock", "ok", f"Every clock is within {limits.NOTABLE_SKEW:g} s of the broker's.")


def _name(report: ReplicaHealth) -> str:
    return f"The {report.service} (process {report.pid} on {report.host})"
