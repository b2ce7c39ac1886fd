"""The home of a line: whose turn it is, and who waits. Only `apply_line` changes a Line.

    compiler --Post--> home --Start--> session --Arrive--> home --Proceed--> session --Depart--> home

The order of a line is the order in which COMMANDS stored its Posts. A message steers or interrupts only once it has
arrived, since until then its id may turn out to be another request's. Letters may come twice and out of order.

An empty line is dropped. What it must never do twice is remembered among the partition's used ids.
"""

import msgspec

from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.base import Problem
from retinue_proto.commands import (
    Arrive,
    Conclude,
    DeleteThread,
    Depart,
    ExpireThreads,
    Letter,
    LineRequest,
    Post,
    Proceed,
)
from retinue_proto.lines import WhenBusy
from retinue_scheduler.kernel.used_ids import UsedIds

LineCommand = LineRequest | Arrive | Depart


class Place(msgspec.Struct, omit_defaults=True, gc=False):
    session: str
    when_busy: WhenBusy = "queue"
    has_arrived: bool = False
    interrupts: str = ""  # The turn that was live when it was posted.


class Line(msgspec.Struct, omit_defaults=True):
    places: list[Place] = []  # The first has the turn.
    version: int = 0

    def find(self, session: str) -> Place | None:
        return next((place for place in self.places if place.session == session), None)

    def orders(self) -> Proceed | None:
        """For the session whose turn it is, with no version."""
        if not (self.places and self.places[0].has_arrived):
            return None
        turn, steers = self.places[0].session, []
        for place in self.places[1:]:
            # No message passes an earlier one that steers, or goes to a turn that is to be cut short.
            if place.when_busy == "interrupt" or (place.when_busy == "steer" and not place.has_arrived):
                break
            if place.when_busy == "steer":
                steers.append(place.session)
        is_interrupted = any(place.has_arrived and place.interrupts == turn for place in self.places)
        return Proceed(turn, 0, tuple(steers), is_interrupted)


Lines = dict[str, Line]


def decide_line(
    lines: Lines, used_ids: UsedIds, command: LineCommand
) -> tuple[ev.LineCommit | None, Problem | None, list[Letter]]:
    line, letters = lines.get(command.session) or Line(), list[Letter]()
    event: ev.LineEvent | None = None
    problem = None
    match command:
        case Post():
            event, problem = _post(line, used_ids, command)
            if isinstance(event, ev.Posted):
                letters.append(command.start)
            elif problem and command.records_refusal:
                letters.append(command.start.refusal(problem))
        case Arrive() if (place := line.find(command.turn)) and not place.has_arrived:
            event = ev.Arrived(command.turn)
        case Depart(outcome=outcome) if line.find(command.turn):
            joined = tuple(filter(line.find, command.joined))
            event = ev.Departed((command.turn, *joined))
            letters += (Conclude(session, command.turn, outcome) for session in joined if outcome)
        case DeleteThread():
            event, problem = _delete(line, used_ids, command)
        case ExpireThreads():
            event = ev.ThreadsExpired(command.closed_before)
    if event is None:
        return None, problem, letters
    before, commit = line.orders(), ev.LineCommit(command.session, event)
    apply_line(lines, used_ids, commit)
    if (orders := line.orders()) and orders != before:
        letters.append(msgspec.structs.replace(orders, version=line.version))
    return commit, problem, letters


def _post(line: Line, used_ids: UsedIds, post: Post) -> tuple[ev.LineEvent | None, Problem | None]:
    key, start = post.session, post.start
    is_repeat = used_ids.is_owned_by(f"{key} {start.session}", start.fingerprint)
    if is_repeat is not None:
        message = f"Session {start.session} belongs to a request with another body. Choose a new id."
        return None, None if is_repeat else Problem("conflict", message)
    if post.when_busy == "reject":
        is_busy, why = bool(line.places), "is busy with another session"
    else:
        is_busy, why = len(line.places) > limits.WAITING_TURNS, f"has {limits.WAITING_TURNS} sessions waiting"
    busy = Problem("busy", f"The {key} {why}. Send this again later.")
    if _was_turned_away(used_ids, key, post.nonce):
        return None, busy
    if is_busy:
        return None if post.is_tentative else ev.TurnedAway(post.nonce), busy
    return ev.Posted(start.session, start.fingerprint, post.when_busy), None


def _delete(line: Line, used_ids: UsedIds, command: DeleteThread) -> tuple[ev.LineEvent | None, Problem | None]:
    turn = line.places[0].session if line.places else "it"
    busy = Problem("busy", f"The {command.session} has a live turn. Wait for {turn}, or abort it.")
    if (was_refused := _was_turned_away(used_ids, command.session, command.nonce)) is not None:
        return None, busy if was_refused else None
    if line.places:
        return None if command.is_tentative else ev.TurnedAway(command.nonce), busy
    return ev.ThreadDeleted(command.nonce), None


def apply_line(lines: Lines, used_ids: UsedIds, commit: ev.LineCommit) -> None:
    line = lines.setdefault(commit.key, Line())
    line.version += 1
    match commit.event:
        case ev.Posted(session=session, fingerprint=fingerprint, when_busy=when_busy):
            used_ids.add(f"{commit.key} {session}", fingerprint)
            live = line.places[0].session if line.places and when_busy == "interrupt" else ""
            line.places.append(Place(session, when_busy, interrupts=live))
        case ev.Arrived(session=session) if place := line.find(session):
            place.has_arrived = True
        case ev.Departed(sessions=sessions):
            line.places = [place for place in line.places if place.session not in sessions]
        case ev.TurnedAway(nonce=nonce):
            used_ids.add(f"{commit.key} nonce {nonce}", b"")
        case ev.ThreadDeleted(nonce=nonce):
            used_ids.add(f"{commit.key} nonce {nonce}", b"deleted")
    if not line.places:
        del lines[commit.key]


def _was_turned_away(used_ids: UsedIds, key: str, nonce: str) -> bool | None:
    """None for a nonce that the line has not seen."""
    return used_ids.is_owned_by(f"{key} nonce {nonce}", b"")
