"""Books of threads' and schedules' lines. They know what was let in and what each session did, and look at no Line."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from retinue_proto import events as ev
from retinue_proto import limits
from retinue_proto.commands import DeleteThread, Post, Proceed
from retinue_proto.tasks import ROOT_TASK


@dataclass(eq=False)
class Message:
    line: str
    session: str
    fingerprint: bytes
    when_busy: str
    found: "Message | None"  # First in the line when this one was let in.
    found_it_live: bool
    has_begun: bool = False
    is_aborted: bool = False
    is_concluded: bool = False
    has_ended: bool = False
    outcome: object = None
    joined: "Message | None" = None
    # Of a turn.
    told_of: tuple[str, ...] = ()
    declined: set[str] = field(default_factory=set)
    takes_steers: bool = True


class LineBooks:
    def __init__(self):
        self.counts = Counter()
        self.turns = {}  # The message of each session that has started in a line.
        self._lines = defaultdict(list)
        self._let_in = set()
        self._owners = {}  # The fingerprint of the request that has each id.
        self._refused, self._deletions = set(), set()  # Nonces.

    def waiting(self, line):
        """The live turn, and those behind it."""
        self._lines[line] = [message for message in self._lines[line] if not self._is_over(message)]
        return self._lines[line]

    def _is_over(self, message):
        is_void = self._owners.get(message.session, message.fingerprint) != message.fingerprint
        return is_void or message.has_ended or (message.joined and message.joined.has_ended)

    def let_in(self, line, session, fingerprint, when_busy):
        ahead = self.waiting(line)
        assert (line, session) not in self._let_in, "a message was let in twice"
        assert not (ahead and when_busy == "reject"), "a busy line took a message that it was to reject"
        assert len(ahead) <= limits.WAITING_TURNS, "a line grew past its limit"
        first = ahead[0] if ahead else None
        ahead.append(Message(line, session, fingerprint, when_busy, first, bool(first and first.has_begun)))
        self._let_in.add((line, session))

    def was_answered(self, line, session, nonce):
        return (line, session) in self._let_in or nonce in self._refused

    def see_ruling(self, command, commit, verdict):
        """By the answers that senders got, where COMMANDS is known as well as COMMITS."""
        line = command.session
        match command:
            case Post() | DeleteThread() if verdict.problem:
                assert command.nonce not in self._deletions, "a deletion was refused after it was carried out"
                self._refused.add(command.nonce)
                self.counts[f"{type(command).__name__} refused: {verdict.problem.code}"] += 1
            case Post(start=start) if (line, start.session) not in self._let_in:
                assert command.nonce not in self._refused, "a message was let in after it was refused"
                self.let_in(line, start.session, start.fingerprint, command.when_busy)
            case DeleteThread():
                assert command.nonce not in self._refused, "a thread was deleted after that was refused"
                assert bool(commit) != (command.nonce in self._deletions), "a deletion did not count once"
                assert not (commit and self.waiting(line)), "a busy thread was deleted"
                self._deletions.add(command.nonce)
                self.counts["thread deleted"] += bool(commit)
            case Proceed() if commit and any(isinstance(event, ev.AbortMarked) for event in commit.events):
                turn = self.turns[command.session]
                causes = (each for each in self.turns.values() if each.when_busy == "interrupt" and each.found is turn)
                assert any(causes), "a turn was interrupted that no message had found live"
                self.counts["turn interrupted"] += 1

    def record(self, session, event):
        if isinstance(event, ev.SessionStarted | ev.SessionRefused):
            self._owners[session] = event.fingerprint
            if line := getattr(event, "line", ""):
                own = [message for message in self.waiting(line) if message.session == session]
                assert own, "a session started with no place in its line"
                self.turns[session] = own[0]
        elif message := self.turns.get(session):
            self._record(message, event)

    def _record(self, message, event):
        is_root = getattr(event, "task", None) == ROOT_TASK
        match event:
            case ev.TurnBegan():
                assert not (message.has_begun or message.joined), "a message was repeated"
                first = self.waiting(message.line)[0]
                assert not first.has_begun, "two turns ran at once"
                assert first is message, "a turn came out of order"
                message.has_begun = True
                self.counts[f"turn: {message.when_busy}"] += 1
            case ev.TaskClaimed():
                assert message.has_begun, "work began before its turn"
            case ev.TurnUpdated():
                message.told_of = event.steers
            case ev.StepRecorded():
                for entry in event.entries:
                    if entry.joins:
                        self._join(self.turns[entry.joins], message)
            case ev.Reserved() if is_root and message.takes_steers:
                unread = (each for each in message.told_of if self.turns[each].joined is not message)
                assert message.declined.issuperset(unread), "a model request left out a message that steers it"
            case ev.TurnJoined():
                assert message.joined and message.joined.session == event.turn, "a message was lost"
                message.is_concluded = True
            case ev.AbortMarked() if is_root:
                message.is_aborted = True
            case ev.OutcomeReached() if is_root:
                message.outcome = event.outcome
            case ev.TaskEnded() if is_root:
                if message.is_concluded:
                    assert message.outcome == message.joined.outcome, "a message did not end as the turn that it joined"
                else:
                    assert message.has_begun or message.is_aborted, "a message was lost"
                    self.counts["message aborted while it waited"] += not message.has_begun
                message.has_ended = True

    def _join(self, message, turn):
        assert not (message.has_begun or message.joined), "a message was repeated"
        assert (message.line, message.when_busy) == (turn.line, "steer"), "a message joined that was not to steer"
        if message in (waiting := self.waiting(turn.line)):  # It may have been aborted since the turn heard of it.
            for passed in waiting[1 : waiting.index(message)]:
                is_heard = passed.when_busy == "steer" and (passed.joined or passed.session in turn.declined)
                assert is_heard or passed.when_busy in ("queue", "reject"), "a message steered out of order"
        message.joined = turn
        self.counts["message joined a turn"] += 1

    def check_at_rest(self):
        """With no letter on its way, each line has done all that it owes."""
        for turn, *behind in filter(None, map(self.waiting, list(self._lines))):
            assert turn.has_begun, "a line is stuck"
            cuts = [place for place, each in enumerate(behind) if each.when_busy == "interrupt"]
            steers = [each.session for each in behind[: min(cuts, default=None)] if each.when_busy == "steer"]
            assert list(turn.told_of) == steers, "a turn was not told which messages steer it"
            is_cut = any(behind[place].found is turn and behind[place].found_it_live for place in cuts)
            assert turn.is_aborted or not is_cut, "a turn was not interrupted"
            self.counts["busy line checked at rest"] += 1
