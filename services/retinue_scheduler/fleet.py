"""What heartbeats say of the workers: who has room, and whose attempts are lost. There is no I/O here."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.structs import replace

from retinue_proto.commands import Blame
from retinue_proto.work import AttemptId, Heartbeat
from retinue_scheduler.fair_queue import Capacity
from retinue_scheduler.kernel.effects import Effects


@dataclass(slots=True)
class _Member:
    heartbeat: Heartbeat  # Its latest.
    heard: float
    capacity: Capacity
    strays: frozenset[AttemptId]


class Fleet:
    def __init__(self) -> None:
        self._members: dict[str, _Member] = {}

    def hear(
        self, heartbeat: Heartbeat, now: float, elsewhere: int, strays: Collection[AttemptId]
    ) -> tuple[bool, list[AttemptId]]:
        """Gives whether a worker came or went, and the attempts that this one should drop.

        `elsewhere` counts its attempts in other schedulers' partitions, and `strays` are those that it does not hold.
        A heartbeat can overtake the commit that it follows from, so only a stray that is named twice is lost.
        """
        before = self._members.get(heartbeat.worker)
        if before and before.heartbeat.state == "gone":
            return False, list(strays)
        capacity = Capacity(frozenset(heartbeat.routes), max(0, heartbeat.slots - elsewhere))
        self._members[heartbeat.worker] = _Member(heartbeat, now, capacity, frozenset(strays))
        if before:
            return heartbeat.state == "gone", [attempt for attempt in strays if attempt in before.strays]
        return True, []

    def predecessors(self, heartbeat: Heartbeat) -> list[str]:
        """They may be alive all the same, if two workers were given one name."""
        others = (each.heartbeat for name, each in self._members.items() if name != heartbeat.worker)
        return [
            other.worker for other in others if other.instance == heartbeat.instance != "" and other.state == "moving"
        ]

    def bury(self, worker: str) -> None:
        if member := self._members.get(worker):
            member.heartbeat = replace(member.heartbeat, state="gone")

    def forget_silent(self, since: float) -> bool:
        """Gives whether there were any."""
        count = len(self._members)
        self._members = {name: member for name, member in self._members.items() if member.heard >= since}
        return len(self._members) < count

    def excuse_all(self, now: float) -> None:
        for member in self._members.values():
            member.heard = now

    def is_alive(self, worker: str) -> bool:
        return worker in self._members and self._members[worker].heartbeat.state != "gone"

    def capacities(self) -> dict[str, Capacity]:
        return {
            name: each.capacity for name, each in self._members.items() if each.capacity.routes and self.is_alive(name)
        }

    def serving(self, route: str) -> list[str]:
        return [name for name, capacity in self.capacities().items() if route in capacity.routes]

    def blame_for_loss(self, held: Effects, has_lapsed: bool, load: int) -> Blame | None:
        """None while the attempt is not lost. `load` is how many its worker holds."""
        if (member := self._members.get(held.holder or "")) is None:
            return "lapse" if has_lapsed else None
        heartbeat = member.heartbeat
        if heartbeat.state == "gone":
            return "task" if heartbeat.is_quarantine and load == 1 else "unknown"
        if not has_lapsed or held.session in heartbeat.relays or (heartbeat.state == "stalled" and not held.aborting):
            return None
        if heartbeat.state == "moving":
            return "lapse"
        return "other" if heartbeat.state == "stuck" else "unknown"
